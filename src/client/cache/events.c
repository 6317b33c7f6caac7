/* What the client's own calls mean for the user's cache. */
#include <sys/stat.h>

#include "client/cache/internal.h"

void cache_we_changed(struct client *client, struct node *node)
{
	cache_stamp(client, node->ino, NO_NAME);
	cached(node)->changed_by_us = true;
	cached(node)->attributes_until_ns = 0;
	cached(node)->listing_until_ns = 0;
	cached(node)->pages_version = 0;
}

void cache_got_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked)
{
	cache_store_attributes(lane, node, attributes, asked);
	cache_show_size(node, attributes->size);
}

void cache_set_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked, uint32_t bits)
{
	if (bits & CHANGE_SIZE)
		cached(node)->shown_size = attributes->size;
	cached(node)->changed_by_us = true;
	cache_got_attributes(lane, node, attributes, asked);
	cache_we_changed(lane->client, node);
}

void cache_accessed(struct node *node)
{
	cached(node)->attributes_on_offer = true;
}

struct directory_use cache_directory_opened(struct client_lane *lane, struct node *node)
{
	enum cache_mode mode = lane->client->cache_mode;
	/* Without notices, a reader that rewinds would be shown the old listing for ever. */
	bool may_cache = mode == CACHE_STATIC ||
	                 (mode == CACHE_AUTO && cached(node)->attributes.limit == LIMIT_NONE);

	return (struct directory_use){may_cache, may_cache && cached(node)->listing_until_ns >
	                                                              loop_now_ns(lane->loop)};
}

void cache_listed(struct client_lane *lane, struct node *node, struct attributes *attributes,
                  struct asked asked, bool from_start)
{
	cache_store_attributes(lane, node, attributes, asked);
	if (from_start || !cached(node)->attributes_until_ns)
		cached(node)->listing_until_ns = cached(node)->attributes_until_ns;
	cache_accessed(node);
}

void cache_listing_continued(struct client *client, struct node *node, struct asked asked)
{
	if (cache_raced(client, asked, node->ino, NO_NAME))
		cached(node)->listing_until_ns = 0;
	cache_accessed(node);
}

/* The user drops a directory's attributes when it changes a name there, and wants them back for the
 * very next permission check. The reply has them. */
void cache_we_changed_name(struct client_lane *lane, struct node *directory, struct span name,
                           struct attributes *attributes, struct asked asked)
{
	uint64_t until_ns = 0;

	if (S_ISDIR(attributes->mode)) {
		cache_store_attributes(lane, directory, attributes, asked);
		until_ns = cached(directory)->attributes_until_ns;
	}
	cache_stamp(lane->client, directory->ino, name);
	cache_we_changed(lane->client, directory);
	cached(directory)->attributes_until_ns = until_ns;
	cached(directory)->attributes_on_offer = true;
}

void cache_we_removed(struct client *client, struct node *directory, struct span name)
{
	struct node *node = node_at(client, directory, name);

	if (node)
		cache_we_changed(client, node);
	node_unplace(client, node);
}

static void move(struct client *client, struct node *node, struct node *parent, struct span name,
                 uint64_t until_ns)
{
	if (!node)
		return;
	cache_we_changed(client, node);
	cached(node)->name_until_ns = node_place(client, node, parent, name) ? until_ns : 0;
	/* The user carries the name's grant along, but it was for the old name, and a notice about
	 * the new one may have come and gone. */
	cache_node_changed(client, node, INVALIDATE_NAME);
}

void cache_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged)
{
	struct node *source = node_at(client, from, from_name),
		    *target = node_at(client, to, to_name);
	uint64_t target_until_ns = target ? name_until_ns(target) : 0;

	cache_we_removed(client, to, to_name);
	move(client, source, to, to_name, source ? name_until_ns(source) : 0);
	if (exchanged)
		move(client, target, from, from_name, target_until_ns);
	cache_stamp(client, to->ino, to_name);
	if (to != from)
		cache_we_changed(client, to);
}

void cache_describe(struct client_lane *lane, struct node *node, struct file_request *open)
{
	struct client *client = lane->client;

	open->cached_size = cached(node)->size_in_doubt ? UINT64_MAX : cached(node)->shown_size;
	if (cached(node)->shown_size > INLINE_DATA_MAX ||
	    (open->flags & (OPEN_WRITE | OPEN_TRUNCATE)))
		open->flags &= ~OPEN_CONTENTS;
	open->last_notice = cache_settled_notice(client, loop_now_ns(lane->loop));
	open->cached_version = client->cache_mode == CACHE_AUTO ? cached(node)->pages_version : 0;
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

unsigned cache_file_opened(struct client_lane *lane, struct node *node, struct file *file,
                           struct file_reply *reply, struct asked asked, bool truncated)
{
	struct attributes *attributes = &reply->entry.attributes;
	uint64_t version = reply->version;
	bool changed = !same_time(attributes->ctime, cached(node)->attributes.ctime) ||
	               !same_time(attributes->mtime, cached(node)->attributes.mtime) ||
	               attributes->size != cached(node)->shown_size;
	bool keeps_pages = lane->client->cache_mode == CACHE_AUTO && version &&
	                   version == cached(node)->pages_version;

	cached(node)->size_in_doubt = false;
	if (truncated) {
		cached(node)->shown_size = 0;
		cache_we_changed(lane->client, node);
	} else {
		cached(node)->changed_by_us =
			true; /* This open drops the pages itself if it must. */
		cache_store_attributes(lane, node, attributes, asked);
		cached(node)->attributes_on_offer = true;
		file->version = version;
	}
	if (!keeps_pages)
		cached(node)->pages_version = 0;
	return (changed ? INVALIDATE_ATTRIBUTES : 0) | (keeps_pages ? 0 : INVALIDATE_PAGES);
}

void cache_file_used(struct file *file)
{
	if (file->version)
		cached(file->node)->pages_version = file->version;
	file->version = 0;
}

void cache_read_began(struct file *file)
{
	cache_file_used(file);
	after_lock_note_pages(file->node);
	cache_accessed(file->node);
}

void cache_write_began(struct client *client, struct node *node)
{
	after_lock_note_pages(node);
	cache_we_changed(client, node);
}

void cache_grew(struct node *node, uint64_t size)
{
	cached(node)->shown_size = MAX(cached(node)->shown_size, size);
}

void cache_write_ended(struct client *client, struct node *node)
{
	cache_we_changed(client, node);
	cached(node)->written_stamp = client->cache->clock;
}

/* Its last holder may have written, and the notice may be on its way. */
void cache_lock_taken(struct client *client, struct node *node)
{
	cache_stamp(client, node->ino, NO_NAME);
	cached(node)->attributes_until_ns = 0;
}
