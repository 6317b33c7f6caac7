#include "server/session/ranges.h"

#include <stdlib.h>

static void append(struct ranges *ranges, struct range range)
{
	struct range *last = ranges->count ? &ranges->items[ranges->count - 1] : NULL;

	if (last && last->type == range.type && last->end + 1 == range.start)
		last->end = range.end;
	else if (range.type != LOCK_TYPE_NONE)
		ranges->items[ranges->count++] = range;
}

struct ranges ranges_with(const struct ranges *ranges, struct range range)
{
	struct ranges result = {.items = xmalloc((ranges->count + 2) * sizeof(range))};
	const struct range *items = ranges->items;

	for (unsigned i = 0; i < ranges->count && items[i].start < range.start; i++)
		append(&result, (struct range){items[i].start, MIN(items[i].end, range.start - 1),
		                               items[i].type});
	append(&result, range);
	for (unsigned i = 0; i < ranges->count; i++)
		if (items[i].end > range.end)
			append(&result, (struct range){MAX(items[i].start, range.end + 1),
			                               items[i].end, items[i].type});
	return result;
}

void ranges_fini(struct ranges *ranges)
{
	free(ranges->items);
	*ranges = (struct ranges){0};
}
