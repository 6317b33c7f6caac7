/* The kernel's count of a file's links.
 *
 * fuse_entry_unlinked() lowers it when the thread that removed a name wakes, and vfs_link() refuses
 * a file whose count has reached 0. So the kernel's must not be too low at a removal. One that has
 * risen is set by a probe. One that has fallen is held until the kernel has acted on every removal
 * that was under way and may be of one of its names. */
#include "client/cache/internal.h"

/* The same count is a rise if the kernel has lowered its own meanwhile. */
static bool has_risen(struct client *client, const struct node *node,
                      const struct attributes *latest)
{
	struct attributes old = attributes_of(node);

	return latest->nlink > old.nlink ||
	       (latest->nlink == old.nlink &&
	        client->cache->link_removed > node->cached.asked_stamp &&
	        is_later(latest->ctime, old.ctime));
}

void links_compare(struct client *client, struct node *node, const struct attributes *latest)
{
	struct cached *known = &node->cached;
	uint32_t old = known->attributes.nlink;

	known->rights_are_old |=
		!S_ISDIR(node->type) && latest->nlink > 1 && has_risen(client, node, latest);
	if (!S_ISDIR(node->type) && latest->nlink && latest->nlink < old &&
	    late_removals_exist(client, node) && job_get(client, node, JOB_LINKS, NULL))
		known->links_held =
			(uint16_t)MIN(known->links_held + old - latest->nlink, UINT16_MAX);
}

bool links_await(struct cache_wait *wait, struct node *node, uint64_t deadline_ns)
{
	struct client *client = wait->lane->client;
	uint64_t now = loop_now_ns(wait->lane->loop);

	return node->cached.links_held && now < deadline_ns &&
	       job_await(client, job_get(client, node, JOB_LINKS, NULL), wait, deadline_ns - now);
}

void links_release(struct client *client, struct node *node)
{
	node_lock(client, node);

	uint16_t held = node->cached.links_held;

	node_unlock(client, node);
	late_removals_await(client, node);
	node_lock(client, node);
	node->cached.links_held -= held;
	node_unlock(client, node);
}
