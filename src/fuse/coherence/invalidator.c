#include "fuse/coherence/invalidator.h"

#include <stdio.h>
#include <stdlib.h>

#include "fuse/coherence/retries.h"
#include "fuse/negotiate.h"

/* A program stores a name's grant when it wakes with our reply, which can be after we have expired
 * that name. So a name that was granted lately is expired again after each of these delays. */
static const uint64_t repeat_delays_ns[] = {30 * NS_PER_MS, NS_PER_S};
#define ROUNDS ARRAY_SIZE(repeat_delays_ns)
/* Past this many, new names wait for the oldest to be repeated, early. */
#define REPEATS_MAX 8192

struct repeat {
	struct list link;
	uint64_t due_ns;
	fuse_ino_t parent;
	char name[];
};

struct invalidator {
	struct mount *mount;
	pthread_t notice_thread, drop_thread;
	/* Held from deciding to drop pages until they are dropped, so that no delay begins between.
	 */
	pthread_mutex_t dropping, gate;

	pthread_mutex_t lock;
	pthread_cond_t woken, has_drop;
	struct list drops;
	bool has_work, stopping;

	/* The notice thread's own. */
	struct list repeats[ROUNDS];
	size_t repeat_count;
};

static void drop_pages(struct mount *mount, const struct node *node, uint64_t offset)
{
	fuse_lowlevel_notify_inval_inode(mount->session, node->id, (off_t)offset, 0);
}

void invalidate_attributes(struct mount *mount, const struct node *node)
{
	drop_pages(mount, node, NO_PAGES);
}

/* Invalidating a name instead would break getcwd and detach mounts below it. */
static void expire_name(struct mount *mount, fuse_ino_t parent, const char *name)
{
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
	fuse_lowlevel_notify_expire_entry(mount->session, parent, name, strlen(name));
#else
	fuse_lowlevel_notify_expire_entry(mount->session, parent, name, strlen(name),
	                                  FUSE_LL_EXPIRE_ONLY);
#endif
}

static void schedule(struct invalidator *invalidator, struct repeat *repeat, size_t round)
{
	if (round == ROUNDS) {
		invalidator->repeat_count--;
		free(repeat);
		return;
	}
	repeat->due_ns = monotonic_ns() + repeat_delays_ns[round];
	list_append(&invalidator->repeats[round], &repeat->link);
}

/* Returns when the next is due. */
static uint64_t run_repeats(struct invalidator *invalidator)
{
	uint64_t now_ns = monotonic_ns(), next_ns = UINT64_MAX;

	for (size_t round = 0; round < ROUNDS; round++) {
		list_for_each(repeat, &invalidator->repeats[round], struct repeat, link) {
			if (repeat->due_ns > now_ns && invalidator->repeat_count < REPEATS_MAX) {
				next_ns = MIN(next_ns, repeat->due_ns);
				break;
			}
			list_remove(&repeat->link);
			expire_name(invalidator->mount, repeat->parent, repeat->name);
			schedule(invalidator, repeat, round + 1);
		}
	}
	return next_ns;
}

/* Going through the gate makes the two threads take turns, however busy one is. */
static void begin_dropping(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->gate);
	pthread_mutex_lock(&invalidator->dropping);
	pthread_mutex_unlock(&invalidator->gate);
}

static void expire_and_repeat(struct invalidator *invalidator, const struct invalidation *item)
{
	fuse_ino_t parent = item->parent_id;

	expire_name(invalidator->mount, parent, item->name);
	if (!item->name_is_new)
		return;

	size_t size = strlen(item->name) + 1;
	struct repeat *repeat = xmalloc(sizeof(*repeat) + size);

	repeat->parent = parent;
	memcpy(repeat->name, item->name, size);
	invalidator->repeat_count++;
	schedule(invalidator, repeat, 0);
}

/* Returns when to call it again. */
static uint64_t invalidate_next(struct invalidator *invalidator)
{
	struct mount *mount = invalidator->mount;
	uint64_t again_ns = UINT64_MAX;
	struct invalidation item;

	begin_dropping(invalidator);

	bool took = client_take_invalidation(mount->client, &item, &again_ns);

	if (took && (item.parts & (INVALIDATE_ATTRIBUTES | INVALIDATE_PAGES))) {
		retries_begin_invalidating(mount->retries, item.node);
		drop_pages(mount, item.node, item.parts & INVALIDATE_PAGES ? 0 : NO_PAGES);
		retries_end_invalidating(mount->retries);
	}
	pthread_mutex_unlock(&invalidator->dropping);
	if (!took)
		return again_ns;
	if (item.parts & INVALIDATE_NAME)
		expire_and_repeat(invalidator, &item);
	client_end_invalidation(mount->client, &item);
	return 0;
}

