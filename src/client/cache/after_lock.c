#include "client/cache/after_lock.h"

#include "client/state/state.h"

/* Twice this is the longest that a quick server's notice is put off. */
#define DELAY_NS (40 * NS_PER_MS)
#define SIZE_WAIT_NS NS_PER_S

void client_delay_after_lock(struct client *client, struct node *node)
{
	client_lock(client);

	struct after_lock *delay = &node->activity->after_lock;

	list_remove(&delay->link);
	*delay = (struct after_lock){.size_is_owed = true,
	                             .nothing_is_cached = true,
	                             .until_ns = monotonic_ns() + DELAY_NS,
	                             .node = node};
	node->attributes_until_ns = 0;
	client_unlock(client);
}

void after_lock_note_pages(struct node *node)
{
	node->activity->after_lock.nothing_is_cached = false;
}

void after_lock_note_size_asked(struct node *node)
{
	if (node->activity && node->activity->after_lock.size_is_owed)
		node->activity->after_lock.until_ns = monotonic_ns() + SIZE_WAIT_NS;
}

bool after_lock_note_attributes(struct node *node)
{
	if (!node->activity)
		return true;

	struct after_lock *delay = &node->activity->after_lock;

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
	if (!node->activity || !node->activity->after_lock.node)
		return parts;

	struct after_lock *delay = &node->activity->after_lock;

	if (!delay->nothing_is_cached) {
		if (delay->until_ns <= monotonic_ns())
			return parts;
		delay->postponed |= parts & ~INVALIDATE_NAME;
		if (!list_is_linked(&delay->link))
			list_append(&client->cache.delays, &delay->link);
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

void after_lock_end(struct client *client, struct node *node)
{
	report_postponed(client, &node->activity->after_lock);
	node->activity->after_lock = (struct after_lock){0};
}

void after_lock_end_due(struct client *client)
{
	list_for_each(delay, &client->cache.delays, struct after_lock, link)
		if (delay->until_ns <= monotonic_ns())
			report_postponed(client, delay);
}
