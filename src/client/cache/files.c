/* What opening, reading, writing and locking a file mean for its pages and its size in the kernel.
 */
#include <sys/stat.h>

#include "client/cache/internal.h"

bool cache_size_must_wait(const struct node *node)
{
	return S_ISREG(node->type) && size_due(node) > cached(node)->size_min;
}

bool cache_entry_would_wait(struct client *client, const struct entry *entry)
{
	node_for_each(node, client, entry->attributes.ino) {
		doubt_direct_growth(client, node);
		if (S_ISREG(node->type) && node->lookups &&
		    MAX(size_due(node), entry->attributes.size) > cached(node)->size_min)
			return true;
	}
	return false;
}

void size_was_set(struct client *client, struct node *node, uint64_t size)
{
	struct cached *known = cached(node);
	uint64_t old_min = known->size_min;

	known->size_min = known->size_max = known->attributes.size = size;
	known->asked_stamp = known->stored_stamp = ++client->cache->clock;
	note_forced_reply(client, node, size);
	if (known->open)
		known->open->size_due = known->open->pending_end = size;
	/* The kernel may act on this after another descriptor's write, or before an earlier one. */
	if ((known->open && known->open->count > 1) || size > known->forced_size) {
		invalidate_attributes_now(client, node);
		known->size_may_be_undone = true;
	}
	/* Until it does, other threads find the size that it had. */
	known->forced_size = MIN(known->forced_size, old_min);
	known->size_may_be_undone |= old_min < size;
}

void cache_owe_size(struct client *client, struct node *node)
{
	/* Once only: another would cross the question of whoever was owed it first. */
	if (cached(node)->has_shrunk)
		invalidate_attributes_now(client, node);
	cached(node)->size_is_owed = true;
	cached(node)->quiet_until_ns = now_ns(client) + WAKE_NS;
}

void size_was_given(struct client *client, struct node *node)
{
	if (cached(node)->size_is_owed)
		cached(node)->quiet_until_ns = now_ns(client) + WAKE_NS;
	cached(node)->size_is_owed = false;
}

bool cache_may_open(struct client_lane *lane, struct node *node, uint32_t uid)
{
	struct cached *known = cached(node);
	uint64_t size = known->attributes.size;

	if (!lane_is_loose(lane))
		return lane->client->cache_mode == CACHE_STATIC;
	sweep_catch_up(lane->client, node);
	/* The kernel lets root read anything, but the server may squash it. */
	return ((uid && !lane->client->kernel_skips_checks) || known->root_may_read) &&
	       node->parent && known->pages_version &&
	       MIN(known->contents_until_ns, known->attributes_until_ns) >
	               loop_now_ns(lane->loop) &&
	       known->size_min == size && known->size_max == size && !known->size_is_owed &&
	       !known->is_invalidating && !known->due[WORK_INODE];
}

void cache_describe(struct client *client, struct node *node, struct file_request *open)
{
	struct cached *known = cached(node);

	sweep_catch_up(client, node);
	if (known->size_max > INLINE_DATA_MAX || (open->flags & (OPEN_WRITE | OPEN_TRUNCATE)))
		open->flags &= ~OPEN_CONTENTS;
	open->cached_size = known->size_max;
	open->cached_version = client_takes_grants(client) ? known->pages_version : 0;
}

static bool has_just_grown(const struct client *client, const struct open_node *open)
{
	return open->grown_ns && open->grown_ns + LATE_WAKE_NS > now_ns(client);
}

void doubt_direct_growth(struct client *client, struct node *node)
{
	struct open_node *open = cached(node)->open;

	if (!open || !open->grew_directly || !has_just_grown(client, open) ||
	    cached(node)->size_max > open->size_due)
		return;
	cached(node)->size_min = MIN(cached(node)->size_min, open->grown_from);
	open->grown_ns = 0;
}

void doubt_recent_size(struct client *client, struct node *node)
{
	struct cached *known = cached(node);

	if (known->size_may_be_undone && known->inode_forced_ns + LATE_WAKE_NS > now_ns(client))
		known->size_min = MIN(known->size_min, known->forced_size);
	if (has_just_grown(client, known->open))
		known->size_min = MIN(known->size_min, known->open->grown_from);
}

static bool is_busy(const struct node *node)
{
	return cached(node)->is_invalidating || cache_size_must_wait(node) ||
	       (cached(node)->size_is_owed && cached(node)->due[WORK_INODE]);
}

static void begin_watching(struct client *client, struct node *node, uint32_t grant_ms,
                           struct asked asked)
{
	struct open_node *open = cached(node)->open;

	if (open->count > 1)
		return;
	/* A change that was reported before the node was open has asked for no refresh. And only
	 * a refresh has the server watch a file that has no place. */
	if (cache_raced(client, asked, node->ino, NO_NAME) ||
	    (!node->parent && client_takes_grants(client)))
		open->noticed_stamp = ++client->cache->clock;
	open_node_begin_grant(client, open, grant_ms, asked);
}

