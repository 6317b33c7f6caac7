/* An exported directory, held open. Any thread may use it. */
#pragma once

#include "server/config/settings.h"
#include "server/fs/ancestry.h"
#include "server/fs/descriptors.h"
#include "server/fs/name_cache.h"

struct export
{
	atomic_uint references;
	uint64_t serial;
	char *name;
	int fd;
	struct handle root;
	struct volume volume;
	struct ancestry ancestry;
	/* Derived from the name and the directory, so no other export's handles pass. */
	struct key seal;
	bool reopens_by_handle;
	struct descriptors *descriptors;
	struct name_cache *name_cache;
};

/* It may block. The two tables must outlive the export. */
int export_open(const struct export_settings *settings, const struct key *secret,
                struct descriptors *descriptors, struct name_cache *name_cache,
                struct export **export, struct failure *failure);
struct export *export_get(struct export *export);
/* NULL is allowed. */
void export_put(struct export *export);
/* Whether both are one export of one directory. */
bool export_equal(const struct export *a, const struct export *b);
/* An O_PATH descriptor, or -errno. Only with the server's own credentials. */
int export_open_by_handle(const struct export *export, const struct handle *handle);
