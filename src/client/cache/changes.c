/* What a change of an object means for its node, whoever made it. */
#include "client/cache/internal.h"

static void end_grants(struct client *client, struct node *node, bool of_contents)
{
	struct cached *known = &node->cached;

	cache_stamp(client, node->ino, NO_NAME);
	known->granted_until_ns = 0;
	known->pages_are_exact = false;
	if (of_contents)
		known->pages_version = known->contents_until_ns = 0;
}

void node_outdate(struct client *client, struct node *node, enum notice_kind kind)
{
	/* The server recalls a directory's listing together with its attributes. */
	bool of_contents = kind != NOTICE_ATTRIBUTES || S_ISDIR(node->type);
	struct open_node *open = node->cached.open;

	end_grants(client, node, of_contents);
	/* What nobody has open loses its pages at the next open. */
	jobs_drop(client, node, open && of_contents ? ALL_BYTES : NO_BYTES);
	if (open)
		renewal_is_due(client, open);
}

void cache_node_changed(struct client *client, struct node *node, enum notice_kind kind)
{
	node_lock(client, node);
	node_outdate(client, node, kind);
	jobs_are_recalls(client, node);
	node_unlock(client, node);
}

void node_we_changed(struct client *client, struct node *node)
{
	end_grants(client, node, true);
	node->cached.changed_by_us = true;
	/* Under two mounts on the server, one object is two nodes, and the kernel knows of one. */
	node_for_each(other, client, node->ino) {
		if (other != node)
			node_outdate(client, other, NOTICE_CONTENTS);
	}
}

void cache_we_changed(struct client *client, struct node *node)
{
	node_lock(client, node);
	node_we_changed(client, node);
	node_unlock(client, node);
}

static void apply_notice(struct client *client, struct node *node, enum notice_kind kind)
{
	node_lock(client, node);
	/* A reply with no grant may have yet to be taken. The kernel would then ignore the next,
	 * and check a permission by the old mode. A drop has it ignore the old one instead. */
	if (kind == NOTICE_RIGHTS) {
		node->cached.shown_until_ns = UINT64_MAX;
		kind = NOTICE_ATTRIBUTES;
	}
	if (kind != NOTICE_ATTRIBUTES)
		node->cached.was_noticed = true;
	node_outdate(client, node, kind);
	if (kind == NOTICE_RESIZED && node->cached.open)
		renewal_is_recall(client, node->cached.open);
	jobs_are_recalls(client, node);
	node_unlock(client, node);
}

void cache_notice(struct client *client, const struct notice *notice)
{
	cache_stamp(client, notice->ino, notice->name);
	if (notice->kind == NOTICE_NAME)
		cache_stamp(client, notice->ino, NO_NAME);
	for (struct node *node = NULL; (node = node_find_next(client, notice->ino, node));) {
		struct node *child = NULL;

		if (notice->kind == NOTICE_NAME)
			names_changed(client, node, notice->name);
		else if (!notice->name.length)
			apply_notice(client, node, notice->kind);
		else if ((child = node_at(client, node, notice->name)))
			apply_notice(client, child, notice->kind);
		node_put(client, child);
	}
}

void cache_follow(struct client *client, enum follow what)
{
	cache_lock(client);
	if (client->cache->workers && (what & FOLLOW_RIGHTS))
		recall_begin(client, &client->cache->rights_recall);
	if (client->cache->workers)
		client->cache->kernel->follow(client->cache->owner, what);
	cache_unlock(client);
}

void cache_rights_were_followed(struct client *client)
{
	cache_lock(client);
	recall_end(client, &client->cache->rights_recall);
	cache_unlock(client);
}
