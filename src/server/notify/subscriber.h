/* The part of a session that hears of changes, and the list of all of them. */
#pragma once

#include "server/fs/export.h"
#include "server/notify/queue.h"

/* A notice that a session's change has caused, and that its next barrier waits for. */
struct recall {
	struct notice_queue *queue; /* referenced */
	uint64_t number;
};

struct subscriber {
	struct export *export; /* outlives it */
	struct notice_queue *queue;
	struct list link;

	pthread_mutex_t mutex;  /* for the next two */
	struct recall *recalls; /* the latest for each queue */
	unsigned recall_count;

	/* Kept by watches.c, but for the limit, which follows a reload. */
	struct list subscriptions;
	atomic_uint watch_count, watch_limit;
};

struct subscribers {
	pthread_rwlock_t lock;
	struct list all;
	atomic_uint count;
};

void subscribers_init(struct subscribers *subscribers);
void subscribers_fini(struct subscribers *subscribers);
void subscribers_add(struct subscribers *subscribers, struct subscriber *subscriber);
void subscribers_remove(struct subscribers *subscribers, struct subscriber *subscriber);
/* Stops at the first visit that returns true, and says whether one did. */
bool subscribers_visit(struct subscribers *subscribers,
                       bool (*visit)(struct subscriber *subscriber, void *context), void *context);

void subscriber_init(struct subscriber *subscriber, struct export *export);
void subscriber_fini(struct subscriber *subscriber);

/* One request that changes something. */
struct actor {
	struct subscriber *subscriber;
	bool sends_barriers; /* as mounts of release 0.2.0 do not */
	bool needs_barrier;  /* another mount has yet to drop what the request changed */
};

/* Has the actor's next barrier wait until the queue's mount has dropped this notice. */
void actor_await(struct actor *actor, struct notice_queue *queue, uint64_t number);
/* Posts the notice, and does the same. Returns its number. */
uint64_t actor_recall(struct actor *actor, struct notice_queue *queue, const struct notice *notice,
                      bool loses_name);
/* The recalls that are still worth a wait. The caller frees the array, and puts each queue. */
struct recall *subscriber_copy_recalls(struct subscriber *subscriber, unsigned *count);
