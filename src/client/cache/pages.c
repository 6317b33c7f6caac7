#include "client/cache/internal.h"

#define LARGEST_PAGE (64 * KIB)
/* A larger file would miss the kernel's read-ahead, and no reader expects it in one piece. */
#define CHANGING_SIZE_MAX (128 * KIB)

struct listing_use pages_directory_opened(struct client *client, struct node *node)
{
	struct cached *known = &node->cached;
	struct listing_use use;

	node_lock(client, node);
	/* Without notices, a reader that rewinds would be shown an old listing. */
	use.may_cache = client->cache_mode == CACHE_STATIC ||
	                (known->granted_until_ns && known->attributes.limit == LIMIT_NONE);
	use.is_current = use.may_cache && known->contents_until_ns > now_ns(client) &&
	                 known->sweep == (uint16_t)client->cache->sweep;
	pages_opened(client, node);
	if (use.is_current)
		known->open->listing = MAX(known->open->listing, LISTING_GRANTED);
	else /* The kernel is about to drop its copy. */
		known->contents_until_ns = 0;
	if (!use.is_current && known->open->count == 1)
		known->pages = NO_BYTES;
	node_unlock(client, node);
	return use;
}

void pages_listed(struct client *client, struct node *node, const struct attributes *attributes,
                  struct asked asked, bool from_start)
{
	struct cached *known = &node->cached;

	cache_store_attributes(client, node, attributes, asked, FROM_QUERY);
	node_lock(client, node);

	bool is_granted = client->cache_mode == CACHE_STATIC ||
	                  (grant_end_ns(client, attributes->grant_ms, asked) &&
	                   !cache_raced(client, asked, node->ino, NO_NAME));

	known->open->listing =
		is_granted ? MAX(known->open->listing, LISTING_GRANTED) : LISTING_OLD;
	if (known->open->listing == LISTING_OLD)
		known->contents_until_ns = 0;
	else if (from_start)
		known->contents_until_ns = known->granted_until_ns;
	node_unlock(client, node);
}

bool pages_listing_ends(struct client *client, struct node *node)
{
	node_lock(client, node);

	struct open_node *open = node->cached.open;
	bool may_keep = open->listing != LISTING_OLD && !jobs_are_dropping(node);
	/* The directory is quiet again, and its one reader may rewind and never open it anew. */
	bool starts_afresh = open->listing == LISTING_OLD && open->count == 1 &&
	                     attributes_are_granted(client, node);

	if (may_keep || starts_afresh)
		node->cached.pages = ALL_BYTES;
	if (starts_afresh) {
		jobs_drop(client, node, ALL_BYTES);
		open->listing = LISTING_EMPTY;
	}

	node_unlock(client, node);
	return may_keep;
}

bool pages_open_unasked(struct client *client, struct node *node, uint32_t uid)
{
	struct cached *known = &node->cached;

	if (!client_is_loose(client) && client->cache_mode != CACHE_STATIC)
		return false;
	node_lock(client, node);

	uint64_t size = known->attributes.size;
	/* The kernel lets root read anything, but the server may squash it. */
	bool may_open = client->cache_mode == CACHE_STATIC ||
	                (((uid && !client->kernel_skips_checks) || known->root_may_read) &&
	                 known->pages_version && known->contents_until_ns > now_ns(client) &&
	                 attributes_are_granted(client, node) && known->size_min == size &&
	                 known->size_max == size && !known->jobs);

	if (may_open)
		pages_opened(client, node);
	node_unlock(client, node);
	return may_open;
}

void pages_describe(struct client *client, struct node *node, struct file_request *open)
{
	node_lock(client, node);
	if (node->cached.attributes.size > INLINE_DATA_MAX || node->cached.was_noticed ||
	    (open->flags & (OPEN_WRITE | OPEN_TRUNCATE)))
		open->flags &= ~OPEN_CONTENTS;
	open->cached_version = client_takes_grants(client) ? node->cached.pages_version : 0;
	node_unlock(client, node);
}

bool pages_is_changing(struct client *client, struct node *node, const struct file_reply *opened)
{
	struct cached *known = &node->cached;

	node_lock(client, node);

	/* The server gives no version to a file that has only just changed. */
	bool is_changing =
		!opened->version && opened->entry.attributes.size <= CHANGING_SIZE_MAX &&
		(known->was_noticed || (node->activity && node->activity->direct_writer_count));

	known->was_noticed = is_changing;
	node_unlock(client, node);
	return is_changing;
}

