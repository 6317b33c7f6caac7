/* Attributes: keeping the newest, and giving them to the kernel with what is left of their grant.
 */
#include <stdlib.h>

#include "client/cache/internal.h"

#define FALLBACK_SHOWN_NS (GRANT_LONG_MS * NS_PER_MS)
#define FOR_EVER_NS (UINT64_MAX - GRANT_SLACK_NS)

void cache_init(struct client *client)
{
	struct cache *cache = client->cache = xcalloc(1, sizeof(*cache));
	struct list *lists[] = {&cache->aliases,        &cache->recalls,       &cache->barriers,
	                        &cache->notice_waits,   &cache->open,          &cache->due,
	                        &cache->retries_by_age, &cache->xattrs_by_use, &cache->busy_twins,
	                        &cache->idle_twins};

	cache->client = client;
	pthread_mutex_init(&cache->lock, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	slabs_init(&cache->twin_pages);
	cache->next_renewal_ns = UINT64_MAX;
}

void cache_fini(struct client *client)
{
	aliases_free(client);
	retries_free(client->cache);
	xattrs_free(client->cache);
	twins_fini(client);
	free(client->cache);
}

struct asked cache_ask(struct client_lane *lane)
{
	return (struct asked){++lane->client->cache->clock, loop_now_ns(lane->loop)};
}

static _Atomic uint64_t *stamp_of(struct client *client, uint64_t ino, struct span name)
{
	return &client->cache->stamps[hash_bytes(ino, name.at, name.length) % CACHE_STAMPS];
}

bool cache_raced(struct client *client, struct asked asked, uint64_t ino, struct span name)
{
	return *stamp_of(client, ino, name) > asked.stamp ||
	       client->cache->all_changed > asked.stamp;
}

uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name)
{
	_Atomic uint64_t *slot = stamp_of(client, ino, name);
	uint64_t stamp = ++client->cache->clock;

	for (uint64_t old = *slot; old < stamp && !atomic_compare_exchange_weak(slot, &old, stamp);)
		;
	return stamp;
}

uint64_t grant_end_ns(const struct client *client, uint32_t grant_ms, struct asked asked)
{
	if (!client_takes_grants(client))
		return client->cache_mode == CACHE_STATIC ? FOR_EVER_NS : 0;
	return grant_ms ? asked.at_ns + MIN(grant_ms, GRANT_LONG_MS) * NS_PER_MS : 0;
}

uint32_t grant_left_ms(const struct client *client, uint64_t end_ns)
{
	uint64_t left_ns = end_ns ? end_ns - MIN(end_ns, now_ns(client)) : 0;

	return (uint32_t)MIN(left_ns / NS_PER_MS, GRANT_FOR_EVER);
}

bool attributes_are_granted(struct client *client, const struct node *node)
{
	return node->cached.sweep == (uint16_t)client->cache->sweep &&
	       node->cached.granted_until_ns > now_ns(client);
}

static bool differ(const struct attributes *a, const struct node *node)
{
	struct attributes b = attributes_of(node);

	return a->size != b.size || is_later(a->ctime, b.ctime) || is_later(b.ctime, a->ctime) ||
	       is_later(a->mtime, b.mtime) || is_later(b.mtime, a->mtime);
}

bool rights_differ(const struct node *node, const struct attributes *other)
{
	const struct kept_attributes *kept = &node->cached.attributes;

	return kept->mode != other->mode || kept->uid != other->uid || kept->gid != other->gid;
}

/* Replies overtake each other. What came of a later request is as good an answer to this one. */
static bool has_newer(const struct node *node, const struct attributes *attributes,
                      struct asked asked)
{
	return node->cached.stored_stamp > asked.stamp &&
	       (node->cached.asked_stamp > asked.stamp ||
	        is_later(attributes_of(node).ctime, attributes->ctime));
}

/* New attributes decide about old ones and old pages, whether or not a notice comes. */
static void compare_with_old(struct client *client, struct node *node,
                             const struct attributes *attributes)
{
	struct cached *known = &node->cached;

	if (!differ(attributes, node))
		return;
	known->pages_are_exact = false;
	if (known->changed_by_us || !known->stored_stamp || client->cache_mode == CACHE_STATIC)
		return;
	known->contents_until_ns = 0;
	if (known->open)
		known->open->may_change_unseen = true;
	jobs_drop(client, node, known->open ? ALL_BYTES : NO_BYTES);
}

