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
	uint64_t ring_memory; /* for each user */
	struct client_config client;
};

/* Connects and then mounts, so a failure leaves nothing behind. Any daemonizing comes before. */
int mount_new(const struct mount_config *config, struct mount **mount, struct failure *failure);
/* Starts answering the kernel, and returns once the mount works. */
int mount_start(struct mount *mount, struct failure *failure);
/* Returns when the kernel has let go of the mount, or after mount_interrupt(). */
void mount_wait(struct mount *mount);
/* From any thread, or a signal handler. */
void mount_interrupt(struct mount *mount);
/* Unmounts if need be, gives pending writes a few seconds to reach the server, and frees
 * everything. Returns -EIO, having logged it, if some did not. */
int mount_free(struct mount *mount);

struct client *mount_client(struct mount *mount);
/* After mount_start(). */
const struct ring_stats *mount_ring_stats(struct mount *mount);