/* With the node's lock held. */
static void begin_watching(struct client *client, struct node *node, const struct file_reply *reply,
                           struct asked asked, bool has_name)
{
	struct open_node *open = node->cached.open;

	open->may_change_unseen |= !reply->version && !(reply->flags & CREATED);
	if (open->count > 1)
		return;
	/* A change that was reported before the node was open has asked for no renewal. And only a
	 * renewal has the server watch a file that has no name. */
	if (cache_raced(client, asked, node->ino, NO_NAME) ||
	    (!has_name && client_takes_grants(client)))
		open->noticed_stamp = ++client->cache->clock;
	renewal_begin(client, open, reply->entry.attributes.limit, asked);
}

/* With the node's lock held, which it lets go of meanwhile. No other descriptor can have a page
 * locked, so the lane can tell the kernel itself. Returns whether the kernel has the contents. */
static bool prepare_inline(struct client *client, struct node *node, struct span contents)
{
	struct cached *known = &node->cached;
	bool raises = size_due(node) > known->size_min, stored = false;

	if (known->size_max > size_due(node) || (!raises && !contents.length) ||
	    (raises && (known->size_pin || late_replies_exist(client, node))) ||
	    !client->cache->kernel)
		return false;
	jobs_begin_inline(client, node);
	if (contents.length) {
		known->pages = (struct extent){0, LARGEST_PAGE};
		known->padded_from = contents.length;
	}
	node_unlock(client, node);
	size_raise(client, node, contents, &stored);
	jobs_end_inline(client, node);
	node_lock(client, node);
	return stored;
}

unsigned pages_file_opened(struct client *client, struct file *file,
                           const struct file_request *request, const struct file_reply *reply,
                           struct asked asked)
{
	struct node *node = file->node;
	struct cached *known = &node->cached;
	bool truncates = request->flags & OPEN_TRUNCATE;

	node_lock(client, node);
	pages_opened(client, node);

	bool is_alone = known->open->count == 1 && !known->jobs;
	bool raced = cache_raced(client, asked, node->ino, NO_NAME);
	/* Pages that were cached before have no twins. */
	bool starts_twins = twins_start(client, node);
	bool keeps = client_takes_grants(client) && reply->version && !truncates && !starts_twins &&
	             reply->version == known->pages_version;

	/* Idle twins are worth keeping only for pages that stay as they are. */
	if (!keeps || (file->access & OPEN_WRITE) || reply->data.length)
		twins_stop(client, node);
	/* The kernel is about to drop them. */
	if (!keeps)
		known->pages_version = 0;
	if (!keeps && known->open->count == 1) {
		known->pages = NO_BYTES;
		known->padded_from = NO_PADDING;
	}
	begin_watching(client, node, reply, asked, request->name.length);
	if (request->op == OP_OPEN && !truncates) {
		bool is_long = reply->version && reply->entry.attributes.limit == LIMIT_NONE;

		known->is_on_offer = true;
		known->contents_until_ns = is_long ? known->granted_until_ns : 0;
		known->root_may_read = (!file->opener.uid || client->kernel_skips_checks) &&
		                       (file->access & OPEN_READ);
		file->version = reply->version;
	}
	/* Contents that came with the reply save the kernel asking for them. */
	if (request->op == OP_OPEN && !truncates && is_alone)
		keeps |=
			prepare_inline(client, node, raced || file->direct ? NO_NAME : reply->data);

	if (starts_twins && known->pages.end)
		jobs_drop(client, node, ALL_BYTES);

	bool must_wait = jobs_are_dropping(node);

	node_unlock(client, node);
	return (keeps ? OPENED_KEEPS_PAGES : 0) | (must_wait ? OPENED_MUST_WAIT : 0);
}

void pages_file_used(struct file *file)
{
	if (file->version)
		file->node->cached.pages_version = file->version;
	file->version = 0;
}

void pages_read_directly(struct file *file)
{
	pages_file_used(file);
	file->node->cached.is_on_offer = true;
}

