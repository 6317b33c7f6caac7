/* Grants: what a reply lets the kernel keep. invalidations.c takes them back. */
#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/internal.h"

#define FALLBACK_SHOWN_NS (GRANT_LONG_MS * NS_PER_MS)

void cache_init(struct client *client)
{
	struct cache *cache = client->cache = xcalloc(1, sizeof(*cache));

	client->node_private_size = sizeof(struct cached);
	for (size_t i = 0; i < ARRAY_SIZE(cache->delays); i++)
		list_init(&cache->delays[i]);
	list_init(&cache->waits);
	list_init(&cache->retries_by_age);
	list_init(&cache->xattrs_by_use);
	list_init(&cache->open);
	list_init(&cache->to_refresh);
	cache->upkeep_ns = cache->next_renewal_ns = UINT64_MAX;
}

void cache_fini(struct client *client)
{
	invalidations_free(client);
	retries_free(client->cache);
	xattrs_free(client->cache);
	free(client->cache);
}

struct asked cache_ask(struct client_lane *lane)
{
	return (struct asked){++lane->client->cache->clock, loop_now_ns(lane->loop)};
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

uint64_t cache_server_size(const struct node *node)
{
	return cached(node)->attributes.size;
}

struct attributes cache_attributes(const struct node *node)
{
	return attributes_of(node);
}

uint32_t grant_remaining_ms(struct client_lane *lane, uint32_t grant_ms, struct asked asked,
                            bool raced)
{
	uint64_t elapsed_ms =
		(loop_now_ns(lane->loop) - MIN(asked.at_ns, loop_now_ns(lane->loop))) / NS_PER_MS;

	if (!client_takes_grants(lane->client))
		return lane->client->cache_mode == CACHE_STATIC ? GRANT_FOR_EVER : 0;
	grant_ms = MIN(grant_ms, GRANT_LONG_MS);
	return raced || elapsed_ms >= grant_ms ? 0 : grant_ms - (uint32_t)elapsed_ms;
}

uint64_t grant_deadline_ns(struct client_lane *lane, uint32_t grant_ms)
{
	if (grant_ms == GRANT_FOR_EVER)
		return UINT64_MAX - LATE_WAKE_NS;
	return grant_ms ? loop_now_ns(lane->loop) + grant_ms * NS_PER_MS : 0;
}

static void count_grant(struct client_lane *lane, struct attributes *attributes)
{
	struct cache *cache = lane->client->cache;

	attributes->limit = MIN(attributes->limit, LIMIT_NO_NOTICES);
	cache->grants[attributes->limit]++;
	cache->limited_ns[attributes->limit] = loop_now_ns(lane->loop);
}

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static bool differ(const struct attributes *a, const struct node *node)
{
	struct attributes b = attributes_of(node);

	return a->size != b.size || is_later(a->ctime, b.ctime) || is_later(b.ctime, a->ctime) ||
	       is_later(a->mtime, b.mtime) || is_later(b.mtime, a->mtime);
}

/* Replies overtake each other. What came of a later request is as good an answer to this one. */
static bool has_newer(const struct node *node, const struct attributes *attributes,
                      struct asked asked)
{
	return cached(node)->stored_stamp > asked.stamp &&
	       (cached(node)->asked_stamp > asked.stamp ||
	        is_later(attributes_of(node).ctime, attributes->ctime));
}

/* New attributes decide about old ones and old pages, whether or not a notice comes. */
static void replace_attributes(struct client *client, struct node *node,
                               const struct attributes *attributes, struct asked asked)
{
	struct cached *known = cached(node);

	known->pages_are_exact &= !differ(attributes, node);
	if (attributes->size < known->attributes.size) {
		known->has_shrunk = true;
		known->size_is_owed |= known->open != NULL;
	}
	if (!known->changed_by_us && known->stored_stamp && differ(attributes, node) &&
	    client->cache_mode != CACHE_STATIC) {
		known->contents_until_ns = 0;
		if (known->quiet_until_ns > now_ns(client))
			invalidate(client, node, INVALIDATE_ATTRIBUTES);
		else if (known->shown_until_ns > now_ns(client))
			invalidate_attributes_now(client, node);
		if (known->open) {
			known->open->may_change_unseen = true;
			invalidate(client, node, INVALIDATE_PAGES);
		}
	}
	known->attributes = attributes_pack(attributes);
	known->asked_stamp = asked.stamp;
	known->stored_stamp = ++client->cache->clock;
	if (known->open && S_ISREG(node->type))
		known->open->size_due = attributes->size;
	if (known->open && cache_size_must_wait(node))
		invalidate(client, node, INVALIDATE_DUE);
}

static void store_attributes(struct client_lane *lane, struct node *node,
                             struct attributes *attributes, struct asked asked, bool raced)
{
	struct client *client = lane->client;
	struct cached *known = cached(node);
	bool behind = (node->activity && node->activity->write_count) ||
	              known->written_stamp > asked.stamp;

