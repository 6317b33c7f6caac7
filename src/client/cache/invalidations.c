/* The queue of what the user must drop. It is threaded through the nodes, so it is bounded by them,
 * and any number of changes to one node cost one visit. */
#include <stdio.h>
#include <sys/stat.h>

#include "client/ops/open.h"
#include "client/state/state.h"

/* A path walk that began before a name was expired has surely reached us by now. */
#define SETTLE_NS (20 * NS_PER_MS)
#define NEW_NAME_NS NS_PER_S
#define DELAY_POLL_NS (5 * NS_PER_MS)

void client_report_invalidations(struct client *client, void (*wake)(void *owner), void *owner,
                                 bool names_expire)
{
	client_lock(client);
	client->cache.wake = wake;
	client->cache.owner = owner;
	client->cache.names_expire = names_expire;
	client_unlock(client);
}

static void enqueue(struct client *client, struct node *node, unsigned parts)
{
	struct cache *cache = &client->cache;

	if (!parts || !cache->wake)
		return;
	if (!node->invalid) {
		node->next_invalid = NULL;
		if (cache->first_invalid) {
			cache->last_invalid->next_invalid = node;
		} else {
			cache->first_invalid = node;
			cache->wake(cache->owner);
		}
		cache->last_invalid = node_get(node);
	}
	node->invalid |= parts;
}

void cache_node_changed(struct client *client, struct node *node, unsigned parts)
{
	cache_stamp(client, node->ino, (struct span){0});
	node->attributes_until_ns = 0;
	if (parts & INVALIDATE_PAGES) {
		node->pages_version = 0;
		node->listing_until_ns = 0;
		/* A file that nobody has open loses its pages at the next open. */
		if (!S_ISDIR(node->type) && !(node->activity && node->activity->file_count))
			parts &= ~INVALIDATE_PAGES;
	}
	if (!node->name_until_ns || !client->cache.names_expire)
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
	client->cache.all_changed = ++client->cache.clock;
}

void cache_doubt(struct call *call)
{
	struct client *client = call->lane->client;
	uint32_t fields = op_table[call->request.op].request_fields;
	struct file *file = call->file2 ? call->file2 : call->file;

	client_lock(client);
	if (call->node && (fields & HAS_NAME))
		cache_name_changed(client, call->node, call->request.name);
	else if (call->node || file)
		cache_node_changed(client, call->node ? call->node : file->node, INVALIDATE_PAGES);
	if (call->node2 && (fields & HAS_NAME2))
		cache_name_changed(client, call->node2, call->request.name2);
	else if (call->node2 && (fields & HAS_NODE2))
		cache_node_changed(client, call->node2, INVALIDATE_ATTRIBUTES);
	client_unlock(client);
}

uint64_t cache_settled_notice(struct client *client, uint64_t now_ns)
{
	struct cache *cache = &client->cache;

	while (cache->settled != cache->applied && now_ns >= cache->settling_ns + SETTLE_NS) {
		cache->settled = cache->settling;
		cache->settling = cache->applied;
		cache->settling_ns = cache->applied_ns;
	}
	return cache->settled;
}

static void note_if_drained(struct client *client)
{
	struct cache *cache = &client->cache;

	if (cache->first_invalid || cache->item_is_out || cache->applied == cache->heard)
		return;
	cache->applied = cache->heard;
	cache->applied_ns = monotonic_ns();
	cache_settled_notice(client, cache->applied_ns);
}

void cache_heard(struct client *client, uint64_t number)
{
	struct cache *cache = &client->cache;

	if (number < cache->heard)
		cache->applied = cache->settling = cache->settled = 0;
	cache->heard = number;
	note_if_drained(client);
}

bool client_take_invalidation(struct client *client, struct invalidation *item, uint64_t *again_ns)
{
	struct cache *cache = &client->cache;

	client_lock(client);
	after_lock_end_due(client);
	if (!list_is_empty(&cache->delays))
		*again_ns = MIN(*again_ns, monotonic_ns() + DELAY_POLL_NS);

	struct node *node = cache->first_invalid;

	if (node) {
		cache->first_invalid = node->next_invalid;
		cache->item_is_out = true;
		item->node = node;
		item->parts = after_lock_filter(client, node,
		                                 node->parent ? node->invalid
		                                              : node->invalid & ~INVALIDATE_NAME);
		node->invalid = 0;
	}
	if (node && (item->parts & INVALIDATE_NAME)) {
		item->parent = node->parent;
		snprintf(item->name, sizeof(item->name), "%s", node->name);
		item->name_is_new = node->name_until_ns + NEW_NAME_NS >
		                     monotonic_ns() + GRANT_LONG_MS * NS_PER_MS;
		node->name_expiring = true;
	}
	client_unlock(client);
	return node;
}

void client_end_invalidation(struct client *client, struct invalidation *item)
{
	struct node *node = item->node;

	client_lock(client);
	if (node->name_expiring)
		node->name_until_ns = MIN(node->name_until_ns, monotonic_ns() + SETTLE_NS);
	node->name_expiring = false;
	node_put(client, node);
	client->cache.item_is_out = false;
	note_if_drained(client);
	client_unlock(client);
}
