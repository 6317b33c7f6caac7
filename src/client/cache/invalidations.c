/* The queue of what the user must drop. It is threaded through the nodes, so it is bounded by them,
 * and any number of changes to one node cost one visit. */
#include <stdio.h>
#include <sys/stat.h>

#include "client/cache/internal.h"

/* A path walk that began before a name was expired has surely reached us by now. */
#define SETTLE_NS (20 * NS_PER_MS)
#define NEW_NAME_NS NS_PER_S
#define DELAY_POLL_NS (5 * NS_PER_MS)

void client_report_invalidations(struct client *client, void (*wake)(void *owner), void *owner,
                                 bool names_expire)
{
	client_lock(client);
	client->cache->wake = wake;
	client->cache->owner = owner;
	client->cache->names_expire = names_expire;
	client_unlock(client);
}

static void enqueue(struct client *client, struct node *node, unsigned parts)
{
	struct cache *cache = client->cache;

	if (!parts || !cache->wake)
		return;
	if (!cached(node)->invalid) {
		cached(node)->next_invalid = NULL;
		if (cache->first_invalid) {
			cached(cache->last_invalid)->next_invalid = node;
		} else {
			cache->first_invalid = node;
			cache->wake(cache->owner);
		}
		cache->last_invalid = node_get(node);
	}
	cached(node)->invalid |= parts;
}

void cache_node_changed(struct client *client, struct node *node, unsigned parts)
{
	cache_stamp(client, node->ino, NO_NAME);
	cached(node)->attributes_until_ns = 0;
	if (parts & INVALIDATE_PAGES) {
		cached(node)->pages_version = 0;
		cached(node)->listing_until_ns = 0;
		/* A file that nobody has open loses its pages at the next open. */
		if (!S_ISDIR(node->type) && !(node->activity && node->activity->file_count))
			parts &= ~INVALIDATE_PAGES;
	}
	if (!name_until_ns(node) || !client->cache->names_expire)
		parts &= ~INVALIDATE_NAME;
	enqueue(client, node, parts | INVALIDATE_ATTRIBUTES);
}

void cache_name_changed(struct client *client, struct node *directory, struct span name)
{
	struct node *node = node_at(client, directory, name);

	cache_stamp(client, directory->ino, name);
	if (node)
		cache_node_changed(client, node, INVALIDATE_NAME);
	cache_node_changed(client, directory, INVALIDATE_PAGES);
}

static void change_wholly(struct hash_link *link, void *client)
{
	cache_node_changed(client, container_of(link, struct node, by_ino),
	                   INVALIDATE_PAGES | INVALIDATE_NAME);
}

void cache_all_changed(struct client *client)
{
	if (client->cache_mode == CACHE_STATIC)
		return;
	hash_visit(&client->nodes_by_ino, change_wholly, client);
	client->cache->all_changed = ++client->cache->clock;
}

static void apply_to_node(struct client *client, struct node *node, const struct notice *notice)
{
	if (notice->kind == NOTICE_NAME) {
		cache_name_changed(client, node, notice->name);
		return;
	}
	if (notice->name.length)
		node = node_at(client, node, notice->name);
	if (node)
		cache_node_changed(client, node,
		                   notice->kind == NOTICE_CONTENTS ? INVALIDATE_PAGES
		                                                   : INVALIDATE_ATTRIBUTES);
}

void cache_notice(struct client *client, const struct notice *notice)
{
	cache_stamp(client, notice->ino, notice->name);
	if (notice->kind == NOTICE_NAME)
		cache_stamp(client, notice->ino, NO_NAME);
	node_for_each(node, client, notice->ino)
		apply_to_node(client, node, notice);
}

uint64_t cache_last_heard(const struct client *client)
{
	return client->cache->heard;
}

uint64_t cache_settled_notice(struct client *client, uint64_t now_ns)
{
	struct cache *cache = client->cache;

	while (cache->settled != cache->applied && now_ns >= cache->settling_ns + SETTLE_NS) {
		cache->settled = cache->settling;
		cache->settling = cache->applied;
		cache->settling_ns = cache->applied_ns;
	}
	return cache->settled;
}

static void note_if_drained(struct client *client)
{
	struct cache *cache = client->cache;

	if (cache->first_invalid || cache->item_is_out || cache->applied == cache->heard)
		return;
	cache->applied = cache->heard;
	cache->applied_ns = monotonic_ns();
	cache_settled_notice(client, cache->applied_ns);
}

void cache_heard(struct client *client, uint64_t number)
{
	struct cache *cache = client->cache;

	if (number < cache->heard)
		cache->applied = cache->settling = cache->settled = 0;
	cache->heard = number;
	note_if_drained(client);
}

bool client_take_invalidation(struct client *client, struct invalidation *item, uint64_t *again_ns)
{
	struct cache *cache = client->cache;

	client_lock(client);
	after_lock_end_due(client);
	if (!list_is_empty(&cache->delays))
		*again_ns = MIN(*again_ns, monotonic_ns() + DELAY_POLL_NS);

	struct node *node = cache->first_invalid;

	if (node) {
		cache->first_invalid = cached(node)->next_invalid;
		cache->item_is_out = true;
		item->node = node;
		item->parts =
			after_lock_filter(client, node,
		                          node->parent ? cached(node)->invalid
		                                       : cached(node)->invalid & ~INVALIDATE_NAME);
		cached(node)->invalid = 0;
	}
	if (node && (item->parts & INVALIDATE_NAME)) {
		item->parent_id = node->parent->id;
		snprintf(item->name, sizeof(item->name), "%s", node->name);
		item->name_is_new = cached(node)->name_until_ns + NEW_NAME_NS >
		                    monotonic_ns() + GRANT_LONG_MS * NS_PER_MS;
		cached(node)->name_expiring = true;
	}
	client_unlock(client);
	return node;
}

void client_end_invalidation(struct client *client, struct invalidation *item)
{
	struct node *node = item->node;

	client_lock(client);
	if (cached(node)->name_expiring)
		cached(node)->name_until_ns =
			MIN(cached(node)->name_until_ns, monotonic_ns() + SETTLE_NS);
	cached(node)->name_expiring = false;
	node_put(client, node);
	client->cache->item_is_out = false;
	note_if_drained(client);
	client_unlock(client);
}
