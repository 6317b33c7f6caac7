#include "net/pool.h"
#include "unit.h"
#include "util/hash.h"

#define UNITS 150u /* not a whole number of the bitmap's words */
#define SIZE (UNITS * (size_t)POOL_UNIT)

struct waiter {
	struct pool_wait wait;
	void *buffer;
};

static const uint64_t clock_ns;
static struct loop *loop;
static struct pool *pool;

static uint8_t *start(void)
{
	loop = loop_new_virtual(&clock_ns, 0);
	ck_assert_int_eq(pool_new(loop, SIZE, &pool), 0);
	return pool_base(pool);
}

static void finish(void)
{
	pool_free(pool);
	loop_free(loop);
}

static void granted(struct pool_wait *wait, void *buffer)
{
	container_of(wait, struct waiter, wait)->buffer = buffer;
}

static int first_fit(const bool *used, unsigned count)
{
	for (unsigned at = 0, run = 0; at < UNITS; at++) {
		run = used[at] ? 0 : run + 1;
		if (run == count)
			return (int)(at + 1 - count);
	}
	return -1;
}

TEST(pool_gives_the_lowest_gap_that_fits_and_takes_back_any_part)
{
	uint8_t *base = start();
	bool used[UNITS] = {false};

	for (uint64_t step = 0; step < 20000; step++) {
		uint64_t dice = hash_number(step);
		unsigned count = 1 + (dice >> 8) % (dice % 8 ? 6 : UNITS),
			 at = (dice >> 32) % UNITS;
		int expected = first_fit(used, count);
		uint8_t *buffer = pool_get(pool, count * POOL_UNIT - (dice >> 20) % POOL_UNIT);

		REQUIRE(buffer == (expected < 0 ? NULL : base + expected * POOL_UNIT));
		for (unsigned i = 0; buffer && i < count; i++)
			used[expected + i] = true;

		unsigned end = at;

		while (end < UNITS && used[end] && end - at < (dice >> 48) % 100)
			used[end++] = false;
		pool_put(pool, base + at * POOL_UNIT, (end - at) * POOL_UNIT);
	}
	finish();
}

TEST(waiters_are_served_in_order_and_never_from_inside_put)
{
	uint8_t *base = start();
	struct waiter large = {.wait.granted = granted}, small = large;

	ck_assert_ptr_eq(pool_get(pool, SIZE), base);
	ck_assert_ptr_null(pool_get_or_wait(pool, &large.wait, 2 * POOL_UNIT));
	pool_put(pool, base, 1);
	ck_assert_ptr_null(pool_get_or_wait(pool, &small.wait, 1));
	loop_step(loop);
	ck_assert(!large.buffer && !small.buffer);

	pool_put(pool, base + POOL_UNIT, SIZE - POOL_UNIT);
	ck_assert(!large.buffer && !pool_get(pool, 1));
	loop_step(loop);
	ck_assert_ptr_eq(large.buffer, base);
	ck_assert_ptr_eq(small.buffer, base + 2 * POOL_UNIT);
	ck_assert_uint_eq(pool_used(pool), 3 * POOL_UNIT);
	finish();
}

TEST(canceled_wait_lets_those_behind_it_through)
{
	uint8_t *base = start();
	struct waiter large = {.wait.granted = granted}, small = large;

	pool_get(pool, 1);
	pool_get_or_wait(pool, &large.wait, SIZE);
	pool_get_or_wait(pool, &small.wait, 1);
	pool_cancel_wait(pool, &large.wait);
	loop_step(loop);
	ck_assert_ptr_null(large.buffer);
	ck_assert_ptr_eq(small.buffer, base + POOL_UNIT);
	finish();
}