/* Returns false when it is time to stop. */
static bool await_work(struct invalidator *invalidator, uint64_t until_ns)
{
	pthread_mutex_lock(&invalidator->lock);
	while (!invalidator->has_work && !invalidator->stopping &&
	       condition_wait_until(&invalidator->woken, &invalidator->lock, until_ns))
		;

	bool stopping = invalidator->stopping;

	invalidator->has_work = false;
	pthread_mutex_unlock(&invalidator->lock);
	return !stopping;
}

static void *serve_invalidations(void *context)
{
	struct invalidator *invalidator = context;

	for (uint64_t until_ns = 0; await_work(invalidator, until_ns);) {
		uint64_t next_ns = invalidate_next(invalidator);
		uint64_t repeat_ns = run_repeats(invalidator);

		until_ns = MIN(next_ns, repeat_ns);
	}
	return NULL;
}

/* Returns NULL when it is time to stop, and no drop is left. */
static struct page_drop *await_drop(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->lock);
	while (list_is_empty(&invalidator->drops) && !invalidator->stopping)
		pthread_cond_wait(&invalidator->has_drop, &invalidator->lock);

	struct page_drop *drop = list_pop(&invalidator->drops, struct page_drop, link);

	pthread_mutex_unlock(&invalidator->lock);
	return drop;
}

static void *serve_drops(void *context)
{
	struct invalidator *invalidator = context;

	for (struct page_drop *drop; (drop = await_drop(invalidator));) {
		begin_dropping(invalidator);
		if (drop->follows_lock)
			client_delay_after_lock(invalidator->mount->client, drop->node);
		drop_pages(invalidator->mount, drop->node, drop->offset);
		pthread_mutex_unlock(&invalidator->dropping);
		loop_post(drop->loop, &drop->done);
	}
	return NULL;
}

static void wake(void *context)
{
	struct invalidator *invalidator = context;

	pthread_mutex_lock(&invalidator->lock);
	invalidator->has_work = true;
	pthread_cond_signal(&invalidator->woken);
	pthread_mutex_unlock(&invalidator->lock);
}

void invalidator_drop_pages(struct invalidator *invalidator, struct page_drop *drop)
{
	pthread_mutex_lock(&invalidator->lock);

	bool stopping = invalidator->stopping;

	if (!stopping) {
		list_append(&invalidator->drops, &drop->link);
		pthread_cond_signal(&invalidator->has_drop);
	}
	pthread_mutex_unlock(&invalidator->lock);
	if (stopping)
		drop->done.run(&drop->done);
}

static void stop_drop_thread(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->lock);
	invalidator->stopping = true;
	pthread_cond_signal(&invalidator->has_drop);
	pthread_mutex_unlock(&invalidator->lock);
	pthread_join(invalidator->drop_thread, NULL);
}

static int start_threads(struct invalidator *invalidator)
{
	int error =
		thread_start(&invalidator->drop_thread, "page-dropper", serve_drops, invalidator);

	if (error)
		return error;
	error = thread_start(&invalidator->notice_thread, "invalidator", serve_invalidations,
	                     invalidator);
	if (error)
		stop_drop_thread(invalidator);
	return error;
}

int invalidator_new(struct mount *mount, struct invalidator **out)
{
	struct invalidator *invalidator = xcalloc(1, sizeof(*invalidator));

	invalidator->mount = mount;
	pthread_mutex_init(&invalidator->lock, NULL);
	pthread_mutex_init(&invalidator->dropping, NULL);
	pthread_mutex_init(&invalidator->gate, NULL);
	pthread_cond_init(&invalidator->woken, NULL);
	pthread_cond_init(&invalidator->has_drop, NULL);
	list_init(&invalidator->drops);
	for (size_t round = 0; round < ROUNDS; round++)
		list_init(&invalidator->repeats[round]);

	int error = start_threads(invalidator);

	if (error) {
		invalidator_free(invalidator);
		return error;
	}
	client_report_invalidations(mount->client, wake, invalidator, kernel_expires_names(mount));
	*out = invalidator;
	return 0;
}

void invalidator_stop(struct invalidator *invalidator)
{
	stop_drop_thread(invalidator);
	wake(invalidator);
	pthread_join(invalidator->notice_thread, NULL);
}

void invalidator_free(struct invalidator *invalidator)
{
	for (size_t round = 0; round < ROUNDS; round++)
		list_for_each(repeat, &invalidator->repeats[round], struct repeat, link)
			free(repeat);
	pthread_cond_destroy(&invalidator->has_drop);
	pthread_cond_destroy(&invalidator->woken);
	pthread_mutex_destroy(&invalidator->gate);
	pthread_mutex_destroy(&invalidator->dropping);
	pthread_mutex_destroy(&invalidator->lock);
	free(invalidator);
}
