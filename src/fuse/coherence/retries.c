#include "fuse/coherence/retries.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "util/hash.h"
#include "util/list.h"
#include "util/loop/thread.h"

/* A refused open is followed by another, which ends its record. After any other refusal, or a walk
 * that fails, nothing tells us when the second try is over, so the record is believed only briefly.
 */
#define OPEN_LIFE_NS (5 * NS_PER_S)
#define OTHER_LIFE_NS (250 * NS_PER_MS)
#define HOLD_NS (20 * NS_PER_MS)

struct retry {
	struct hash_link by_thread;
	struct list link;
	uint64_t touched_ns;
	/* A path through /proc/self/fd leads to the same node again, with no lookup. */
	const struct node *refused, *found;
	uint64_t missing; /* the name that the last lookup did not find, or 0 */
	bool may_create;  /* it was an open, so a creation is its second try even after a while */
};

struct retries {
	pthread_mutex_t lock;
	struct hash by_thread;
	struct list oldest_first;
	atomic_bool any;
	pthread_cond_t ended;
	const struct node *invalidating;
};

struct retries *retries_new(void)
{
	struct retries *retries = xcalloc(1, sizeof(*retries));

	pthread_mutex_init(&retries->lock, NULL);
	pthread_cond_init(&retries->ended, NULL);
	list_init(&retries->oldest_first);
	return retries;
}

static void drop(struct retries *retries, struct retry *retry)
{
	hash_remove(&retries->by_thread, &retry->by_thread);
	list_remove(&retry->link);
	free(retry);
	retries->any = retries->by_thread.count > 0;
	pthread_cond_signal(&retries->ended);
}

void retries_free(struct retries *retries)
{
	list_for_each(retry, &retries->oldest_first, struct retry, link)
		drop(retries, retry);
	hash_fini(&retries->by_thread);
	pthread_cond_destroy(&retries->ended);
	pthread_mutex_destroy(&retries->lock);
	free(retries);
}

/* Threads outside our PID namespace all have id 0. They share a record, which only age removes. */
static struct retry *find(struct retries *retries, uint32_t tid)
{
	return hash_item_at(hash_first(&retries->by_thread, hash_number(tid)),
	                    offsetof(struct retry, by_thread));
}

static void drop_expired(struct retries *retries, uint64_t now_ns)
{
	list_for_each(old, &retries->oldest_first, struct retry, link) {
		if (now_ns < old->touched_ns + OPEN_LIFE_NS)
			break;
		drop(retries, old);
	}
}

static struct retry *find_alive(struct retries *retries, uint32_t tid, bool creates)
{
	uint64_t now_ns = monotonic_ns();

	drop_expired(retries, now_ns);

	struct retry *retry = find(retries, tid);

	if (!retry || retry->refused || (creates && retry->may_create) ||
	    now_ns < retry->touched_ns + OTHER_LIFE_NS)
		return retry;
	drop(retries, retry);
	return NULL;
}

static void touch(struct retries *retries, struct retry *retry)
{
	retry->touched_ns = monotonic_ns();
	list_remove(&retry->link);
	list_append(&retries->oldest_first, &retry->link);
}

static struct retry *expect(struct retries *retries, uint32_t tid, const struct node *refused)
{
	struct retry *retry = find_alive(retries, tid, false);

	if (!retry) {
		retry = xcalloc(1, sizeof(*retry));
		hash_insert(&retries->by_thread, &retry->by_thread, hash_number(tid));
		retries->any = true;
	}
	retry->refused = refused;
	retry->found = NULL;
	retry->missing = 0;
	retry->may_create = refused;
	touch(retries, retry);
	return retry;
}

bool retries_expect(struct retries *retries, uint32_t tid, const struct node *refused)
{
	pthread_mutex_lock(&retries->lock);

	bool is_clear = retries->invalidating != refused;

	expect(retries, tid, refused);
	pthread_mutex_unlock(&retries->lock);
	return is_clear;
}

void retries_expect_creation(struct retries *retries, uint32_t tid)
{
	pthread_mutex_lock(&retries->lock);
	expect(retries, tid, NULL)->may_create = true;
	pthread_mutex_unlock(&retries->lock);
}

void retries_note_lookup(struct retries *retries, uint32_t tid, const struct node *parent,
                         const char *name, const struct node *found)
{
	if (!retries->any || !tid)
		return;
	pthread_mutex_lock(&retries->lock);
	drop_expired(retries, monotonic_ns());

	struct retry *retry = find(retries, tid);
	uint64_t place = hash_bytes((uintptr_t)parent, name, strlen(name)) | 1;

	if (retry && retry->missing && retry->missing != place) {
		drop(retries, retry); /* The walk ended at the missing name, so this is another. */
	} else if (retry) {
		/* An open may still follow a failed lookup: the kernel repeats one that
		 * revalidated. */
		retry->found = found;
		retry->missing = found ? 0 : place;
		if (!found) {
			retry->refused = NULL;
			pthread_cond_signal(&retries->ended);
		}
		touch(retries, retry);
	}
	pthread_mutex_unlock(&retries->lock);
}

bool retries_take(struct retries *retries, uint32_t tid, const struct node *node)
{
	if (!retries->any)
		return false;
	pthread_mutex_lock(&retries->lock);

	struct retry *retry = find_alive(retries, tid, !node);
	bool is_retry = retry && (!tid || !node || node == retry->refused || node == retry->found);

	if (retry && tid)
		drop(retries, retry);
	pthread_mutex_unlock(&retries->lock);
	return is_retry;
}

static bool is_retried(const struct retries *retries, const struct node *node)
{
	list_for_each(retry, &retries->oldest_first, struct retry, link)
		if (retry->refused == node)
			return true;
	return false;
}

void retries_begin_invalidating(struct retries *retries, const struct node *node)
{
	uint64_t deadline_ns = monotonic_ns() + HOLD_NS;

	pthread_mutex_lock(&retries->lock);
	while (is_retried(retries, node) &&
	       condition_wait_until(&retries->ended, &retries->lock, deadline_ns))
		;
	retries->invalidating = node;
	pthread_mutex_unlock(&retries->lock);
}

void retries_end_invalidating(struct retries *retries)
{
	pthread_mutex_lock(&retries->lock);
	retries->invalidating = NULL;
	pthread_mutex_unlock(&retries->lock);
}
