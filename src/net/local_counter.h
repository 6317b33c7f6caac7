/* A number that one thread changes and any thread reads, at the cost of a plain variable. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct local_counter {
	_Atomic uint64_t value;
};

static inline uint64_t local_counter_get(const struct local_counter *local_counter)
{
	return atomic_load_explicit(&local_counter->value, memory_order_relaxed);
}

static inline void local_counter_set(struct local_counter *local_counter, uint64_t value)
{
	atomic_store_explicit(&local_counter->value, value, memory_order_relaxed);
}

static inline void local_counter_add(struct local_counter *local_counter, int64_t amount)
{
	local_counter_set(local_counter, local_counter_get(local_counter) + (uint64_t)amount);
}
