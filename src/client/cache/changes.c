/* What a change means for the nodes that it touches, whoever made it. */
#include <sys/stat.h>

#include "client/cache/internal.h"

#define SWEEP_STEP 256
#define SEARCH_STEP 4096

static void outdate(struct client *client, struct node *node, unsigned parts)
{
	struct cached *known = cached(node);

	known->attributes_until_ns = 0;
	known->pages_are_exact = false;
	if (parts & INVALIDATE_PAGES)
		known->pages_version = known->contents_until_ns = 0;
	if (known->open)
		open_node_changed(client, known->open);
	invalidate(client, node, parts | INVALIDATE_ATTRIBUTES);
}

void cache_node_changed(struct client *client, struct node *node, unsigned parts)
{
	cache_stamp(client, node->ino, NO_NAME);
	outdate(client, node, parts);
}

void cache_name_changed(struct client *client, struct node *directory, struct span name)
{
	struct node *node = node_at(client, directory, name);

	cache_stamp(client, directory->ino, name);
	note_possible_move(client, node);
	if (node && cached(node)->open)
		open_node_lost_place(client, cached(node)->open);
	if (node)
		cache_node_changed(client, node, INVALIDATE_NAME | INVALIDATE_PATH);
	cache_node_changed(client, directory, INVALIDATE_PAGES);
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

void cache_follow(struct client *client, enum follow what)
{
	const struct kernel_ops *kernel = client->cache->kernel;

	if (kernel && kernel->follow)
		kernel->follow(client->cache->owner, what);
}

void cache_heard(struct client *client, uint64_t number)
{
	client->cache->heard = number;
	waits_end(client, NULL);
}

uint64_t cache_last_heard(const struct client *client)
{
	return client->cache->heard;
}

void cache_walks_were_held(struct client *client)
{
	if (client->root)
		cached(client->root)->lost_until_ns = now_ns(client) + WAKE_NS;
}

/* Millions of nodes take seconds to invalidate. So what is open or in use goes at once, and a sweep
 * does the rest whenever no notice is waiting: first directories and links, then files. The kernel
 * must then ask about a directory to pass through it, which moves its files to the front. */
void cache_all_changed(struct client *client)
{
	struct cache *cache = client->cache;

	if (client->cache_mode == CACHE_STATIC)
		return;
	cache->all_changed = ++cache->clock;
	cache_walks_were_held(client);
	cache->sweep++;
	cache->sweep_passes_left = 2;
	cache->sweep_index = 0;
	list_for_each(open, &cache->open, struct open_node, link)
		sweep_catch_up(client, open->node);
	invalidations_wake(client);
}

void sweep_catch_up(struct client *client, struct node *node)
{
	if (cached(node)->sweep == client->cache->sweep)
		return;
	cached(node)->sweep = client->cache->sweep;
	cached(node)->is_in_use = false;
	outdate(client, node, INVALIDATE_PAGES | INVALIDATE_NAME | INVALIDATE_PATH);
}

void sweep_hurry(struct client *client, struct node *node)
{
	if (!client->cache->sweep_passes_left || !S_ISDIR(node->type) || cached(node)->is_in_use)
		return;
	cached(node)->is_in_use = true;
	client->cache->in_use_left = client->node_ids.count;
}

static struct node *node_by_index(struct client *client, uint32_t index)
{
	return ids_at(&client->node_ids, index, offsetof(struct node, id));
}

void sweep_continue(struct client *client)
{
	struct cache *cache = client->cache;
	int steps = cache->in_use_left ? SWEEP_STEP / 16 : SWEEP_STEP;

	for (int step = 0; step < SEARCH_STEP && cache->in_use_left; step++, cache->in_use_left--) {
		cache->in_use_index = cache->in_use_index % client->node_ids.count + 1;

		struct node *node = node_by_index(client, cache->in_use_index);

		if (node && node->parent && cached(node->parent)->is_in_use)
			sweep_catch_up(client, node);
	}
	for (int step = 0; step < (cache->sweep_passes_left == 2 ? SEARCH_STEP : steps) &&
	                   cache->sweep_passes_left;
	     step++) {
		if (cache->sweep_index++ == client->node_ids.count) {
			cache->sweep_index = 0;
			cache->sweep_passes_left--;
			break;
		}

		struct node *node = node_by_index(client, cache->sweep_index);

		if (node && (cache->sweep_passes_left == 1 || !S_ISREG(node->type)))
			sweep_catch_up(client, node);
	}
}

bool cache_path_raced(struct client *client, struct asked asked, const struct node *node)
{
	for (; node && node->parent; node = node->parent)
		if (cache_raced(client, asked, node->parent->ino, span_of_text(node->name)))
			return true;
	return (node && node != client->root) || client->cache->links_stamp > asked.stamp ||
	       cache_links_are_in_doubt(client, NULL, 0);
}

static uint64_t before_now_ns(const struct client *client, uint64_t slack_ns)
{
	return now_ns(client) - MIN(now_ns(client), slack_ns);
}

bool cache_path_is_in_doubt(struct client *client, struct node *node, uint64_t slack_ns)
{
	uint64_t since_ns = before_now_ns(client, slack_ns);
	bool in_doubt =
		cached(client->root)->lost_until_ns > since_ns; /* for a node with no place too */

	for (; node; node = node->parent) {
		sweep_catch_up(client, node);
		in_doubt |= cached(node)->lost_names || cached(node)->lost_until_ns > since_ns;
	}
	return in_doubt;
}

bool cache_names_are_due(const struct node *directory)
{
	return cached(directory)->child_expiring;
}

/* How many of the lost links cannot be expired without this directory's lock. */
static unsigned waiting_links(const struct node *directory)
{
	unsigned count = cached(directory)->link_expiring;

	for (struct queued *item = cached(directory)->waiting_names; item; item = item->next)
		count += !!(cached(item->node)->due[WORK_NAME] & INVALIDATE_LINKS);
	return count;
}

bool cache_links_are_in_doubt(struct client *client, const struct node *locked, uint64_t slack_ns)
{
	struct cache *cache = client->cache;

	return (cache->lost_links && cache->lost_links > (locked ? waiting_links(locked) : 0)) ||
	       cache->links_lost_until_ns > before_now_ns(client, slack_ns) ||
	       (cache->sweep_passes_left == 2 && cache->kernel);
}

void cache_excuse_links(struct node *locked)
{
	cached(locked)->links_are_excused = waiting_links(locked);
}
