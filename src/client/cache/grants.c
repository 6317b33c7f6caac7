/* Grants: what a reply lets the user keep. invalidations.c takes them back. */
#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/internal.h"

/* The user's clock for a name starts when it gets the reply, a little after ours. */
#define NAME_SLACK_NS (NS_PER_S / 2)
#define FALLBACK_SHOWN_NS (GRANT_LONG_MS * NS_PER_MS)

void cache_init(struct client *client)
{
	client->cache = xcalloc(1, sizeof(*client->cache));
	client->node_private_size = sizeof(struct cached);
	list_init(&client->cache->delays);
}

void cache_fini(struct client *client)
{
	free(client->cache);
}

struct asked cache_ask(struct client_lane *lane)
{
	return (struct asked){lane->client->cache->clock, loop_now_ns(lane->loop)};
}

static uint64_t *stamp_of(struct client *client, uint64_t ino, struct span name)
{
	return &client->cache->stamps[hash_bytes(ino, name.at, name.length) % CACHE_STAMPS];
}

bool cache_raced(struct client *client, struct asked asked, uint64_t ino, struct span name)
{
	return MAX(*stamp_of(client, ino, name), client->cache->all_changed) > asked.stamp;
}

uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name)
{
	return *stamp_of(client, ino, name) = ++client->cache->clock;
}

/* What is left of a grant, which began no earlier than the request. */
static uint32_t remaining_ms(struct client_lane *lane, uint32_t grant_ms, struct asked asked,
                             bool raced)
{
	uint64_t elapsed_ms =
		(loop_now_ns(lane->loop) - MIN(asked.at_ns, loop_now_ns(lane->loop))) / NS_PER_MS;

	if (lane->client->cache_mode != CACHE_AUTO)
		return lane->client->cache_mode == CACHE_STATIC ? GRANT_FOR_EVER : 0;
	grant_ms = MIN(grant_ms, GRANT_LONG_MS);
	return raced || elapsed_ms >= grant_ms ? 0 : grant_ms - (uint32_t)elapsed_ms;
}

static uint64_t deadline_ns(struct client_lane *lane, uint32_t grant_ms)
{
	if (grant_ms == GRANT_FOR_EVER)
		return UINT64_MAX - NAME_SLACK_NS;
	return grant_ms ? loop_now_ns(lane->loop) + grant_ms * NS_PER_MS : 0;
}

static void count_grant(struct client_lane *lane, struct attributes *attributes)
{
	struct cache *cache = lane->client->cache;

	attributes->limit = MIN(attributes->limit, LIMIT_NO_NOTICES);
	cache->grants[attributes->limit]++;
	cache->limited_ns[attributes->limit] = loop_now_ns(lane->loop);
}

static void store_attributes(struct client_lane *lane, struct node *node,
                             struct attributes *attributes, struct asked asked, bool raced)
{
	struct activity *activity = node->activity;
	bool behind =
		(activity && activity->write_count) || cached(node)->written_stamp > asked.stamp;

	raced |= !after_lock_note_attributes(node);
	raced = raced || behind || cache_raced(lane->client, asked, node->ino, NO_NAME);
	count_grant(lane, attributes);
	attributes->ino = node->ino;
	attributes->grant_ms = remaining_ms(lane, attributes->grant_ms, asked, raced);
	/* The server has not seen our latest writes, and a smaller size would cut them off. */
	if (behind)
		attributes->size = MAX(attributes->size, cached(node)->shown_size);
	if (raced) {
		cached(node)->attributes_until_ns = 0;
		return;
	}

	const struct timespec *was = &cached(node)->attributes.mtime, *is = &attributes->mtime;
	bool modified = was->tv_sec != is->tv_sec || was->tv_nsec != is->tv_nsec;

	/* With no notices, this is how a file that stays open comes to show another's writes. */
	if (modified && !cached(node)->changed_by_us && attributes->limit && activity &&
	    activity->file_count)
		cache_node_changed(lane->client, node, INVALIDATE_PAGES);
	cached(node)->changed_by_us = false;
	cached(node)->attributes = *attributes;
	cached(node)->attributes_until_ns = deadline_ns(lane, attributes->grant_ms);
}

