/* The cache's part in an upgrade. Notices go on where they left off, so the kernel keeps all that
 * it has, and the new program takes it to have anything. */
#include "client/cache/internal.h"

bool cache_is_at_rest(struct client *client)
{
	cache_lock(client);

	bool is_at_rest = !client->cache->job_count && !client->cache->is_sweeping;

	cache_unlock(client);
	return is_at_rest;
}

void cache_adopt_node(struct client *client, struct node *node, uint64_t now)
{
	struct cached *known = &node->cached;
	uint64_t until_ns = now + GRANT_LONG_MS * NS_PER_MS + GRANT_SLACK_NS;

	known->size_max = ALL_BYTES.end;
	known->pages = ALL_BYTES;
	known->padded_from = NO_PADDING;
	known->shown_until_ns = until_ns;
	if (node->dentry.parent && client->cache_mode != CACHE_NONE)
		node->dentry.granted_until_ns = until_ns;
	if (known->open)
		renewal_is_due(client, known->open);
	/* Release 0.2.0 saved no twins, and its pages are swept. */
	twins_start(client, node);
	if (S_ISLNK(node->type))
		names_note_link(node);
}

void cache_serialize(struct archive *archive, struct client *client)
{
	struct cache *cache = client->cache;
	/* Requests that the kernel has queued may have come by a name that was lost just now. */
	uint64_t good_until = cache->any_name.ended_ns + WALK_NS > now_ns(client)
	                              ? cache->any_name.after_notice
	                              : cache->heard;

	ARCHIVE(archive, cache->heard);
	ARCHIVE(archive, good_until);
	ARCHIVE(archive, cache->needs_sweep);
	aliases_serialize(archive, client);
	retries_serialize(archive, client);
	list_for_each(file, &client->files, struct file, link)
		if (file_is_first_of_node(file)) {
			twins_serialize(archive, client, file->node);
			tail_serialize(archive, file->node);
		}
	if (archive->is_loading && good_until != cache->heard) {
		loss_begin(client, &cache->links, good_until);
		loss_end(client, &cache->links, now_ns(client));
	}
}

void cache_adopt_unknown(struct client *client, uint64_t heard)
{
	client->cache->heard = heard;
	client->cache->needs_sweep = true;
}

void cache_resume(struct client *client)
{
	cache_lock(client);

	bool needs_sweep = client->cache->needs_sweep;

	cache_unlock(client);
	if (needs_sweep)
		cache_all_changed(client);
}
