/* After a lock is taken, delay this file's invalidations until the kernel has its new size.
 *
 * The lock's taker must learn the size that the last holder left, and the notice of that holder's
 * writes is usually still on its way. The kernel ignores attributes that crossed an invalidation,
 * and goes on with its old size: a read would end early, and a seek to the end would fall short.
 *
 * Taking a lock drops everything. So until the user caches something again there is nothing to
 * drop, and after that, dropping waits briefly for the size to arrive. */
#include <stdlib.h>

#include "client/cache/internal.h"

/* Twice this is the longest that a quick server's notice is put off. */
#define DELAY_NS (40 * NS_PER_MS)
#define SIZE_WAIT_NS NS_PER_S

struct after_lock {
	bool size_is_owed, nothing_is_cached;
	uint64_t until_ns;
	unsigned postponed; /* enum invalidation_part */
	struct node *node;
	struct list link; /* while anything is postponed */
};

void client_delay_after_lock(struct client *client, struct node *node)
{
	client_lock(client);

	if (!cached(node)->after_lock)
		cached(node)->after_lock = xcalloc(1, sizeof(struct after_lock));

	struct after_lock *delay = cached(node)->after_lock;

	list_remove(&delay->link);
	*delay = (struct after_lock){.size_is_owed = true,
	                             .nothing_is_cached = true,
	                             .until_ns = monotonic_ns() + DELAY_NS,
	                             .node = node};
	cached(node)->attributes_until_ns = 0;
	client_unlock(client);
}

void after_lock_note_pages(struct node *node)
{
	if (cached(node)->after_lock)
		cached(node)->after_lock->nothing_is_cached = false;
}

void cache_asking_attributes(struct node *node)
{
	struct after_lock *delay = cached(node)->after_lock;

	if (delay && delay->size_is_owed)
		delay->until_ns = monotonic_ns() + SIZE_WAIT_NS;
}

bool after_lock_note_attributes(struct node *node)
{
	struct after_lock *delay = cached(node)->after_lock;

	if (!delay)
		return true;

	if (!delay->size_is_owed) {
		delay->nothing_is_cached = false;
		return true;
	}
	/* Nothing says when the program wakes and stores the size. With no grant, that need not
	 * matter unless it has read pages too. */
	delay->size_is_owed = false;
	delay->until_ns = monotonic_ns() + DELAY_NS;
	return false;
}

unsigned after_lock_filter(struct client *client, struct node *node, unsigned parts)
{
	struct after_lock *delay = cached(node)->after_lock;

	if (!delay)
		return parts;

	if (!delay->nothing_is_cached) {
		if (delay->until_ns <= monotonic_ns())
			return parts;
		delay->postponed |= parts & ~INVALIDATE_NAME;
		if (!list_is_linked(&delay->link))
			list_append(&client->cache->delays, &delay->link);
	}
	return parts & INVALIDATE_NAME;
}

static void report_postponed(struct client *client, struct after_lock *delay)
{
	list_remove(&delay->link);
	if (delay->postponed)
		cache_node_changed(client, delay->node, delay->postponed);
	delay->postponed = 0;
}

void cache_last_close(struct client *client, struct node *node)
{
	if (cached(node)->after_lock)
		report_postponed(client, cached(node)->after_lock);
	free(cached(node)->after_lock);
	cached(node)->after_lock = NULL;
}

void after_lock_end_due(struct client *client)
{
	list_for_each(delay, &client->cache->delays, struct after_lock, link)
		if (delay->until_ns <= monotonic_ns())
			report_postponed(client, delay);
}
