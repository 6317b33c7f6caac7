/* How far we have heard the server's notices, and how far the kernel has acted on them. */
#include "client/cache/internal.h"

static void wait_is_over(struct post *post)
{
	struct cache_wait *wait = container_of(post, struct cache_wait, post);

	timer_stop(wait->lane->loop, &wait->timer);
	wait->done(wait);
}

static void wait_timed_out(struct timer *timer)
{
	struct cache_wait *wait = container_of(timer, struct cache_wait, timer);

	pthread_mutex_lock(wait->lock);
	if (list_is_linked(&wait->link)) /* or else it has been posted */
		loop_post(wait->lane->loop, &wait->post);
	list_remove(&wait->link);
	pthread_mutex_unlock(wait->lock);
}

void wait_begin(struct cache_wait *wait, struct list *list, pthread_mutex_t *lock,
                uint64_t timeout_ns)
{
	wait->lock = lock;
	wait->post.run = wait_is_over;
	wait->timer.fire = wait_timed_out;
	list_append(list, &wait->link);
	if (timeout_ns)
		timer_start(wait->lane->loop, &wait->timer, timeout_ns);
}

void waits_end(struct list *waits)
{
	for (struct cache_wait *wait; (wait = list_pop(waits, struct cache_wait, link));)
		loop_post(wait->lane->loop, &wait->post);
}

bool cache_await_notices(struct cache_wait *wait, uint64_t heard, uint64_t timeout_ns)
{
	struct client *client = wait->lane->client;

	cache_lock(client);

	bool waits = client->cache->heard == heard;

	if (waits)
		wait_begin(wait, &client->cache->notice_waits, &client->cache->lock, timeout_ns);
	cache_unlock(client);
	return waits;
}

void cache_heard(struct client *client, uint64_t number)
{
	struct cache *cache = client->cache;

	cache_lock(client);
	cache->heard = number;
	if (!number)
		list_for_each(recall, &cache->recalls, struct recall, link)
			recall->after_notice = 0;
	waits_end(&cache->notice_waits);
	cache_unlock(client);
}

uint64_t cache_last_heard(const struct client *client)
{
	return client->cache->heard;
}

void recall_begin(struct client *client, struct recall *recall)
{
	if (list_is_linked(&recall->link))
		return;
	recall->after_notice = client->cache->heard;
	list_append(&client->cache->recalls, &recall->link);
}

void recall_end(struct client *client, struct recall *recall)
{
	if (!list_is_linked(&recall->link))
		return;
	list_remove(&recall->link);
	if (list_is_empty(&client->cache->recalls) || !list_is_empty(&client->cache->barriers))
		loop_post(client->lanes[0].loop, &client->recalls_done);
}

void recall_pass(struct client *client, struct recall *from, struct recall *to)
{
	if (list_is_linked(&from->link) &&
	    (!list_is_linked(&to->link) || to->after_notice > from->after_notice)) {
		list_remove(&to->link);
		to->after_notice = from->after_notice;
		list_prepend(&from->link, &to->link);
	}
	recall_end(client, from);
}

void cache_barrier_began(struct client *client, struct barrier *barrier)
{
	cache_lock(client);
	list_append(&client->cache->barriers, &barrier->link);
	if (!list_is_empty(&client->cache->recalls))
		loop_post(client->lanes[0].loop, &client->recalls_done);
	cache_unlock(client);
}

void cache_barrier_ended(struct client *client, struct barrier *barrier)
{
	cache_lock(client);
	list_remove(&barrier->link);
	cache_unlock(client);
}

static bool is_behind_barrier(const struct cache *cache, const struct job *expiry, bool is_overdue)
{
	list_for_each(barrier, &cache->barriers, struct barrier, link)
		if (is_overdue || barrier->directories[0] == expiry->node ||
		    barrier->directories[1] == expiry->node)
			return true;
	return false;
}

/* The changer goes on while the kernel has the name, so every walk that uses it is in doubt. */
static void excuse(struct job *expiry)
{
	list_remove(&expiry->recall.link);
	for (size_t i = 0; i < ARRAY_SIZE(expiry->losses); i++) {
		if (expiry->losses[i]) {
			expiry->losses[i]->after_notice = 0;
			expiry->losses[i]->is_overdue = true;
		}
	}
}

uint64_t cache_last_dropped(struct client *client, bool is_overdue)
{
	struct cache *cache = client->cache;

	cache_lock(client);
	if (!list_is_empty(&cache->barriers))
		list_for_each(recall, &cache->recalls, struct recall, link)
			if (recall->expiry && is_behind_barrier(cache, recall->expiry, is_overdue))
				excuse(recall->expiry);

	const struct recall *first = list_first(&cache->recalls, struct recall, link);
	uint64_t dropped = first ? first->after_notice : cache->heard;

	cache_unlock(client);
	return dropped;
}