void attributes_store(struct client *client, struct node *node, const struct attributes *attributes,
                      struct asked asked, bool raced)
{
	struct cache *cache = client->cache;
	struct cached *known = &node->cached;
	struct attributes new = *attributes;
	bool is_written = known->written_stamp > asked.stamp;
	bool is_behind = is_written || (node->activity && node->activity->write_count);

	new.limit = MIN(new.limit, LIMIT_NO_NOTICES);
	cache->grants[new.limit]++;
	if (new.limit != LIMIT_NONE)
		cache->limited_ns[new.limit] = asked.at_ns;
	/* Its file system was mounted anew, and notices now use another number. */
	if (new.ino != node->ino) {
		new.limit = LIMIT_UNPLACED;
		new.grant_ms = MIN(new.grant_ms, GRANT_SHORT_MS);
	}
	if (has_newer(node, &new, asked))
		return;
	/* The server had not seen our latest writes, which its size must not undo. */
	if (is_written)
		new.size = MAX(new.size, known->attributes.size);
	compare_with_old(client, node, &new);

	/* With a grant, a recall could cross the reply, and leave the kernel with the old rights.
	 */
	bool has_new_rights = known->stored_stamp && rights_differ(node, &new);

	known->rights_are_old |= S_ISREG(node->type) && has_new_rights;
	if (raced || is_behind || (has_new_rights && !known->changed_by_us) ||
	    cache_raced(client, asked, node->ino, NO_NAME))
		new.grant_ms = 0;
	/* An upgrade has left the kernel with pages that we know nothing of. */
	if (!known->stored_stamp && known->pages.end)
		size_note_padding(node, new.size);

	bool is_resized = known->stored_stamp && new.size != known->attributes.size;

	links_compare(client, node, &new);
	known->attributes = attributes_pack(&new);
	/* Even the reply to our own change can be the first news that another has cut the file. */
	if (is_resized && known->open && size_due(node) < known->size_max)
		jobs_drop(client, node, (struct extent){size_due(node), ALL_BYTES.end});
	known->asked_stamp = asked.stamp;
	known->stored_stamp = ++cache->clock;
	known->changed_by_us = is_behind;
	known->granted_until_ns = grant_end_ns(client, new.grant_ms, asked);
}

void cache_store_attributes(struct client *client, struct node *node,
                            const struct attributes *attributes, struct asked asked,
                            enum attributes_from from)
{
	struct cached *known = &node->cached;

	/* A local change is reported by name, perhaps before the node was known under it. */
	names_lock(client);

	struct dentry *dentry = &node->dentry;
	bool raced = dentry->parent &&
	             cache_raced(client, asked, dentry->parent->ino, span_of_text(dentry->name));

	sweep_note_use(client, node);
	node_lock(client, node);
	names_unlock(client);
	known->changed_by_us |= from != FROM_QUERY;
	/* A query that left after our change may still have been answered before it. */
	if (from != FROM_QUERY && known->stored_stamp > asked.stamp) {
		raced = true;
		known->asked_stamp = known->granted_until_ns = 0;
	}
	/* A truncation has waited for every write, and any other reply may predate it. */
	if (from == FROM_OUR_TRUNCATION)
		known->stored_stamp = known->written_stamp = 0;
	attributes_store(client, node, attributes, asked, raced);
	if (from != FROM_QUERY) {
		uint64_t granted_until_ns = known->granted_until_ns;

		node_we_changed(client, node);
		known->granted_until_ns = granted_until_ns;
		known->changed_by_us = known->stored_stamp < asked.stamp || !granted_until_ns;
	}
	if (from == FROM_OUR_TRUNCATION)
		known->asked_stamp = known->stored_stamp = ++client->cache->clock;
	node_unlock(client, node);
}

struct attributes cache_attributes(struct client *client, struct node *node)
{
	node_lock(client, node);

	struct attributes attributes = attributes_of(node);

	node_unlock(client, node);
	attributes.mode |= node->type;
	return attributes;
}

