#include "fuse/retries.h"

#include <stdlib.h>

#define RETRY_LIFE_NS (5 * NS_PER_S)

struct retry {
	struct hash_link by_thread;
	struct list link;
	uint64_t touched_ns;
	/* A path through /proc/self/fd leads to the same node again, with no lookup. */
	const struct node *refused, *found;
};

void retries_init(struct retries *retries)
{
	pthread_mutex_init(&retries->lock, NULL);
	list_init(&retries->oldest_first);
}

static void drop(struct retries *retries, struct retry *retry)
{
	hash_remove(&retries->by_thread, &retry->by_thread);
	list_remove(&retry->link);
	free(retry);
	retries->any = retries->by_thread.count > 0;
}

void retries_fini(struct retries *retries)
{
	list_for_each(retry, &retries->oldest_first, struct retry, link)
		drop(retries, retry);
	hash_fini(&retries->by_thread);
	pthread_mutex_destroy(&retries->lock);
}

static struct retry *find(struct retries *retries, uint32_t tid)
{
	return hash_item_at(hash_first(&retries->by_thread, hash_number(tid)),
	                    offsetof(struct retry, by_thread));
}

static void touch(struct retries *retries, struct retry *retry)
{
	retry->touched_ns = monotonic_ns();
	list_remove(&retry->link);
	list_append(&retries->oldest_first, &retry->link);
}

/* Those of calls that were not opens are left behind. */
static void drop_old(struct retries *retries)
{
	uint64_t now_ns = monotonic_ns();

	list_for_each(retry, &retries->oldest_first, struct retry, link) {
		if (now_ns < retry->touched_ns + RETRY_LIFE_NS)
			break;
		drop(retries, retry);
	}
}

void retries_expect(struct retries *retries, uint32_t tid, const struct node *refused)
{
	pthread_mutex_lock(&retries->lock);
	drop_old(retries);

	struct retry *retry = find(retries, tid);

	if (!retry) {
		retry = xcalloc(1, sizeof(*retry));
		hash_insert(&retries->by_thread, &retry->by_thread, hash_number(tid));
		retries->any = true;
	}
	retry->refused = refused;
	retry->found = NULL;
	touch(retries, retry);
	pthread_mutex_unlock(&retries->lock);
}

/* Threads outside our PID namespace all have id 0. They share a record, which only age removes. */

void retries_note_lookup(struct retries *retries, uint32_t tid, const struct node *found)
{
	if (!retries->any || !tid)
		return;
	pthread_mutex_lock(&retries->lock);

	struct retry *retry = find(retries, tid);

	if (retry && found)
		retry->found = found;
	else if (retry)
		drop(retries, retry);
	pthread_mutex_unlock(&retries->lock);
}

bool retries_take(struct retries *retries, uint32_t tid, const struct node *node)
{
	if (!retries->any)
		return false;
	pthread_mutex_lock(&retries->lock);
	drop_old(retries);

	struct retry *retry = find(retries, tid);
	bool is_retry = retry && (!tid || node == retry->refused || node == retry->found);

	if (retry && tid)
		drop(retries, retry);
	pthread_mutex_unlock(&retries->lock);
	return is_retry;
}