void pages_read_began(struct client *client, struct file *file, uint32_t tid, struct extent extent)
{
	struct cached *known = &file->node->cached;
	struct open_node *open = known->open;

	pages_read_directly(file);
	known->pages = extent_union(known->pages, extent);
	open->reader_tid = !open->reads.end || open->reader_tid == tid ? tid : 0;
	open->reads = extent_union(open->reads, extent);
	open->tail.was_read = true;
	raise_note_read(client, file->node);
}

/* `is_end` says that the file ends exactly there, and not before. */
static enum read_verdict judge_short_read(struct client *client, struct node *node, uint64_t end,
                                          bool is_end, struct asked asked)
{
	struct cached *known = &node->cached;
	bool is_newest = MAX(known->stored_stamp, known->written_stamp) < asked.stamp &&
	                 !node->activity->write_count;

	if (end < size_due(node) && !is_newest)
		return READ_IS_OUTDATED;
	if (end < size_due(node) || (is_end && is_newest && end > size_due(node))) {
		known->attributes.size = end;
		known->granted_until_ns = 0;
		known->asked_stamp = asked.stamp;
		known->stored_stamp = ++client->cache->clock;
	}
	return end < known->size_max ? READ_IS_EARLY : READ_IS_GOOD;
}

/* The file has grown past a size that the kernel may yet take, which would zero these bytes.
 * Returns whether a reply with such a size has been sent, and must be made void. */
static bool outdate_smaller_size(struct client *client, struct node *node, struct extent bytes)
{
	struct cached *known = &node->cached;

	if (size_due(node) < known->size_max && size_due(node) % (uint64_t)getpagesize() &&
	    extent_has(bytes, size_due(node)))
		node_outdate(client, node, NOTICE_CONTENTS);
	return known->may_be_truncating && bytes.end > size_limit(node) &&
	       late_replies_exist(client, node);
}

enum read_verdict pages_read_ended(struct client *client, struct node *node, uint32_t tid,
                                   struct extent wanted, struct span data, struct asked asked,
                                   bool may_repeat)
{
	uint64_t end = wanted.start + data.length;
	enum read_verdict verdict = READ_IS_GOOD;
	bool may_change = client->cache->kernel && client->cache_mode != CACHE_STATIC;
	bool voids_replies = false;

	node_lock(client, node);

	struct open_node *open = node->cached.open;

	if (end < wanted.end && may_repeat && may_change)
		verdict = judge_short_read(client, node, end, data.length, asked);
	if (verdict == READ_IS_GOOD && may_repeat && raise_is_imminent(client, node, end))
		verdict = READ_IS_OUTDATED;
	if (verdict == READ_IS_EARLY && extent_has(wanted, size_due(node)))
		open->locked = wanted;
	else if (extents_overlap(open->locked, wanted))
		open->locked = NO_BYTES;
	if (verdict == READ_IS_GOOD) {
		/* A drop that began since has forgotten these, and may be for other pages alone. */
		node->cached.pages = extent_union(node->cached.pages, wanted);
		voids_replies =
			may_change &&
			outdate_smaller_size(client, node, (struct extent){wanted.start, end});
		if (end < wanted.end)
			size_note_padding(node, end);
		/* A thread that reads one page by itself keeps it through a drop, and only then
		 * looks at the size. */
		if (end < wanted.end && wanted.end - wanted.start <= LARGEST_PAGE)
			late_reply_note(client, node, tid);
		if (may_change)
			tail_note_read(node, tid, wanted, data, asked);
		twins_read(client, node, wanted, data);
	}
	node_unlock(client, node);
	if (voids_replies)
		client->cache->kernel->drop(client->cache->owner, node, NO_BYTES);
	return verdict;
}

uint64_t pages_server_size(const struct node *node)
{
	return node->cached.attributes.size;
}

bool pages_has_set_id(const struct node *node)
{
	return !node->cached.stored_stamp || (node->cached.attributes.mode & (S_ISUID | S_ISGID));
}

/* The kernel copies a write into its pages, and unlocks them, before it tells us. In between, one
 * can be dropped, and read afresh by another thread from a server that has yet to see the write. */
static bool write_through_cache(struct client *client, struct node *node, uint32_t tid,
                                struct extent extent, struct span data)
{
	struct cached *known = &node->cached;
	struct open_node *open = known->open;
	bool crossed = others_have_read(open, tid, extent);