bool cache_file_opened(struct client_lane *lane, struct file *file, const struct file_request *open,
                       struct file_reply *reply, struct asked asked, bool *keep_pages)
{
	struct attributes *attributes = &reply->entry.attributes;
	struct client *client = lane->client;
	struct node *node = file->node;
	struct cached *known = cached(node);
	bool is_alone = known->open->count == 1 && !known->is_invalidating;
	bool raced = cache_raced(client, asked, node->ino, NO_NAME);
	bool is_whole = (open->flags & OPEN_CONTENTS) && reply->data.length == attributes->size;

	*keep_pages = client_takes_grants(client) && reply->version &&
	              reply->version == known->pages_version;
	/* The kernel is about to drop them. */
	if (!*keep_pages) {
		known->pages_version = 0;
		known->has_pages &= !is_alone;
	}
	known->open->may_change_unseen |= !reply->version;
	begin_watching(client, node, attributes->grant_ms, asked);
	if (open->flags & OPEN_TRUNCATE) {
		cache_expect_set_id_change(client, node);
		size_was_set(client, node, 0);
		known->attributes = attributes_pack(attributes);
		cache_we_changed(client, node);
		return is_busy(node);
	}

	cache_store_attributes(lane, node, attributes, asked);
	known->open->size_due = known->attributes.size;
	known->attributes_on_offer = true;
	known->contents_until_ns =
		reply->version && attributes->limit == LIMIT_NONE ? known->attributes_until_ns : 0;
	file->version = reply->version;
	known->root_may_read =
		(!file->opener.uid || client->kernel_skips_checks) && (file->access & OPEN_READ);
	/* Raising the size would cross the question of whoever is owed a smaller one. */
	if (known->size_max <= attributes->size || known->quiet_until_ns <= now_ns(client))
		doubt_recent_size(client, node);
	if (known->size_max > attributes->size)
		cache_owe_size(client, node);
	if (!is_alone || client->cache->dropping)
		return is_busy(node);

	/* Contents that came with the reply save the kernel asking for them. */
	bool stores = is_whole && !raced && known->attributes.size == reply->data.length &&
	              known->size_max <= attributes->size;

	known->has_pages |= stores;
	*keep_pages |= invalidate_size_now(client, node, stores ? reply->data : NO_NAME);
	return is_busy(node);
}

bool cache_file_created(struct client_lane *lane, struct node *node,
                        const struct file_request *create, const struct file_reply *reply,
                        struct asked asked)
{
	struct client *client = lane->client;
	struct cached *known = cached(node);
	uint8_t limit = reply->entry.attributes.limit;

	begin_watching(client, node, limit == LIMIT_NONE ? GRANT_LONG_MS : GRANT_SHORT_MS, asked);
	if (reply->flags & CREATED)
		return false;
	note_forced_reply(client, node, reply->entry.attributes.size);
	known->open->may_change_unseen = true;
	if (create->flags & OPEN_TRUNCATE)
		size_was_set(client, node, 0);
	cache_we_changed(client, node);
	return is_busy(node);
}

void cache_file_used(struct file *file)
{
	if (file->version)
		cached(file->node)->pages_version = file->version;
	file->version = 0;
}

void cache_read_began(struct client_lane *lane, struct file *file, uint32_t tid,
                      struct extent extent)
{
	struct open_node *open = cached(file->node)->open;

	cache_file_used(file);
	cache_accessed(file->node);
	cached(file->node)->has_pages = true;
	open->reader_tid = !open->read.end || open->reader_tid == tid ? tid : 0;
	open->read = extent_union(open->read, extent);
	open->read_ns = loop_now_ns(lane->loop);
}

bool cache_read_met_end(struct client *client, struct node *node, struct extent got,
                        struct asked asked)
{
	struct cached *known = cached(node);
	uint64_t end = got.end;
	bool is_owed = known->size_is_owed || known->quiet_until_ns > now_ns(client);
	/* The kernel takes the size from the first short read, and pads the others with zeros. One
	 * that began past the end must not come before the answer that has the size. */
	bool should_wait = got.start == end && end < known->size_max &&
	                   end != known->attributes.size && (known->size_queries > 1 || is_owed);

	/* Its answer gives a size that is still too large, and comes a moment late. */
	if (should_wait && is_owed) {
		known->size_is_owed = true;
		known->quiet_until_ns = now_ns(client) + 2 * WAKE_NS;
	} else {
		size_was_given(client, node);
	}
	/* If it ignores this size too, those zeros must not stay. */
	if (is_owed && end < known->size_max)
		invalidate(client, node, INVALIDATE_PAGES);
	if (node->activity->write_count || known->written_stamp > asked.stamp)
		return false;
	known->size_min = MIN(known->size_min, end);
	if (known->stored_stamp < asked.stamp)
		known->open->size_due = MIN(known->open->size_due, end);
	if (cache_size_must_wait(node))
		invalidate(client, node, INVALIDATE_DUE);
	return should_wait;
}

/* The kernel copies a write into its pages, or drops them, before it tells us. In between, one can
 * be read afresh from a server that has yet to see the write. */
