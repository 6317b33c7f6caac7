/* The part of a session that hears of changes. */
#pragma once

#include "server/fs/export.h"
#include "server/notify/queue.h"

struct subscriber {
	struct export *export; /* outlives it */
	struct notice_queue queue;

	/* Kept by interest.c. */
	unsigned bucket;
	struct list bucket_link;

	/* Kept by watches.c, but for the limit, which follows a reload. */
	struct list subscriptions;
	atomic_uint watch_count, watch_limit;
};

static inline void subscriber_init(struct subscriber *subscriber, struct export *export)
{
	*subscriber = (struct subscriber){.export = export};
	notice_queue_init(&subscriber->queue);
	list_init(&subscriber->subscriptions);
}

static inline void subscriber_fini(struct subscriber *subscriber)
{
	notice_queue_fini(&subscriber->queue);
}