	tail_note_write(node, tid, extent);
	known->pages = extent_union(known->pages, extent);
	if (known->padded_from != NO_PADDING)
		known->padded_from = MAX(known->padded_from, extent.end);
	open->reads = NO_BYTES;
	if (crossed)
		jobs_drop(client, node, extent);
	else
		twins_write(client, node, extent.start, data);
	return crossed;
}

bool pages_write_began(struct client *client, struct file *file, enum write_route route,
                       uint32_t tid, uint64_t offset, struct span data)
{
	struct node *node = file->node;
	struct cached *known = &node->cached;

	if (!node->activity->write_count)
		node->activity->answered_end = 0;
	known->changed_by_us = true;
	known->granted_until_ns = known->pages_version = 0;
	cache_stamp(client, node->ino, NO_NAME);
	if (route == WRITE_FROM_MAPPING)
		tail_note_write_back(client, node, offset, data);
	else if (known->open) /* A truncation has returned, if it came first. */
		known->open->tail.is_adding = false;
	return route == WRITE_THROUGH_CACHE &&
	       write_through_cache(client, node, tid, (struct extent){offset, offset + data.length},
	                           data);
}

bool pages_overlap(const struct node *node, struct extent written)
{
	return extents_overlap(node->cached.pages, written) || written.end > size_limit(node) ||
	       tail_needs_raise_first(node, written.end) || jobs_are_dropping(node);
}

void pages_write_ended(struct client *client, struct node *node, uint64_t size)
{
	struct cached *known = &node->cached;

	node_we_changed(client, node);
	known->written_stamp = client->cache->clock;
	known->attributes.size = MAX(known->attributes.size, size);
}

void pages_drop_written(struct client *client, struct node *node, struct extent written)
{
	jobs_drop(client, node, written);
	if (written.end > MIN(size_limit(node), node->cached.size_min))
		job_get(client, node, JOB_DROP, NULL);
}

void pages_grew(struct client *client, struct node *node, uint64_t size, uint32_t tid)
{
	struct cached *known = &node->cached;

	node->activity->answered_end = MAX(node->activity->answered_end, size);
	known->size_pin =
		0; /* The writer has the inode's lock, so whoever pinned it has finished. */
	raise_note_growth(node, size);
	raise_note_answer(client, node, tid);
	pages_must_drop_before(client, node, size);
	if (size <= known->size_min)
		return;
	if (!known->size_may_go_back)
		known->size_min = size;
	known->size_max = MAX(known->size_max, size);
	if (known->jobs)
		known->jobs->ceiling = MAX(known->jobs->ceiling, size);
	if (known->padded_from != NO_PADDING)
		known->padded_from = MAX(known->padded_from, size);
	late_reply_note(client, node, tid);
}

/* Dropping the pages is the only way to have the kernel write those that a mapping has changed. */
bool pages_write_back(struct client *client, struct node *node)
{
	node_lock(client, node);

	bool is_mappable = node_is_mappable(node);

	if (is_mappable && node->cached.pages.end)
		jobs_drop(client, node, ALL_BYTES);

	bool must_wait = is_mappable && jobs_are_dropping(node);

	node_unlock(client, node);
	return must_wait;
}

/* __fuse_copy_file_range() ends by discarding each page that the copy touched, even a dirty one. */
bool pages_copy_may_lose_stores(struct client *client, struct node *node, struct extent target)
{
	uint64_t page = (uint64_t)getpagesize(), before = target.start % page;

	node_lock(client, node);

	uint64_t size = MAX(node->cached.size_max, size_due(node));
	bool may_lose = node_is_mappable(node) && ((before && target.start - before < size) ||
	                                           (target.end % page && target.end < size));

	node_unlock(client, node);
	return may_lose;
}

/* A page that the kernel changes by itself would differ from its twin. */
bool pages_will_be_zeroed(struct client *client, struct node *node, struct extent bytes)
{
	bool drops = node_is_mappable(node);

	if (drops)
		jobs_drop(client, node, bytes);
	return drops;
}

/* The lock's last holder may have written, and the notice may be on its way. */
void pages_lock_taken(struct client *client, struct node *node, bool is_stable)
{
	struct cached *known = &node->cached;

	node_lock(client, node);
	if ((!is_stable || !known->pages_are_exact) && known->pages.end)
		jobs_drop(client, node, ALL_BYTES);
	known->pages_are_exact = is_stable;
	node_unlock(client, node);
}
