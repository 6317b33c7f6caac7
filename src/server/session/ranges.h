/* The byte ranges that one owner has locked in one file: sorted, disjoint and merged, as the kernel
 * keeps them. All zeros is the empty set. */
#pragma once

#include "proto/types.h"

struct range {
	uint64_t start, end; /* inclusive */
	uint8_t type;        /* enum lock_type */
};

struct ranges {
	struct range *items;
	unsigned count;
};

/* The set that results from locking `range`, or unlocking it if its type is LOCK_TYPE_NONE. */
struct ranges ranges_with(const struct ranges *ranges, struct range range);
void ranges_fini(struct ranges *ranges);
