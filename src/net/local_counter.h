/* A number that one thread changes and any thread reads, at the cost of a plain variable. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct tally {
	_Atomic uint64_t value;
};

static inline uint64_t tally_get(const struct tally *tally)
{
	return atomic_load_explicit(&tally->value, memory_order_relaxed);
}

static inline void tally_set(struct tally *tally, uint64_t value)
{
	atomic_store_explicit(&tally->value, value, memory_order_relaxed);
}

static inline void tally_add(struct tally *tally, int64_t amount)
{
	tally_set(tally, tally_get(tally) + (uint64_t)amount);
}
