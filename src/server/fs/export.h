/* An exported directory, held open. Nothing in it changes, so any thread may use it. */
#pragma once

#include "server/config/settings.h"
#include "server/fs/descriptors.h"
#include "server/fs/name_cache.h"

struct tree {
	atomic_uint references;
	uint64_t serial;
	char *name;
	int fd;
	struct handle root;
	struct volume volume;
	/* Derived from the name and the directory, so no other export's handles pass. */
	struct key seal;
	bool reopens_by_handle;
	struct descriptors *descriptors;
	struct places *places;
};

/* It may block. The two tables must outlive the tree. */
int tree_open(const struct export_settings *export, const struct key *secret,
              struct descriptors *descriptors, struct places *places, struct tree **tree,
              struct failure *failure);
struct tree *tree_get(struct tree *tree);
/* NULL is allowed. */
void tree_put(struct tree *tree);
/* Whether both are one export of one directory. */
bool tree_equal(const struct tree *a, const struct tree *b);
/* An O_PATH descriptor, or -errno. Only with the server's own identity. */
int tree_open_by_handle(const struct tree *tree, const struct handle *handle);