	sweep_catch_up(client, node);
	count_grant(lane, attributes);
	/* Its file system was mounted anew, and notices now use another number. */
	if (attributes->ino != node->ino) {
		attributes->ino = node->ino;
		attributes->limit = LIMIT_UNPLACED;
		attributes->grant_ms = MIN(attributes->grant_ms, GRANT_SHORT_MS);
	}
	if (known->open)
		open_node_granted(client, known->open, attributes, asked);
	raced = raced || behind || cache_raced(client, asked, node->ino, NO_NAME);
	attributes->grant_ms = grant_remaining_ms(lane, attributes->grant_ms, asked, raced);
	if (has_newer(node, attributes, asked)) {
		if (differ(attributes, node))
			*attributes = attributes_of(node);
	} else {
		/* The server has not seen our latest writes, which its size must not undo. */
		if (known->written_stamp > asked.stamp)
			attributes->size = MAX(attributes->size, known->attributes.size);
		replace_attributes(client, node, attributes, asked);
		known->changed_by_us = behind;
		known->attributes_until_ns = grant_deadline_ns(lane, attributes->grant_ms);
	}
	if (behind)
		attributes->size = MAX(attributes->size,
		                       known->open ? known->open->pending_end : known->size_min);
}

void cache_store_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes, struct asked asked)
{
	bool raced = node->parent &&
	             cache_raced(lane->client, asked, node->parent->ino, span_of_text(node->name));

	store_attributes(lane, node, attributes, asked, raced);
}

/* The kernel is about to be given these. */
static void show(struct client_lane *lane, struct node *node, struct attributes *attributes)
{
	struct cached *known = cached(node);

	/* The kernel marks attributes valid before it stores their size, and another thread could
	 * use the old one in between. With no grant, each thread asks for itself. */
	if (known->size_max > attributes->size &&
	    (known->size_is_owed || known->quiet_until_ns > now_ns(lane->client)))
		attributes->grant_ms = 0;
	doubt_direct_growth(lane->client, node);
	known->size_min = MIN(known->size_min, attributes->size);
	known->size_max = MAX(known->size_max, attributes->size);
	known->attributes_on_offer = false;
	if (attributes->grant_ms)
		known->shown_until_ns =
			MAX(known->shown_until_ns,
		            grant_deadline_ns(lane, attributes->grant_ms) + LATE_WAKE_NS);
	size_was_given(lane->client, node);
}

void cache_got_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked)
{
	cache_store_attributes(lane, node, attributes, asked);
	show(lane, node, attributes);
}

void cache_got_entry(struct client_lane *lane, struct node *node, struct attributes *attributes,
                     struct asked asked, bool raced)
{
	store_attributes(lane, node, attributes, asked, raced);
	show(lane, node, attributes);
}

void cache_set_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked, uint32_t bits)
{
	struct cached *known = cached(node);

	known->changed_by_us = true;
	/* The kernel has waited for every writer. */
	if (known->open)
		known->open->grew_directly = false;
	/* Whatever else was on its way may predate the truncation. */
	if (bits & CHANGE_SIZE) {
		size_was_set(lane->client, node, attributes->size);
		known->attributes = attributes_pack(attributes);
	}
	cache_got_attributes(lane, node, attributes, asked);
	note_forced_reply(lane->client, node, attributes->size);
	cache_we_changed(lane->client, node);
}

bool cache_offer_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes)
{
	struct cached *known = cached(node);
	uint64_t now = loop_now_ns(lane->loop);

	sweep_catch_up(lane->client, node);
	sweep_hurry(lane->client, node);
	doubt_direct_growth(lane->client, node);
	if (!known->attributes_on_offer || known->attributes_until_ns <= now ||
	    cache_size_must_wait(node))
		return false;
	*attributes = attributes_of(node);
	attributes->grant_ms =
		(uint32_t)MIN((known->attributes_until_ns - now) / NS_PER_MS, GRANT_FOR_EVER);
	show(lane, node, attributes);
	return true;
}

bool cache_describe_removed(struct client *client, const struct node *node,
                            struct attributes *attributes)
{
	*attributes = attributes_of(node);
	attributes->nlink = 0;
	if (S_ISDIR(node->type))
		return cached(node)->open || (!node->parent && node != client->root);
	return !S_ISREG(node->type) && !cache_name_is_granted(client, node);
}

void cache_birth_asked(struct node *node)
{
	cached(node)->attributes_on_offer |= !cached(node)->birth_was_asked;
	cached(node)->birth_was_asked = true;
}

void cache_accessed(struct node *node)
{
	cached(node)->attributes_on_offer = true;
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

	if (!client_takes_grants(client))
		return "";
	for (int limit = 0; limit < LIMIT_COUNT; limit++)
		if (reasons[limit] && cache->grants[limit] &&
		    now_ns(client) < cache->limited_ns[limit] + FALLBACK_SHOWN_NS)
			return reasons[limit];
	return cache->kernel && !names_expire(client) ? "this kernel cannot expire names" : "";
}

void cache_get_stats(struct client *client, struct cache_stats *stats)
{
	memcpy(stats->grants, client->cache->grants, sizeof(stats->grants));
	stats->fallback = fallback_reason(client);
}
