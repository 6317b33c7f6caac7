/* What the client's own calls on names and directories mean for the kernel's cache. */
#include <sys/stat.h>

#include "client/cache/internal.h"

/* Under two mounts on the server, one object is two nodes. The kernel knows of a change to one. */
#define alias_for_each(alias, client, of)       \
	node_for_each(alias, client, (of)->ino) \
		if (alias != (of))

void cache_we_changed(struct client *client, struct node *node)
{
	struct cached *known = cached(node);

	cache_stamp(client, node->ino, NO_NAME);
	known->changed_by_us = true;
	known->attributes_until_ns = known->contents_until_ns = known->pages_version = 0;
	known->pages_are_exact = false;
	alias_for_each(alias, client, node) cache_node_changed(client, alias, INVALIDATE_PAGES);
}

struct directory_use cache_directory_opened(struct client_lane *lane, struct node *node)
{
	struct cached *known = cached(node);
	/* Without notices, a reader that rewinds would be shown an old listing. */
	bool may_cache =
		lane->client->cache_mode == CACHE_STATIC ||
		(client_takes_grants(lane->client) && known->attributes.limit == LIMIT_NONE);

	cache_opened(lane, node);
	return (struct directory_use){may_cache, may_cache && known->contents_until_ns >
	                                                              loop_now_ns(lane->loop)};
}

void cache_listing_continued(struct client *client, struct node *node, struct asked asked)
{
	cached(node)->has_pages = true;
	note_forced_reply(client, node, 0);
	if (cache_raced(client, asked, node->ino, NO_NAME)) {
		cached(node)->contents_until_ns = 0;
		invalidate(client, node, INVALIDATE_PAGES);
	}
	cache_accessed(node);
}

void cache_listed(struct client_lane *lane, struct node *node, struct attributes *attributes,
                  struct asked asked, bool from_start)
{
	cache_store_attributes(lane, node, attributes, asked);
	if (from_start || !cached(node)->attributes_until_ns)
		cached(node)->contents_until_ns = cached(node)->attributes_until_ns;
	cache_listing_continued(lane->client, node, asked);
}

static void we_changed_name(struct client *client, struct node *directory, struct span name)
{
	cache_stamp(client, directory->ino, name);
	cache_we_changed(client, directory);
	alias_for_each(alias, client, directory) cache_name_changed(client, alias, name);
}

/* The kernel drops a directory's attributes when it changes a name there, and wants them back for
 * the very next permission check. The reply has them. */
void cache_we_changed_name(struct client_lane *lane, struct node *directory, struct span name,
                           struct attributes *attributes, struct asked asked)
{
	struct cached *known = cached(directory);
	uint64_t until_ns = 0;

	if (S_ISDIR(attributes->mode)) {
		known->changed_by_us = true;
		cache_store_attributes(lane, directory, attributes, asked);
		until_ns = attributes->grant_ms ? known->attributes_until_ns : 0;
	}
	we_changed_name(lane->client, directory, name);
	known->attributes_until_ns = until_ns;
	known->attributes_on_offer = true;
}

void cache_we_removed(struct client *client, struct node *directory, struct span name)
{
	struct node *node = node_at(client, directory, name), *object = object_of(client, node);

	if (object)
		cache_we_changed(client, object);
	if (object && cached(object)->open)
		open_node_lost_place(client, cached(object)->open);
	/* A walk may have come by the name already. */
	if (node && S_ISREG(node->type))
		cached(node)->lost_until_ns = MAX(cached(node)->lost_until_ns, now_ns(client));
	if (node)
		cached(node)->name_until_ns = 0;
	node_unplace(client, node);
}

static void move(struct client *client, struct node *node, struct node *parent, struct span name,
                 uint64_t until_ns, struct asked asked)
{
	if (!node)
		return;
	cache_we_changed(client, object_of(client, node) ? object_of(client, node) : node);
	if (cached(node)->open)
		open_node_lost_place(client, cached(node)->open);
	cached(node)->name_until_ns = node_place(client, node, parent, name) ? until_ns : 0;
	cached(node)->name_expiring = false;
	cache_note_place(node);
	/* The kernel carries the name's grant along, but it was for the old name, and a notice
	 * about the new one may have come and gone. */
	cache_node_changed(
		client, node,
		INVALIDATE_NAME |
			(cache_raced(client, asked, parent->ino, name) ? INVALIDATE_PAGES : 0));
}

void cache_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged, struct asked asked)
{
	struct node *source = node_at(client, from, from_name),
		    *target = node_at(client, to, to_name);
	uint64_t target_until_ns = target ? cached(target)->name_until_ns : 0;

	cache_we_removed(client, to, to_name);
	move(client, source, to, to_name, source ? cached(source)->name_until_ns : 0, asked);
	if (exchanged)
		move(client, target, from, from_name, target_until_ns, asked);
	if (to != from)
		we_changed_name(client, to, to_name);
	else
		cache_stamp(client, to->ino, to_name);
}
