/* Counts of durations in buckets that double. Any thread may add or read. */
#pragma once

#include <stdatomic.h>

#include "util/base.h"

/* Bucket i holds what took under 2^i microseconds, and the last holds all the rest. */
#define HISTOGRAM_BUCKETS 26

struct histogram {
	_Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
	_Atomic uint64_t total_ns;
};

static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static inline void histogram_add(struct histogram *histogram, uint64_t duration_ns)
{
	uint64_t us = duration_ns / NS_PER_US;

	counter_add(
		&histogram->buckets[us ? MIN(64 - __builtin_clzll(us), HISTOGRAM_BUCKETS - 1) : 0],
		1);
	counter_add(&histogram->total_ns, duration_ns);
}

static inline void histogram_merge(struct histogram *sum, const struct histogram *part)
{
	for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
		counter_add(&sum->buckets[i], part->buckets[i]);
	counter_add(&sum->total_ns, part->total_ns);
}
