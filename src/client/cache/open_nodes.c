/* Keeping what is open true.
 *
 * The kernel reads an open file's pages, and often uses its size, without asking whether their
 * grant has ended. So we ask in its place: when the grant ends, which also renews the server's
 * notices, and after each change, to learn the new size. */
#include <stdlib.h>

#include "client/cache/internal.h"

/* Grants that end this close together are renewed together. */
#define RENEWAL_STEP_NS (GRANT_SHORT_MS * NS_PER_MS / 10)

void upkeep_by(struct client *client, uint64_t due_ns)
{
	if (due_ns >= client->cache->upkeep_ns)
		return;
	client->cache->upkeep_ns = due_ns;
	loop_post(client->lanes[0].loop, &client->upkeep);
}

static void open_node_renew_by(struct client *client, struct open_node *open, uint64_t due_ns)
{
	struct cache *cache = client->cache;

	open->renew_ns = MIN(open->renew_ns, due_ns);
	cache->next_renewal_ns = MIN(cache->next_renewal_ns, open->renew_ns);
	upkeep_by(client, cache->next_renewal_ns);
}

void cache_opened(struct client_lane *lane, struct node *node)
{
	struct client *client = lane->client;
	struct cached *known = cached(node);

	sweep_catch_up(client, node);
	if (!known->open) {
		uint64_t now = loop_now_ns(lane->loop);

		known->open = xmalloc(sizeof(*known->open));
		/* What is cached is as old as its grant, unless a reply says more. */
		*known->open =
			(struct open_node){.node = node,
		                           .renew_ns = known->contents_until_ns > now
		                                               ? known->contents_until_ns
		                                               : now + GRANT_SHORT_MS * NS_PER_MS};
		list_init(&known->open->patches);
		list_append(&client->cache->open, &known->open->link);
		if (client->cache_mode == CACHE_STATIC)
			known->open->renew_ns = UINT64_MAX;
		open_node_renew_by(client, known->open, UINT64_MAX);
	}
	known->open->count++;
}

void cache_closed(struct node *node)
{
	struct open_node *open = cached(node)->open;

	if (--open->count)
		return;
	if (open->pages.end) {
		cached(node)->pages_version = cached(node)->contents_until_ns = 0;
		cached(node)->pages_are_exact = false;
	}
	patches_drop(open, ALL_BYTES);
	list_remove(&open->link);
	list_remove(&open->refresh_link);
	free(open);
	cached(node)->open = NULL;
}

unsigned cache_open_count(const struct node *node)
{
	return cached(node)->open ? cached(node)->open->count : 0;
}

static void refresh_soon(struct client *client, struct open_node *open)
{
	if (open->is_refreshing || list_is_linked(&open->refresh_link))
		return;
	list_append(&client->cache->to_refresh, &open->refresh_link);
	upkeep_by(client, 0);
}

void open_node_changed(struct client *client, struct open_node *open)
{
	if (client->cache_mode == CACHE_STATIC)
		return;
	open->noticed_stamp = ++client->cache->clock;
	open->renew_ns = 0;
	refresh_soon(client, open);
}

void open_node_lost_place(struct client *client, struct open_node *open)
{
	if (client->cache_mode == CACHE_STATIC)
		return;
	open->watched_until_ns = 0;
	open->may_change_unseen = true;
	open_node_renew_by(client, open, now_ns(client) + GRANT_SHORT_MS * NS_PER_MS);
	/* If the server has yet to open it, there is only a moment left for that. */
	if (client->cache_mode == CACHE_LOOSE)
		open_node_changed(client, open);
}

void open_node_granted(struct client *client, struct open_node *open,
                       const struct attributes *attributes, struct asked asked)
{
	uint32_t grant_ms = MIN(MAX(attributes->grant_ms, GRANT_SHORT_MS), GRANT_LONG_MS);
	uint64_t until_ns = asked.at_ns + SUBSCRIPTION_MS * NS_PER_MS;

	/* Without a gap, or else only a refresh can tell what the gap has hidden. */
	if (asked.stamp < open->noticed_stamp || open->watched_until_ns <= now_ns(client) ||
	    grant_ms != GRANT_LONG_MS)
		return;
	open->watched_until_ns = MAX(open->watched_until_ns, until_ns);
	open->renew_ns = MAX(open->renew_ns, asked.at_ns + grant_ms * NS_PER_MS);
}

struct node *cache_take_refresh(struct client *client)
{
	struct open_node *open =
		list_pop(&client->cache->to_refresh, struct open_node, refresh_link);

	if (open)
		open->is_refreshing = true;
	return open ? open->node : NULL;
}

void open_node_begin_grant(struct client *client, struct open_node *open, uint32_t grant_ms,
                           struct asked asked)
{
	bool is_long = grant_ms >= GRANT_LONG_MS;

	if (client->cache_mode == CACHE_STATIC)
		return;
	open->watched_until_ns = is_long ? asked.at_ns + SUBSCRIPTION_MS * NS_PER_MS : 0;
	open->renew_ns = is_long ? asked.at_ns + GRANT_LONG_MS * NS_PER_MS
	                         : now_ns(client) + GRANT_SHORT_MS * NS_PER_MS;
	if (asked.stamp < open->noticed_stamp)
		open_node_changed(client, open);
	else
		open_node_renew_by(client, open, UINT64_MAX);
}

void cache_refreshed(struct client_lane *lane, struct node *node, struct attributes *attributes,
                     struct asked asked)
{
	struct client *client = lane->client;
	struct cached *known = cached(node);
	struct open_node *open = known->open;

	if (!open)
		return;
	open->is_refreshing = false;
	if (!attributes) {
		open_node_begin_grant(client, open, 0, cache_ask(lane));
		return;
	}
	/* Equal attributes prove nothing after our own change, or one in the same tick. */
	if (open->watched_until_ns <= now_ns(client) &&
	    (known->changed_by_us || open->may_change_unseen))
		invalidate(client, node, INVALIDATE_PAGES);
	open->may_change_unseen = false;
	open_node_begin_grant(client, open, attributes->ino == node->ino ? attributes->grant_ms : 0,
	                      asked);
	cache_store_attributes(lane, node, attributes, asked);
	cache_accessed(node);
}

static void renew_what_is_due(struct client *client)
{
	struct cache *cache = client->cache;
	uint64_t now = now_ns(client), next_ns = UINT64_MAX;

	list_for_each(open, &cache->open, struct open_node, link) {
		if (open->renew_ns <= now)
			refresh_soon(client, open);
		else
			next_ns = MIN(next_ns, open->renew_ns);
	}
	cache->next_renewal_ns = MAX(next_ns, now + RENEWAL_STEP_NS);
}

uint64_t cache_do_what_is_due(struct client *client)
{
	struct cache *cache = client->cache;

	cache->upkeep_ns = 0; /* Nothing need post while we are here. */
	if (cache->next_renewal_ns <= now_ns(client))
		renew_what_is_due(client);

	uint64_t delayed_ns = delays_run(client);

	return cache->upkeep_ns = MIN(delayed_ns, cache->next_renewal_ns);
}