static bool has_crossed_read(struct client *client, struct file *file, uint32_t tid,
                             struct extent extent)
{
	struct open_node *open = cached(file->node)->open;

	return extents_overlap(open->read, extent) &&
	       (file->bypasses || ((!tid || tid != open->reader_tid) &&
	                           open->read_ns + LATE_WAKE_NS > now_ns(client)));
}

bool cache_expect_set_id_change(struct client *client, struct node *node)
{
	bool has_set_id = cached(node)->attributes.mode & (S_ISUID | S_ISGID);

	if (has_set_id)
		invalidate_attributes_now(client, node);
	return has_set_id;
}

static void note_write(struct client *client, struct node *node)
{
	struct cached *known = cached(node);

	if (!node->activity->write_count)
		known->open->pending_end = 0;
	known->changed_by_us = true;
	known->attributes_until_ns = known->pages_version = 0;
	cache_stamp(client, node->ino, NO_NAME);
}

bool cache_write_began(struct client *client, struct file *file, uint32_t tid, struct extent extent,
                       const char *bytes)
{
	struct cached *known = cached(file->node);
	struct open_node *open = known->open;
	bool crossed = has_crossed_read(client, file, tid, extent);

	if (crossed && !file->bypasses)
		invalidate_pages(client, file->node, extent);
	if (extent.end) {
		patches_drop(open, file->bypasses ? ALL_BYTES : extent);
		if (crossed && file->bypasses && node_may_be_mapped_for_writing(file->node))
			patches_add(open, extent, bytes);
		/* The kernel drops the pages once for all the requests of a long write. */
		open->read.start = MAX(open->read.start, extent.end);
		if (!file->bypasses || open->read.start >= open->read.end)
			open->read = NO_BYTES;
	}
	open->grew_directly = file->direct;
	known->has_pages |= !file->direct;
	note_write(client, file->node);
	return crossed;
}

void cache_grew(struct client *client, struct node *node, uint64_t size)
{
	struct open_node *open = cached(node)->open;

	if (size > cached(node)->size_min) {
		open->grown_from = MIN(cached(node)->size_min,
		                       has_just_grown(client, open) ? open->grown_from : size);
		open->grown_ns = now_ns(client);
	}
	cached(node)->size_min = MAX(cached(node)->size_min, size);
	cached(node)->size_max = MAX(cached(node)->size_max, size);
	open->pending_end = MAX(open->pending_end, size);
	/* Another descriptor's opener may have yet to wake with a smaller size. */
	cached(node)->size_may_be_undone |= open->count > 1 && size > cached(node)->forced_size;
}

void cache_write_ended(struct client *client, struct node *node, uint64_t size)
{
	struct cached *known = cached(node);

	cache_we_changed(client, node);
	known->written_stamp = client->cache->clock;
	known->attributes.size = MAX(known->attributes.size, size);
	known->open->size_due = MAX(known->open->size_due, size);
}

bool cache_wrote_round(struct client *client, struct node *node, struct extent believed,
                       struct extent written)
{
	struct cached *known = cached(node);

	if (!known->has_pages && !known->is_invalidating) {
		cache_grew(client, node, believed.end);
		return false;
	}
	known->size_max = MAX(known->size_max, believed.end);
	invalidate_pages(client, node, extent_union(believed, written));
	return true;
}

void cache_ring_write_began(struct client *client, struct node *node)
{
	note_write(client, node);
}

bool cache_ring_wrote(struct client *client, struct node *node, struct extent written)
{
	struct cached *known = cached(node);
	bool is_quiet = known->quiet_until_ns > now_ns(client);

	doubt_recent_size(client, node);
	known->open->size_is_awaited |= cache_size_must_wait(node);
	/* While invalidations are delayed, only one that drops pages goes ahead. */
	if (known->has_pages || known->is_invalidating || is_quiet)
		invalidate_pages(client, node, written);
	/* Whatever `shown_until_ns` says: an invalidation that overtook a reply leaves it in place.
	 */
	if (is_quiet)
		known->due[WORK_INODE] |= INVALIDATE_ATTRIBUTES;
	else
		invalidate_attributes_now(client, node);
	return known->due[WORK_INODE] || is_busy(node);
}

bool cache_may_have_dirty_pages(const struct node *node)
{
	return (cached(node)->has_pages || cached(node)->is_invalidating) &&
	       node_may_be_mapped_for_writing(node);
}

void cache_write_back_mappings(struct client *client, struct node *node)
{
	invalidate_pages(client, node, ALL_BYTES);
}

/* Its last holder may have written, and the notice may be on its way. */
void cache_lock_taken(struct client *client, struct node *node, bool is_stable)
{
	struct cached *known = cached(node);

	doubt_recent_size(client, node);
	if (known->size_max > known->attributes.size)
		cache_owe_size(client, node);
	if (!is_stable || !known->pages_are_exact || known->size_max != known->attributes.size ||
	    known->size_min != known->size_max)
		invalidate_pages(client, node, ALL_BYTES);
	known->pages_are_exact = is_stable;
}