void cache_store_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes, struct asked asked)
{
	bool raced = node->parent &&
	             cache_raced(lane->client, asked, node->parent->ino, span_of_text(node->name));

	store_attributes(lane, node, attributes, asked, raced);
}

void cache_show_size(struct node *node, uint64_t size)
{
	cached(node)->size_in_doubt |= size != cached(node)->shown_size;
	cached(node)->shown_size = size;
}

/* Returns whether this is now the node's place. */
static bool store_place(struct client_lane *lane, struct node *node, struct node *parent,
                        struct span name)
{
	struct client *client = lane->client;
	struct node *there = node_at(client, parent, name);

	if (!node->parent)
		cached(node)->name_until_ns = 0;
	/* The user keeps one name for a directory, but may still trust a file's other name. */
	if (there == node || S_ISDIR(node->type) ||
	    cached(node)->name_until_ns <= loop_now_ns(lane->loop))
		return node_place(client, node, parent, name);
	node_unplace(client, there);
	return false;
}

struct node *cache_store_entry(struct client_lane *lane, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked)
{
	struct client *client = lane->client;
	struct node *node = node_look_up(client, entry);
	bool raced = cache_raced(client, asked, parent->ino, name);
	bool placed = store_place(lane, node, parent, name);

	if (!client->cache->names_expire)
		entry->name_grant_ms = MIN(entry->name_grant_ms, GRANT_SHORT_MS);
	entry->name_grant_ms = remaining_ms(lane, entry->name_grant_ms, asked, raced || !placed);
	if (placed && entry->name_grant_ms) {
		cached(node)->name_until_ns =
			deadline_ns(lane, entry->name_grant_ms) + NAME_SLACK_NS;
		cached(node)->name_expiring = false;
	}
	/* A notice about a name that is not its place would never reach the node. */
	if (!placed)
		entry->attributes.grant_ms = MIN(entry->attributes.grant_ms, GRANT_SHORT_MS);
	store_attributes(lane, node, &entry->attributes, asked, raced);
	if (node->lookups == 1)
		cached(node)->shown_size = entry->attributes.size;
	cache_show_size(node, entry->attributes.size);
	cached(node)->attributes_on_offer = false;
	return node;
}

bool client_offered_attributes(struct client_lane *lane, struct node *node,
                               struct attributes *attributes)
{
	uint64_t now_ns = loop_now_ns(lane->loop);

	client_lock(lane->client);

	bool offered =
		cached(node)->attributes_on_offer && cached(node)->attributes_until_ns > now_ns;

	if (offered) {
		*attributes = cached(node)->attributes;
		attributes->grant_ms = (uint32_t)MIN(
			(cached(node)->attributes_until_ns - now_ns) / NS_PER_MS, GRANT_FOR_EVER);
		cache_show_size(node, attributes->size);
	}
	cached(node)->attributes_on_offer = false;
	client_unlock(lane->client);
	return offered;
}

static const char *fallback_reason(const struct client *client)
{
	static const char *const reasons[LIMIT_COUNT] = {
		[LIMIT_FILESYSTEM] =
			"the exported file system can change without the server seeing it",
		[LIMIT_WATCHES] = "the server has run out of watches",
		[LIMIT_NO_NOTICES] = "the server cannot watch for changes",
	};
	const struct cache *cache = client->cache;

	if (client->cache_mode != CACHE_AUTO)
		return "";
	for (int limit = 0; limit < LIMIT_COUNT; limit++)
		if (reasons[limit] && cache->grants[limit] &&
		    monotonic_ns() < cache->limited_ns[limit] + FALLBACK_SHOWN_NS)
			return reasons[limit];
	return cache->wake && !cache->names_expire ? "this kernel cannot expire names" : "";
}

void cache_get_stats(struct client *client, struct cache_stats *stats)
{
	memcpy(stats->grants, client->cache->grants, sizeof(stats->grants));
	stats->fallback = fallback_reason(client);
}
