/* A client, mounted. The order is mount_new(), mount_start(), mount_wait(), mount_free(). */
#pragma once

#include "client/client.h"
#include "ring/rings.h"

struct mount;

struct mount_config {
	const char
		*source; /* "HOST:/EXPORT", as findmnt and df show it; the type is fuse.plaitfs */
	const char *directory; /* absolute */
	bool read_only, sync, allow_other, suid, dev, noexec, noatime, dirsync;
	bool nodiratime, nosymfollow;
	const char *labels;   /* SELinux's options, for the kernel, or NULL */
	uint64_t ring_memory; /* for each user */
	struct client_config client;
};

/* Connects and then mounts, so a failure leaves nothing behind. Any daemonizing comes before. */
int mount_new(const struct mount_config *config, struct mount **mount, struct failure *failure);
/* Starts answering the kernel, and returns once the mount works. */
int mount_start(struct mount *mount, struct failure *failure);
/* Returns true when the kernel has let go of the mount, or after mount_interrupt(), and false after
 * mount_wake(). */
bool mount_wait(struct mount *mount);
/* From any thread, or a signal handler. */
void mount_wake(struct mount *mount);
void mount_interrupt(struct mount *mount);
bool mount_has_ended(const struct mount *mount);
/* Unmounts if need be, gives pending writes a few seconds to reach the server, and frees
 * everything. Returns -EIO, having logged it, if some did not. */
int mount_free(struct mount *mount);

/* Has the kernel take the config's generic options for a mount that exists. Only root can. */
int mount_apply_flags(const struct mount_config *config, bool read_only, struct failure *failure);
/* Takes the part of those that is ours to act on. */
void mount_follow_flags(struct mount *mount, const struct mount_config *config);

struct client *mount_client(struct mount *mount);
/* By its options, or by the server's. */
bool mount_is_read_only(const struct mount *mount);
/* After mount_start(). */
const struct ring_stats *mount_ring_stats(struct mount *mount);
dev_t mount_device(const struct mount *mount);

/* The steps that an upgrade shares. */

/* With nothing set but what mount_free() needs. */
struct mount *mount_allocate(void);
/* Makes mount->session, and mounts it. `where` may be /dev/fd/N. */
int mount_make_session(struct mount *mount, const char *options, const char *where,
                       struct failure *failure);
/* All that comes before the readers start. */
int mount_prepare(struct mount *mount, struct failure *failure);
