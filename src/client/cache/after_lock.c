#include "client/cache/after_lock.h"

#include "client/state/state.h"

/* Twice this is the longest that a quick server's notice is put off. */
#define LULL_NS (40 * NS_PER_MS)
#define SIZE_WAIT_NS NS_PER_S

void client_begin_lull(struct client *client, struct node *node)
{
	client_lock(client);

	struct lull *lull = &node->activity->lull;

	list_remove(&lull->link);
	*lull = (struct lull){.size_is_owed = true,
	                      .nothing_is_cached = true,
	                      .until_ns = monotonic_ns() + LULL_NS,
	                      .node = node};
	node->attributes_until_ns = 0;
	client_unlock(client);
}

void lull_note_pages(struct node *node)
{
	node->activity->lull.nothing_is_cached = false;
}

void lull_note_size_asked(struct node *node)
{
	if (node->activity && node->activity->lull.size_is_owed)
		node->activity->lull.until_ns = monotonic_ns() + SIZE_WAIT_NS;
}

bool lull_note_attributes(struct node *node)
{
	if (!node->activity)
		return true;

	struct lull *lull = &node->activity->lull;

	if (!lull->size_is_owed) {
		lull->nothing_is_cached = false;
		return true;
	}
	/* Nothing says when the program wakes and stores the size. With no grant, that need not
	 * matter unless it has read pages too. */
	lull->size_is_owed = false;
	lull->until_ns = monotonic_ns() + LULL_NS;
	return false;
}

unsigned lull_filter(struct client *client, struct node *node, unsigned parts)
{
	if (!node->activity || !node->activity->lull.node)
		return parts;

	struct lull *lull = &node->activity->lull;

	if (!lull->nothing_is_cached) {
		if (lull->until_ns <= monotonic_ns())
			return parts;
		lull->postponed |= parts & ~STALE_NAME;
		if (!list_is_linked(&lull->link))
			list_append(&client->cache.lulls, &lull->link);
	}
	return parts & STALE_NAME;
}

static void report_postponed(struct client *client, struct lull *lull)
{
	list_remove(&lull->link);
	if (lull->postponed)
		cache_node_changed(client, lull->node, lull->postponed);
	lull->postponed = 0;
}

void lull_end(struct client *client, struct node *node)
{
	report_postponed(client, &node->activity->lull);
	node->activity->lull = (struct lull){0};
}

void lulls_end_due(struct client *client)
{
	list_for_each(lull, &client->cache.lulls, struct lull, link)
		if (lull->until_ns <= monotonic_ns())
			report_postponed(client, lull);
}
