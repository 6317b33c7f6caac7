/* Memory outside a lane's pool that the server may be asked to read and write. */
#pragma once

#include "net/fence.h"
#include "util/list.h"

struct region {
	char *base;
	size_t size;
	struct list registrations; /* the transports' */
	struct fence *forgotten;   /* waits for the last of them to go */
	bool was_refused;          /* by a device, so use the pool instead */
};

static inline void region_init(struct region *region, char *base, size_t size)
{
	*region = (struct region){.base = base, .size = size};
	list_init(&region->registrations);
}

static inline bool region_is_registered(const struct region *region)
{
	return !list_is_empty(&region->registrations);
}
