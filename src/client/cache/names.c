/* Which names the kernel may cache.
 *
 * Each must be some node's place, or no notice could expire it. So with cache=loose, a name that is
 * missing, or is a file's second, gets a placeholder: a node with no handle, which the kernel never
 * hears of, and which lasts as long as a grant can. */
#include <sys/stat.h>

#include "client/cache/internal.h"

#define PLACEHOLDERS_MAX 65536 /* past which such names are not cached */

bool cache_name_is_granted(const struct client *client, const struct node *node)
{
	return cached(node)->name_until_ns > now_ns(client);
}

static bool is_placeholder(const struct node *node)
{
	return node && !node->handle_length;
}

bool stands_for_missing(const struct node *node)
{
	return is_placeholder(node) && !S_ISLNK(node->type);
}

struct node *object_of(struct client *client, struct node *node)
{
	if (!is_placeholder(node))
		return node;
	if (stands_for_missing(node))
		return NULL;
	return ids_find(&client->node_ids, cached(node)->file_id, offsetof(struct node, id));
}

struct node *cache_object_at(struct client *client, const struct node *parent, struct span name)
{
	return object_of(client, node_at(client, parent, name));
}

bool cache_has_second_names(const struct node *node)
{
	return cached(node)->has_second_names;
}

/* For another hard link of `file`, or with NULL for a missing name. A hard link is checked as a
 * symbolic link is, since nothing says whether a walk came by it. Returns NULL if the name may not
 * be cached. */
static struct node *add_placeholder(struct client *client, struct node *parent, struct span name,
                                    struct node *file)
{
	struct cache *cache = client->cache;

	if (client->cache_mode != CACHE_LOOSE || cache->placeholders == PLACEHOLDERS_MAX)
		return NULL;

	struct entry entry = {.handle = span_of_text(""),
	                      .attributes = {.ino = hash_number(++cache->clock),
	                                     .mode = file ? S_IFLNK : S_IFREG}};
	struct node *node = node_look_up(client, &entry, name);

	node->lookups = 0;
	node_place(client, node, parent, name);
	cache_note_place(node);
	cached(node)->sweep = cache->sweep;
	if (file) {
		cached(node)->file_id = file->id;
		cached(node)->name_forced_ns = now_ns(client);
		cached(file)->has_second_names = true;
	}
	hold_placeholder(client, node);
	node_put(client, node);
	return node;
}

/* Returns what is left of the grant. `holder` is the node whose place the name is, if any. */
static uint32_t grant_name(struct client_lane *lane, struct node *holder, uint32_t grant_ms,
                           struct asked asked)
{
	if (!names_expire(lane->client))
		grant_ms = MIN(grant_ms, GRANT_SHORT_MS);
	grant_ms = grant_remaining_ms(lane, grant_ms, asked, !holder);
	if (holder && grant_ms) {
		cached(holder)->name_until_ns = grant_deadline_ns(lane, grant_ms) + LATE_WAKE_NS;
		cached(holder)->name_expiring = false;
	}
	return grant_ms;
}

/* A thread that checks a cached name takes no lock, and then drops only what it began with. So if
 * another was granted the name at about that time, that grant stays until its notice expires it. */
static bool was_just_granted(const struct node *node, struct asked asked)
{
	return node && cached(node)->name_until_ns > asked.at_ns + GRANT_LONG_MS * NS_PER_MS;
}

void note_possible_move(struct client *client, struct node *node)
{
	if (!node || !S_ISDIR(node->type))
		return;
	node->may_have_moved = true;
	cache_follow(client, FOLLOW_MOVES);
}

/* The kernel drops the name itself, when it wakes with the reply that says so. */
static void displace(struct client *client, struct node *node)
{
	if (!node || !node->parent)
		return;
	name_lost_until(client, node, now_ns(client) + WAKE_NS);
	note_possible_move(client, node);
	if (cached(node)->open)
		open_node_lost_place(client, cached(node)->open);
	node_unplace(client, node);
}

uint32_t cache_name_is_missing(struct client_lane *lane, struct node *parent, struct span name,
                               struct asked asked)
{
	struct client *client = lane->client;
	struct node *holder = NULL;

	sweep_catch_up(client, parent);

