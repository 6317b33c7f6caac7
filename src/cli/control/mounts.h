/* This machine's plaitfs mounts, and calls to their processes. Nothing here touches a file in a
 * plaitfs mount, or its top, so it all works while one hangs. */
#pragma once

#include "util/control.h"

struct mounted {
	char *directory, *source;
	unsigned major, minor; /* bind mounts of one mount share these */
	uid_t owner;
	bool suid, dev, allow_other, default_permissions;
};

struct mounts {
	struct mounted *all; /* in the order they were mounted */
	size_t count;
};

int mounts_read(struct mounts *mounts, struct failure *failure);
void mounts_fini(struct mounts *mounts);
/* `path` made absolute, with the links outside plaitfs mounts followed. The caller frees it. */
char *mounts_resolve(const struct mounts *mounts, const char *path);
/* The mount at a resolved path, or NULL. */
const struct mounted *mounts_at(const struct mounts *mounts, const char *directory);
/* Reads the mounts and keeps only the one at `path`, or with `inside` the one that holds it. With
 * `path` NULL it keeps all but bind mounts. Call mounts_fini() after an error too. */
int mounts_select(struct mounts *mounts, const char *path, bool inside, struct failure *failure);

/* Whether it is still mounted at its directory or, with `anywhere`, by a bind mount. */
bool mounted_is_present(const struct mounted *mounted, bool anywhere);
void mounted_control_name(const struct mounted *mounted, char name[CONTROL_NAME_MAX]);
/* As control_call(), but it consumes the request, and the failure names the mount. `reply` may be
 * NULL. */
int mounted_call(const struct mounted *mounted, json_t *request, json_t **reply, pid_t *pid,
                 struct failure *failure);
/* Its status, or an object with `directory`, `source` and `error` alone. */
json_t *mounted_status(const struct mounted *mounted);
/* Whether this user may change it, and whether they may use it and see its status. */
bool mounted_is_ours(const struct mounted *mounted);
bool mounted_is_usable(const struct mounted *mounted);
/* Whether a status shows a connected path. */
bool status_is_connected(const json_t *status);
