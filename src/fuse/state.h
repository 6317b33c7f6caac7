/* The state that the files of src/fuse share. */
#pragma once

#include "client/call/call.h"
#include "client/client.h"
#include "fuse/callers.h"

/* One lane's reader of /dev/fuse. */
struct kernel_reader {
	struct mount *mount;
	struct client_lane *lane;
	struct loop *loop;
	struct watch device;
	bool listening;

	/* Requests are read into the pool, so that a write's bytes need no second copy, or into
	 * `spare` while the pool is full. */
	char *pooled, *spare;
	uint64_t unique; /* of the request being dispatched */

	struct list requests;
	struct timer kill_watch;
	struct groups_cache groups;
};

struct mount {
	struct client *client;
	struct fuse_session *session;
	char *directory;
	enum cache_mode cache;
	bool sync, mounted;
	size_t io_max;

	/* What the kernel offered in its first request, which is `init_unique`. */
	uint64_t kernel_flags, init_unique;

	struct kernel_reader *readers;
	unsigned reader_count;
	struct invalidator *invalidator;
	struct retries *retries;
	pthread_rwlock_t storing; /* shared by those who put a file's contents in the kernel */
	sem_t ended;
};

/* A node's id is its address. The kernel names only nodes that it holds a lookup of. */
static inline struct node *node_from_id(struct mount *mount, fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? client_root_node(mount->client) : (struct node *)(uintptr_t)id;
}

static inline fuse_ino_t node_to_id(struct mount *mount, const struct node *node)
{
	return node == client_root_node(mount->client) ? FUSE_ROOT_ID : (uintptr_t)node;
}

static inline struct node *req_node(fuse_req_t req, fuse_ino_t id)
{
	return node_from_id(fuse_req_userdata(req), id);
}

static inline struct file *file_of(const struct fuse_file_info *info)
{
	return (struct file *)(uintptr_t)info->fh;
}
