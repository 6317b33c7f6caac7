/* One loop's io_uring, for file data that the page cache cannot supply at once. */
#pragma once

#include "net/pool.h"

struct ring;

enum ring_action {
	RING_READ,
	RING_WRITE,
	RING_SYNC_ALL,
	RING_SYNC_DATA
};

struct ring_job {
	/* On the loop, with what the system call would return, or -errno. */
	void (*done)(struct ring_job *job, int result);
	enum ring_action action;
	int fd;
	void *data;
	uint32_t length;
	uint64_t offset;
	int write_flags;     /* RWF_* */
	bool may_try_inline; /* the file system honours "do not wait" */
};

/* Call these while the loop does not run. Writes are made as `nobody` by a server that acts as its
 * callers, since the loop's own identity never changes. */
int ring_new(struct loop *loop, struct ring **ring);
/* Pins the pool, so that no transfer has to. */
int ring_register(struct ring *ring, struct pool *pool);
/* With no job running. NULL is allowed. */
void ring_free(struct ring *ring);

/* Returns false if the ring is full or NULL. */
bool ring_start(struct ring *ring, struct ring_job *job);
