/* One loop's memory for bulk data: a single mapping, so that it is registered once with each device
 * and with io_uring. Buffers are aligned to POOL_UNIT. Only that loop's thread may use the pool. */
#pragma once

#include "util/loop/loop.h"

#define POOL_UNIT 4096u

struct pool;

/* A place in the queue for memory. */
struct pool_wait {
	void (*granted)(struct pool_wait *wait, void *buffer);
	size_t size;
	struct list link;
};

int pool_new(struct loop *loop, size_t size, struct pool **pool);
void pool_free(struct pool *pool);
void *pool_base(const struct pool *pool);
size_t pool_size(const struct pool *pool);
/* The bytes that are out. */
size_t pool_used(const struct pool *pool);

/* NULL if there is no room, or if others are waiting. Prefers low addresses, which are warm. */
void *pool_get(struct pool *pool, size_t size);
/* Like pool_get(), but NULL means that wait->granted will run later, first come first served, and
 * never from inside a pool function. */
void *pool_get_or_wait(struct pool *pool, struct pool_wait *wait, size_t size);
void pool_cancel_wait(struct pool *pool, struct pool_wait *wait);
/* Returns a buffer, or any part of one that starts on a unit. `size` is rounded up to units. */
void pool_put(struct pool *pool, void *buffer, size_t size);
