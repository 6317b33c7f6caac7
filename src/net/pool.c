#include "net/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#define WORD_BITS 64u
#define HUGE_PAGES_FROM (8 * MIB)

struct pool {
	struct loop *loop;
	uint8_t *base;
	size_t unit_count;
	struct list waits;
	struct task grant;
	uint64_t used[]; /* a bit for each unit */
};

static size_t units_in(size_t size)
{
	return ROUND_UP(size, POOL_UNIT) / POOL_UNIT;
}

/* The first unit from `at` on that is used, or that is free; `end` if there is none before it. */
static size_t find_unit(const struct pool *pool, size_t at, size_t end, bool used)
{
	while (at < end) {
		uint64_t word = pool->used[at / WORD_BITS];
		uint64_t matches = (used ? word : ~word) >> at % WORD_BITS;

		if (matches)
			return MIN(at + (size_t)__builtin_ctzll(matches), end);
		at += WORD_BITS - at % WORD_BITS;
	}
	return end;
}

static void mark_units(struct pool *pool, size_t at, size_t count, bool used)
{
	while (count) {
		size_t span = MIN(count, WORD_BITS - at % WORD_BITS);
		uint64_t mask = UINT64_MAX >> (WORD_BITS - span) << at % WORD_BITS;
		uint64_t *word = &pool->used[at / WORD_BITS];

		REQUIRE((*word & mask) == (used ? 0 : mask));
		*word ^= mask;
		at += span;
		count -= span;
	}
}

static void *take(struct pool *pool, size_t size)
{
	size_t count = units_in(size);

	REQUIRE(count > 0);
	for (size_t at = 0, end;; at = end) {
		at = find_unit(pool, at, pool->unit_count, false);
		if (count > pool->unit_count - at)
			return NULL;
		end = find_unit(pool, at, at + count, true);
		if (end == at + count) {
			mark_units(pool, at, count, true);
			return pool->base + at * POOL_UNIT;
		}
	}
}

static void grant_waits(struct task *task)
{
	struct pool *pool = container_of(task, struct pool, grant);

	for (struct pool_wait *wait; (wait = list_first(&pool->waits, struct pool_wait, link));) {
		void *buffer = take(pool, wait->size);

		if (!buffer)
			break;
		list_remove(&wait->link);
		wait->granted(wait, buffer);
	}
}

static void review_waits(struct pool *pool)
{
	if (!list_is_empty(&pool->waits))
		loop_defer(pool->loop, &pool->grant);
}

int pool_new(struct loop *loop, size_t size, struct pool **out)
{
	size_t unit_count = units_in(size);
	void *base = mmap(NULL, unit_count * POOL_UNIT, PROT_READ | PROT_WRITE,
	                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED)
		return -errno;
	if (size >= HUGE_PAGES_FROM)
		madvise(base, unit_count * POOL_UNIT, MADV_HUGEPAGE);

	struct pool *pool = xcalloc(1, sizeof(*pool) + ROUND_UP(unit_count, WORD_BITS) / 8);

	pool->loop = loop;
	pool->base = base;
	pool->unit_count = unit_count;
	pool->grant.run = grant_waits;
	list_init(&pool->waits);
	*out = pool;
	return 0;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	task_cancel(&pool->grant);
	munmap(pool->base, pool_size(pool));
	free(pool);
}

void *pool_base(const struct pool *pool)
{
	return pool->base;
}

size_t pool_size(const struct pool *pool)
{
	return pool->unit_count * POOL_UNIT;
}

size_t pool_used(const struct pool *pool)
{
	size_t count = 0;

	for (size_t at = 0; at < pool->unit_count; at += WORD_BITS)
		count += (size_t)__builtin_popcountll(pool->used[at / WORD_BITS]);
	return count * POOL_UNIT;
}

void *pool_get(struct pool *pool, size_t size)
{
	return list_is_empty(&pool->waits) ? take(pool, size) : NULL;
}

void *pool_get_or_wait(struct pool *pool, struct pool_wait *wait, size_t size)
{
	void *buffer = pool_get(pool, size);

	if (!buffer) {
		REQUIRE(size > 0 && size <= pool_size(pool));
		wait->size = size;
		list_append(&pool->waits, &wait->link);
	}
	return buffer;
}

void pool_cancel_wait(struct pool *pool, struct pool_wait *wait)
{
	list_remove(&wait->link);
	review_waits(pool);
}

void pool_put(struct pool *pool, void *buffer, size_t size)
{
	size_t offset = (uintptr_t)buffer - (uintptr_t)pool->base;

	if (!size)
		return;
	REQUIRE(offset % POOL_UNIT == 0 && offset < pool_size(pool));
	REQUIRE(size <= pool_size(pool) - offset);
	mark_units(pool, offset / POOL_UNIT, units_in(size), false);
	review_waits(pool);
}
