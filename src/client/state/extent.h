/* Ranges of a file's bytes. */
#pragma once

#include "util/base.h"

/* Half open. */
struct extent {
	uint64_t start, end;
};

#define NO_BYTES ((struct extent){0, 0})
#define ALL_BYTES ((struct extent){0, UINT64_C(1) << 63})

static inline bool extent_has(struct extent extent, uint64_t offset)
{
	return extent.start <= offset && offset < extent.end;
}

static inline bool extents_overlap(struct extent a, struct extent b)
{
	return a.start < b.end && b.start < a.end;
}

/* With whatever lies between. */
static inline struct extent extent_union(struct extent a, struct extent b)
{
	if (!a.end || !b.end)
		return a.end ? a : b;
	return (struct extent){MIN(a.start, b.start), MAX(a.end, b.end)};
}

static inline struct extent extent_common(struct extent a, struct extent b)
{
	struct extent common = {MAX(a.start, b.start), MIN(a.end, b.end)};

	return common.start < common.end ? common : NO_BYTES;
}

/* All of `a` unless `b` covers one of its ends. */
static inline struct extent extent_without(struct extent a, struct extent b)
{
	if (b.start <= a.start)
		a.start = MAX(a.start, b.end);
	else if (b.end >= a.end)
		a.end = MIN(a.end, b.start);
	return a.start < a.end ? a : NO_BYTES;
}