bool cache_take_offer(struct client *client, struct node *node)
{
	node_lock(client, node);

	const struct cached *known = &node->cached;
	bool is_offered = known->is_on_offer && attributes_are_granted(client, node) &&
	                  (S_ISDIR(node->type) || known->attributes.nlink < 2 ||
	                   client->cache->link_removed < known->asked_stamp);

	node->cached.is_on_offer = false;
	node_unlock(client, node);
	return is_offered;
}

void cache_birth_asked(struct client *client, struct node *node)
{
	node_lock(client, node);
	node->cached.is_on_offer |= !node->cached.birth_was_asked;
	node->cached.birth_was_asked = true;
	node_unlock(client, node);
}

void cache_accessed(struct client *client, struct node *node)
{
	node_lock(client, node);
	node->cached.is_on_offer = true;
	node_unlock(client, node);
}

/* The kernel sets this size, and drops the pages if that changes it. */
static void note_truncation(struct node *node, uint64_t size, bool by_open)
{
	struct cached *known = &node->cached;

	known->size_pin = 0;
	/* It ignores probes until it has, so the size must not be raised meanwhile. */
	known->may_be_truncating |= known->open != NULL;
	/* With no descriptor, nothing can read before the caller wakes. */
	if (!known->jobs && (known->open ? known->open->count : 0) == (by_open ? 1 : 0))
		known->size_min = known->size_max = size;
	if (known->padded_from != NO_PADDING)
		known->padded_from = size;
}

void attributes_show(struct client *client, struct node *node, enum showing how, uint32_t tid,
                     struct attributes *attributes)
{
	struct cached *known = &node->cached;
	uint64_t given_size = attributes->size, size = size_due(node);
	bool truncates = how == SHOW_TRUNCATION || how == SHOW_EMPTYING;

	*attributes = attributes_of(node);
	attributes->mode |= node->type;
	attributes->nlink += known->links_held;
	attributes->size = truncates ? given_size
	                             : MIN(size_to_show(node),
	                                   how == SHOW_PROBE ? given_size : size_limit(node));
	/* Without a grant, a walk by a name that we could not yet expire comes to us. */
	if (attributes->size == size && known->sweep == (uint16_t)client->cache->sweep &&
	    !known->links_held && !node->loss.is_overdue)
		attributes->grant_ms = grant_left_ms(client, known->granted_until_ns);
	if (attributes->grant_ms)
		known->shown_until_ns =
			MAX(known->shown_until_ns, known->granted_until_ns + GRANT_SLACK_NS);
	if (known->size_min > known->size_max) /* The kernel is making its inode. */
		known->size_min = known->size_max = attributes->size;
	/* After any change of size, the kernel zeroes the rest of the new last page once it can
	 * lock that, whatever the size is by then. */
	if (known->open && S_ISREG(node->type) &&
	    (attributes->size < known->size_max || attributes->size > known->size_min) &&
	    !truncates) {
		size_note_padding(node, attributes->size);
		known->may_be_truncating = true;
		late_reply_note(client, node, tid);
	}
	raise_note_answer(client, node, tid);
	if (how == SHOW_TRUNCATION && known->open)
		tail_note_truncation(client, node, tid, attributes->size);
	size_may_become(node, attributes->size);
	if (truncates)
		note_truncation(node, attributes->size, how == SHOW_EMPTYING);
	known->rights_are_old &= how != SHOW_FORCED;
	if (how == SHOW_FORCED && S_ISREG(node->type))
		known->size_pin = known->size_pin % UINT8_MAX + 1;
	if (how == SHOW_FORCED || truncates) {
		known->size_may_go_back |= known->open && known->open->count > 1;
		late_reply_note(client, node, tid);
	}
}

void cache_show(struct client *client, struct node *node, enum showing how, uint32_t tid,
                struct attributes *attributes)
{
	node_lock(client, node);
	attributes_show(client, node, how, tid, attributes);
	node_unlock(client, node);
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
	return cache->kernel && !cache->kernel->expire_name ? "this kernel cannot expire names"
	                                                    : "";
}

void cache_get_stats(struct client *client, struct cache_stats *stats)
{
	for (int limit = 0; limit < LIMIT_COUNT; limit++)
		stats->grants[limit] = client->cache->grants[limit];
	stats->fallback = fallback_reason(client);
}
