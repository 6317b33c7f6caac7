/* An exported directory, held open. Any thread may use it. */
#pragma once

#include "server/config/settings.h"
#include "server/fs/ancestry.h"
#include "server/fs/descriptors.h"
#include "server/fs/name_cache.h"
#include "util/loop/workers.h"

struct export
{
	atomic_uint references;
	uint64_t serial;
	char *name;
	char *path; /* the name as clients give it, with a slash */
	char *directory;
	int fd;
	struct handle root;
	struct volume volume;
	struct ancestry ancestry;
	/* Derived from the name and the directory, so no other export's handles pass. */
	struct key seal;
	bool reopens_by_handle;
	struct descriptors *descriptors;
	struct name_cache *name_cache;
	/* As export_measure() last found them. */
	_Atomic uint64_t size_bytes, available_bytes, files, available_files;
	atomic_bool is_measuring;
	struct work measure;
};

/* It may block. The two tables must outlive the export. */
int export_open(const struct export_settings *settings, const struct key *secret,
                struct descriptors *descriptors, struct name_cache *name_cache,
                struct export **export, struct failure *failure);
struct export *export_get(struct export *export);
/* NULL is allowed. */
void export_put(struct export *export);
/* Has a worker look at its room, unless one still does: the disk may hang. */
void export_measure(struct export *export, struct workers *workers);
/* Whether both are one export of one directory. */
bool export_equal(const struct export *a, const struct export *b);
/* An O_PATH descriptor, or -errno. Only with the server's own credentials. */
int export_open_by_handle(const struct export *export, const struct handle *handle);

/* The same for exports that hang together. */
static inline uint64_t export_disk(const struct export *export)
{
	return hash_number(export->volume.device);
}
