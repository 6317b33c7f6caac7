/* Keeping what is open true.
 *
 * The kernel reads an open file's pages, and often uses its size, without asking whether their
 * grant has ended. So we ask in its place: when the grant ends, which also renews the server's
 * notices, and after each change, to learn the new size. */
#include <stdlib.h>

#include "client/cache/internal.h"

/* Grants that end this close together are renewed together. */
#define RENEWAL_STEP_NS (GRANT_SHORT_MS * NS_PER_MS / 10)
#define SHORT_NS (GRANT_SHORT_MS * NS_PER_MS)

/* With the cache's lock held. */
static void queue_renewal(struct client *client, struct open_node *open)
{
	if (open->is_renewing || list_is_linked(&open->due_link))
		return;
	list_append(&client->cache->due, &open->due_link);
	loop_post(client->lanes[0].loop, &client->upkeep);
}

/* The same. 0 is at once. */
static void renew_at(struct client *client, struct open_node *open, uint64_t due_ns)
{
	struct cache *cache = client->cache;

	open->renew_ns = client->cache_mode == CACHE_STATIC ? UINT64_MAX : due_ns;
	if (!open->renew_ns) {
		queue_renewal(client, open);
	} else if (open->renew_ns < cache->next_renewal_ns) {
		cache->next_renewal_ns = open->renew_ns;
		loop_post(client->lanes[0].loop, &client->upkeep);
	}
}

void pages_opened(struct client *client, struct node *node)
{
	struct cached *known = &node->cached;

	if (!known->open) {
		uint64_t now = now_ns(client);

		known->open = xmalloc(sizeof(*known->open));
		*known->open = (struct open_node){.node = node,
		                                  .watched_until_ns = known->contents_until_ns};
		cache_lock(client);
		list_append(&client->cache->open, &known->open->link);
		/* What is cached is as old as its grant, unless a reply says more. */
		renew_at(client, known->open,
		         known->contents_until_ns > now ? known->contents_until_ns
		                                        : now + SHORT_NS);
		cache_unlock(client);
	}
	known->open->count++;
}

void pages_closed(struct client *client, struct node *node)
{
	struct open_node *open = node->cached.open;

	twins_closed(client, node);
	if (--open->count)
		return;
	cache_lock(client);
	list_remove(&open->link);
	list_remove(&open->due_link);
	recall_end(client, &open->resizing);
	cache_unlock(client);
	free(open);
	node->cached.open = NULL;
	node->cached.size_may_go_back = false;
}

unsigned pages_open_count(struct client *client, struct node *node)
{
	node_lock(client, node);

	unsigned count = node->cached.open ? node->cached.open->count : 0;

	node_unlock(client, node);
	return count;
}

void renewal_is_due(struct client *client, struct open_node *open)
{
	open->noticed_stamp = ++client->cache->clock;
	cache_lock(client);
	renew_at(client, open, 0);
	cache_unlock(client);
}

void renewal_is_recall(struct client *client, struct open_node *open)
{
	cache_lock(client);
	recall_begin(client, &open->resizing);
	cache_unlock(client);
}

void renewal_after_move(struct client *client, struct open_node *open)
{
	open->watched_until_ns = 0;
	open->may_change_unseen = true;
	/* If the server has yet to open it, there is only a moment left for that. */
	if (client->cache_mode == CACHE_LOOSE) {
		renewal_is_due(client, open);
		return;
	}
	cache_lock(client);
	renew_at(client, open, MIN(open->renew_ns, now_ns(client) + SHORT_NS));
	cache_unlock(client);
}

void renewal_begin(struct client *client, struct open_node *open, enum grant_limit limit,
                   struct asked asked)
{
	bool is_long = limit == LIMIT_NONE;

	open->watched_until_ns = is_long ? asked.at_ns + SUBSCRIPTION_MS * NS_PER_MS : 0;
	cache_lock(client);
	open->is_renewing = false;
	renew_at(client, open,
	         asked.stamp < open->noticed_stamp ? 0
	         : is_long                         ? asked.at_ns + GRANT_LONG_MS * NS_PER_MS
	                                           : now_ns(client) + SHORT_NS);
	cache_unlock(client);
}

uint64_t cache_find_renewals(struct client *client)
{
	struct cache *cache = client->cache;
	uint64_t now = now_ns(client), next_ns = UINT64_MAX;

	cache_lock(client);
	if (cache->next_renewal_ns <= now) {
		list_for_each(open, &cache->open, struct open_node, link) {
			if (open->renew_ns <= now)
				queue_renewal(client, open);
			else
				next_ns = MIN(next_ns, open->renew_ns);
		}
		cache->next_renewal_ns = MAX(next_ns, now + RENEWAL_STEP_NS);
	}
	next_ns = cache->next_renewal_ns;
	cache_unlock(client);
	return next_ns;
}

struct node *cache_take_renewal(struct client *client)
{
	cache_lock(client);

	struct open_node *open = list_pop(&client->cache->due, struct open_node, due_link);
	struct node *node = open ? node_get(open->node) : NULL;

	if (open)
		open->is_renewing = true;
	cache_unlock(client);
	return node;
}

/* Mappings and sendfile go by the kernel's size, and never ask for it. */
static void pass_size_on(struct client *client, struct open_node *open, bool ends_recall)
{
	struct node *node = open->node;
	struct job *job = S_ISREG(node->type) && size_due(node) > node->cached.size_min
	                          ? job_get(client, node, JOB_DROP, NULL)
	                          : NULL;

	cache_lock(client);
	if (ends_recall && job)
		recall_pass(client, &open->resizing, &job->recall);
	else if (ends_recall)
		recall_end(client, &open->resizing);
	cache_unlock(client);
}

void cache_renewed(struct client *client, struct node *node, const struct attributes *attributes,
                   struct asked asked)
{
	struct cached *known = &node->cached;

	node_lock(client, node);

	struct open_node *open = known->open;

	if (open && !attributes) {
		renewal_begin(client, open, LIMIT_NO_NOTICES, (struct asked){.stamp = UINT64_MAX});
	} else if (open) {
		/* Equal attributes prove nothing after our own change, or one in the same tick. */
		if (open->watched_until_ns <= now_ns(client) &&
		    (known->changed_by_us || open->may_change_unseen))
			jobs_drop(client, node, ALL_BYTES);
		open->may_change_unseen = false;
		renewal_begin(client, open,
		              attributes->ino == node->ino ? attributes->limit : LIMIT_UNPLACED,
		              asked);
	}
	node_unlock(client, node);
	if (open && attributes)
		cache_store_attributes(client, node, attributes, asked, FROM_QUERY);
	node_lock(client, node);
	known->is_on_offer |= open && attributes;
	if (known->open)
		pass_size_on(client, known->open,
		             !attributes || asked.stamp > known->open->noticed_stamp);
	node_unlock(client, node);
}
