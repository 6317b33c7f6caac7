/* The state that the files of src/fuse share. */
#pragma once

#include <linux/fuse.h>

#include "client/call/call.h"
#include "client/client.h"
#include "fuse/callers.h"
#include "util/loop/workers.h"

#define KERNEL_TMPFILE 51
#define KERNEL_STATX 52

/* One lane's reader of /dev/fuse. */
struct kernel_reader {
	struct mount *mount;
	struct client_lane *lane;
	struct loop *loop;
	struct watch device;
	bool listening, is_running, is_paused;
	struct post turn; /* see share_work() in reader.c */

	char *private, *pooled; /* see reader.c */
	/* Of the request being dispatched. */
	const struct fuse_in_header *header;
	uint32_t opcode; /* as the kernel sent it */
	struct node *node;
	size_t pooled_write; /* its length, if it is a write that reaches into `pooled` */
	struct list requests;
	struct timer kill_watch;
	struct groups_cache groups;
	struct post pause; /* see handover.c */
};

struct mount {
	struct client *client;
	struct fuse_session *session;
	char *directory;
	enum cache_mode cache;
	bool mounted;
	atomic_bool read_only, sync, spares_atime,
		spares_directory_atime; /* a remount changes these */
	size_t io_max;
	uint64_t ring_memory;
	_Atomic(struct rings *) rings; /* once the mount works */
	dev_t device;

	/* The kernel's first request, and what it offered there. */
	struct {
		struct fuse_in_header header;
		struct fuse_init_in init;
	} first;
	uint64_t kernel_flags;

	struct kernel_reader *readers;
	unsigned reader_count;
	atomic_bool any_resting;
	struct kernel_ops kernel;
	struct workers *invalidators;
	struct workers *lockers; /* apart, since invalidators wait for them */
	atomic_uint probes;      /* threads at work in probe.c and locker.c */
	/* See follower.c. */
	struct work follow;
	struct timer follow_timer;
	atomic_bool shows_export_read_only; /* the kernel has "ro" for that reason alone */
	atomic_uint to_follow;              /* enum follow */
	atomic_bool is_following;
	_Atomic pid_t follower;
	sem_t woken;
	atomic_bool has_ended;

	/* Upgrades. */
	sem_t paused, released;
	int inherited_fd;    /* of /dev/fuse, or -1 */
	struct list waiters; /* inherited requests for locks */
};
