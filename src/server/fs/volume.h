/* A file system within an export, and how its objects are told apart. */
#pragma once

#include "server/fs/handle.h"

enum stamp_source {
	STAMP_KERNEL_HANDLE,
	STAMP_KERNEL_FID, /* a handle that compares but does not reopen */
	STAMP_BIRTH_TIME,
	STAMP_NONE,
};

struct volume {
	uint64_t id;       /* 0 for the export's own; the same after a restart */
	uint64_t shown_id; /* the id of this file system's first mount in the export */
	int export_fd;
	uint64_t device, mount;
	uint64_t fsid;
	bool local; /* this kernel sees every change, and its caches answer without waiting */
	enum stamp_source stamps;
};

/* statx() of a descriptor, with all that the server needs. */
int stat_fd(int fd, struct statx *stat);
int stat_at(int fd, const char *name, struct statx *stat);
uint64_t stat_device(const struct statx *stat);

/* The volume of an export's directory. It may block, and `fd` must outlive it. */
int volume_probe(struct volume *volume, int fd, const struct statx *stat);
/* The same, for one that appears as `name` in a directory of `outer`. */
int volume_probe_nested(struct volume *volume, int fd, const struct statx *stat,
                        const struct volume *outer, uint64_t directory_ino, const char *name);
bool volume_equal(const struct volume *a, const struct volume *b);
bool volume_holds(const struct volume *volume, const struct statx *stat);

/* The number that clients see for a backing inode number. */
uint64_t volume_ino(const struct volume *volume, uint64_t backing_ino);
/* The one in its handles. */
uint64_t volume_own_ino(const struct volume *volume, uint64_t backing_ino);
/* Of `name` in `fd`, or of `fd` itself if that is empty. */
int volume_identify(const struct volume *volume, int fd, const char *name, const struct statx *stat,
                    struct handle *handle);