	/* The reply has no grant, but we hear of the directory's changes while its own lasts. */
	uint64_t until_ns = MAX(cached(parent)->attributes_until_ns, asked.at_ns);
	uint32_t grant_ms = (uint32_t)MIN((until_ns - asked.at_ns) / NS_PER_MS, GRANT_LONG_MS);

	struct node *there = node_at(client, parent, name);

	if (!cache_raced(client, asked, parent->ino, name) &&
	    (stands_for_missing(there) || !was_just_granted(there, asked))) {
		if (!stands_for_missing(there))
			displace(client, there);
		if (grant_ms && !retries_forbid_missing_name(client, parent, name))
			holder = add_placeholder(client, parent, name, NULL);
	}
	return grant_name(lane, holder, grant_ms, asked);
}

void cache_we_made(struct client *client, struct node *parent, struct span name)
{
	struct node *node = node_at(client, parent, name);

	if (stands_for_missing(node))
		node_unplace(client, node);
}

/* Returns whether this is now the node's place. */
static bool store_place(struct client *client, struct node *node, struct node *parent,
                        struct span name, struct asked asked, bool raced)
{
	struct node *there = node_at(client, parent, name);

	/* The kernel may be checking a name that it has already, and takes no lock for that. */
	if (node->lookups > 1)
		cached(node)->name_forced_ns = now_ns(client);
	if (there == node)
		return true;
	/* An outdated reply must not hide a name that the next notice has to expire. */
	if (there && cache_name_is_granted(client, there) &&
	    (raced || stands_for_missing(there) || was_just_granted(there, asked)))
		return false;
	if (object_of(client, there) == node)
		node_unplace(client, there);
	else
		displace(client, there);
	/* The kernel may still trust its other name, which a directory must have lost. */
	if (cache_name_is_granted(client, node)) {
		if (S_ISDIR(node->type) && !cached(node)->lost_names &&
		    cached(node)->lost_until_ns <= now_ns(client))
			invalidate(client, node, INVALIDATE_NAME | INVALIDATE_PATH);
		return false;
	}
	if (!node_place(client, node, parent, name))
		return false;
	cache_note_place(node);
	return true;
}

void cache_note_place(struct node *node)
{
	if (!S_ISLNK(node->type) && !cached(node)->has_links_below)
		return;
	for (; node; node = node->parent)
		cached(node)->has_links_below = true;
}

static struct node *look_up(struct client *client, const struct entry *entry, struct span name)
{
	struct node *node = node_look_up(client, entry, name);
	struct cached *known = cached(node);

	/* The kernel has no inode yet, so there is nothing that an invalidation could reach. */
	if (node->lookups == 1) {
		known->sweep = client->cache->sweep;
		known->size_min = known->size_max = entry->attributes.size;
		note_forced_reply(client, node, entry->attributes.size);
	}
	sweep_catch_up(client, node);
	sweep_hurry(client, node);
	return node;
}

struct node *cache_store_object(struct client_lane *lane, struct entry *entry, struct asked asked)
{
	struct node *node = look_up(lane->client, entry, NO_NAME);

	entry->name_grant_ms = 0;
	entry->attributes.grant_ms = MIN(entry->attributes.grant_ms, GRANT_SHORT_MS);
	cache_got_entry(lane, node, &entry->attributes, asked, false);
	return node;
}

struct node *cache_store_entry(struct client_lane *lane, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked)
{
	struct client *client = lane->client;
	struct node *node = look_up(client, entry, name);
	bool raced = cache_raced(client, asked, parent->ino, name);
	bool placed = store_place(client, node, parent, name, asked, raced);
	bool has_several = S_ISREG(node->type) && entry->attributes.nlink > 1;
	struct node *holder = placed && !raced ? node : NULL;

	node->may_have_moved &= !holder;
	if (!S_ISDIR(node->type) && retries_forbid_file_names(client))
		entry->name_grant_ms = 0;
	if (has_several && !raced && lane_is_loose(lane) && !node_at(client, parent, name))
		holder = add_placeholder(client, parent, name, node);
	entry->name_grant_ms = grant_name(lane, holder, entry->name_grant_ms, asked);
	/* A notice about a name that is not its place would never reach the node. With several
	 * names, it has a long grant only if it is watched by itself. */
	if (!placed && !has_several)
		entry->attributes.grant_ms = MIN(entry->attributes.grant_ms, GRANT_SHORT_MS);
	cache_got_entry(lane, node, &entry->attributes, asked, raced);
	return node;
}
