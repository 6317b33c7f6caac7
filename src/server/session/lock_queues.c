#include "server/session/lock_queues.h"

#include <stdlib.h>

#define TURN_NS (50 * NS_PER_MS)
#define SILENCE_NS NS_PER_S
#define WAITERS_MAX 4096 /* for a file; past that, one finds the lock free only by asking */

struct queue {
	struct hash_link link;
	uint64_t device;
	struct inode_id id;
	struct list waiters;
	unsigned count;
};

struct waiter {
	struct lock_claim claim;
	struct queue *queue;
	struct list link, age_link;
	uint64_t asked_ns;
	uint64_t told_ns; /* that it is its turn, or 0 */
	bool is_trying;   /* and it has not been told anything since it asked */
};

void lock_queues_init(struct lock_queues *queues)
{
	*queues = (struct lock_queues){0};
	pthread_mutex_init(&queues->mutex, NULL);
	list_init(&queues->by_age);
}

void lock_queues_fini(struct lock_queues *queues)
{
	REQUIRE(list_is_empty(&queues->by_age));
	hash_fini(&queues->by_file);
	pthread_mutex_destroy(&queues->mutex);
}

/* Inode numbers mean the same in all exports that are rooted on one device. */
static struct queue *find_queue(struct lock_queues *queues, const struct subscriber *subscriber,
                                struct inode_id id)
{
	hash_for_each(queue, &queues->by_file, hash_number(id.shown_ino), struct queue, link)
		if (queue->id.stamp == id.stamp &&
		    queue->device == subscriber->export->volume.device)
			return queue;
	return NULL;
}

static bool is_same_owner(const struct lock_claim *a, const struct lock_claim *b)
{
	return a->subscriber == b->subscriber && a->lock.owner == b->lock.owner;
}

static bool is_same_lock(const struct lock_claim *a, const struct lock_claim *b)
{
	return a->is_flock == b->is_flock && a->lock.type == b->lock.type &&
	       a->lock.start == b->lock.start && a->lock.end == b->lock.end;
}

static bool conflict(const struct lock_claim *a, const struct lock_claim *b)
{
	return a->is_flock == b->is_flock && !is_same_owner(a, b) &&
	       (a->is_flock || (a->lock.start <= b->lock.end && b->lock.start <= a->lock.end)) &&
	       (a->lock.type == LOCK_TYPE_WRITE || b->lock.type == LOCK_TYPE_WRITE);
}

static struct waiter *find_waiter(struct lock_queues *queues, const struct lock_claim *claim)
{
	struct queue *queue = find_queue(queues, claim->subscriber, claim->id);

	if (queue)
		list_for_each(waiter, &queue->waiters, struct waiter, link)
			if (is_same_owner(&waiter->claim, claim) &&
			    is_same_lock(&waiter->claim, claim))
				return waiter;
	return NULL;
}

static void drop(struct lock_queues *queues, struct waiter *waiter)
{
	struct queue *queue = waiter->queue;

	list_remove(&waiter->link);
	list_remove(&waiter->age_link);
	free(waiter);
	if (--queue->count)
		return;
	hash_remove(&queues->by_file, &queue->link);
	free(queue);
}

static bool has_turn(const struct waiter *waiter, uint64_t now_ns)
{
	return waiter->told_ns && waiter->told_ns + TURN_NS > now_ns;
}

/* Whether it must let an earlier waiter go first. */
static bool must_yield(const struct waiter *waiter, uint64_t now_ns)
{
	list_for_each(earlier, &waiter->queue->waiters, struct waiter, link) {
		if (earlier == waiter)
			break;
		if (has_turn(earlier, now_ns) && conflict(&earlier->claim, &waiter->claim))
			return true;
	}
	return false;
}

static void tell(struct waiter *waiter, uint64_t now_ns)
{
	struct notice notice = {NOTICE_UNLOCKED, waiter->claim.id.shown_ino, span_of_text("")};

	/* One that has missed its turn gets no other until it asks. */
	if (!waiter->told_ns || waiter->is_trying)
		waiter->told_ns = now_ns;
	waiter->is_trying = false;
	notice_queue_post(waiter->claim.subscriber->queue, &notice, LOSS_NONE);
}

