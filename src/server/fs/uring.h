/* One loop's io_uring, for file data that the page cache cannot supply at once. */
#pragma once

#include "net/pool.h"

struct uring;

enum uring_action {
	URING_READ,
	URING_WRITE,
	URING_SYNC_ALL,
	URING_SYNC_DATA
};

struct uring_job {
	/* On the loop, with what the system call would return, or -errno. */
	void (*done)(struct uring_job *job, int result);
	enum uring_action action;
	int fd;
	void *data;
	uint32_t length;
	uint64_t offset;
	int write_flags;     /* RWF_* */
	bool may_try_inline; /* the file system honours "do not wait" */
};

/* Call these while the loop does not run. Writes are made as `nobody` by a server that acts as its
 * callers, since the loop's own credentials never change. */
int uring_new(struct loop *loop, struct uring **uring);
/* Pins the pool, so that no transfer has to. */
int uring_register(struct uring *uring, struct pool *pool);
/* With no job running. NULL is allowed. */
void uring_free(struct uring *uring);

/* Returns false if the uring is full or NULL. */
bool uring_start(struct uring *uring, struct uring_job *job);