static struct waiter *add_waiter(struct lock_queues *queues, const struct lock_claim *claim)
{
	struct queue *queue = find_queue(queues, claim->subscriber, claim->id);

	if (!queue) {
		queue = xmalloc(sizeof(*queue));
		*queue = (struct queue){.device = claim->subscriber->export->volume.device,
		                        .id = claim->id};
		list_init(&queue->waiters);
		hash_insert(&queues->by_file, &queue->link, hash_number(claim->id.shown_ino));
	}
	if (queue->count == WAITERS_MAX)
		return NULL;

	struct waiter *waiter = xmalloc(sizeof(*waiter));

	*waiter = (struct waiter){.claim = *claim, .queue = queue};
	list_append(&queue->waiters, &waiter->link);
	queue->count++;
	return waiter;
}

bool lock_queues_join(struct lock_queues *queues, const struct lock_claim *claim)
{
	pthread_mutex_lock(&queues->mutex);

	struct waiter *waiter = find_waiter(queues, claim);
	bool may_try = true;

	if (waiter || (waiter = add_waiter(queues, claim))) {
		waiter->asked_ns = monotonic_ns();
		list_remove(&waiter->age_link);
		list_append(&queues->by_age, &waiter->age_link);
		may_try = waiter->is_trying = !must_yield(waiter, waiter->asked_ns);
		if (!may_try)
			waiter->told_ns = 0;
	}
	pthread_mutex_unlock(&queues->mutex);
	return may_try;
}

/* Those who yielded to it may want bytes that are free. */
static void pass_turn(struct waiter *from)
{
	uint64_t now_ns = monotonic_ns();
	bool is_later = false;

	from->told_ns = 0;
	list_for_each(waiter, &from->queue->waiters, struct waiter, link) {
		if (is_later && conflict(&from->claim, &waiter->claim) &&
		    !is_same_lock(&from->claim, &waiter->claim) && !must_yield(waiter, now_ns))
			tell(waiter, now_ns);
		is_later |= waiter == from;
	}
}

bool lock_queues_stay(struct lock_queues *queues, const struct lock_claim *claim)
{
	pthread_mutex_lock(&queues->mutex);

	struct waiter *waiter = find_waiter(queues, claim);
	bool is_behind = false;

	if (waiter && waiter->is_trying && waiter->told_ns)
		pass_turn(waiter);
	if (waiter) {
		waiter->is_trying = false;
		list_for_each(earlier, &waiter->queue->waiters, struct waiter, link) {
			if (earlier == waiter)
				break;
			is_behind |= conflict(&earlier->claim, claim);
		}
	}
	pthread_mutex_unlock(&queues->mutex);
	return is_behind;
}

void lock_queues_leave(struct lock_queues *queues, const struct lock_claim *claim)
{
	pthread_mutex_lock(&queues->mutex);

	struct waiter *waiter = find_waiter(queues, claim);

	if (waiter)
		drop(queues, waiter);
	pthread_mutex_unlock(&queues->mutex);
}

void lock_queues_wake(struct lock_queues *queues, const struct subscriber *actor,
                      struct inode_id id)
{
	pthread_mutex_lock(&queues->mutex);

	struct queue *queue = find_queue(queues, actor, id);
	uint64_t now_ns = monotonic_ns();

	if (queue)
		list_for_each(waiter, &queue->waiters, struct waiter, link)
			if (!must_yield(waiter, now_ns))
				tell(waiter, now_ns);
	pthread_mutex_unlock(&queues->mutex);
}

void lock_queues_forget(struct lock_queues *queues, const struct subscriber *subscriber)
{
	pthread_mutex_lock(&queues->mutex);
	list_for_each(waiter, &queues->by_age, struct waiter, age_link)
		if (waiter->claim.subscriber == subscriber)
			drop(queues, waiter);
	pthread_mutex_unlock(&queues->mutex);
}

void lock_queues_sweep(struct lock_queues *queues)
{
	pthread_mutex_lock(&queues->mutex);
	list_for_each(waiter, &queues->by_age, struct waiter, age_link) {
		if (waiter->asked_ns + SILENCE_NS > monotonic_ns())
			break;
		drop(queues, waiter);
	}
	pthread_mutex_unlock(&queues->mutex);
}
