/* The cache's part in an upgrade. Notices go on where they left off, so the kernel keeps all that
 * it has. No request is out, so stamps start afresh, and extended attributes are asked for again.
 */
#include "client/cache/internal.h"
#include "client/cache/retries.h"

static void carry_attributes(struct archive *archive, struct kept_attributes *attributes)
{
	ARCHIVE(archive, attributes->size);
	ARCHIVE(archive, attributes->blocks);
	archive_bytes(archive, attributes->seconds, sizeof(attributes->seconds));
	archive_bytes(archive, attributes->nanoseconds, sizeof(attributes->nanoseconds));
	ARCHIVE(archive, attributes->nlink);
	ARCHIVE(archive, attributes->uid);
	ARCHIVE(archive, attributes->gid);
	ARCHIVE(archive, attributes->rdev);
	ARCHIVE(archive, attributes->mode);
	ARCHIVE(archive, attributes->limit);
	ARCHIVE(archive, attributes->flags);
	if (archive->version >= 2)
		ARCHIVE(archive, attributes->birth_ns);
}

/* In the order of their bits. */
#define FLAGS(each)                                                                     \
	each(has_pages) each(has_links_below) each(has_second_names) each(size_is_owed) \
		each(has_shrunk) each(size_may_be_undone) each(changed_by_us)           \
			each(pages_are_exact) each(root_may_read) each(attributes_on_offer)
#define PACK(flag) flags |= (unsigned)known->flag << bit++;
#define UNPACK(flag) known->flag = flags >> bit++ & 1;

static void carry_flags(struct archive *archive, struct cached *known)
{
	unsigned flags = 0, bit = 0;

	if (archive->is_loading) {
		flags = (unsigned)archive_get(archive);
		FLAGS(UNPACK)
	} else {
		FLAGS(PACK)
		archive_put(archive, flags);
	}
}

void cache_carry_node(struct archive *archive, struct client *client, struct node *node)
{
	struct cached *known = cached(node);

	carry_flags(archive, known);
	carry_attributes(archive, &known->attributes);
	archive_time(archive, &known->attributes_until_ns);
	archive_time(archive, &known->contents_until_ns);
	archive_time(archive, &known->shown_until_ns);
	archive_time(archive, &known->quiet_until_ns);
	archive_time(archive, &known->inode_forced_ns);
	archive_time(archive, &known->name_until_ns);
	archive_time(archive, &known->name_forced_ns);
	archive_time(archive, &known->lost_until_ns);
	ARCHIVE(archive, known->pages_version);
	ARCHIVE(archive, known->size_min);
	ARCHIVE(archive, known->size_max);
	ARCHIVE(archive, known->forced_size);
	if (!node->handle_length)
		ARCHIVE(archive, known->file_id);
	if (archive->is_loading)
		known->stored_stamp = 1;
}

static struct node *carry_next_open(struct archive *archive, struct client *client,
                                    struct node *last)
{
	if (archive->is_loading) {
		uint64_t id = archive_get(archive);
		struct node *node = ids_find(&client->node_ids, id, offsetof(struct node, id));

		return id && archive_expect(archive, node && cached(node)->open) ? node : NULL;
	}

	struct list *all = &client->cache->open,
		    *next = last ? cached(last)->open->link.next : all->next;
	struct node *node = next == all ? NULL : container_of(next, struct open_node, link)->node;

	archive_put(archive, node ? node->id : 0);
	return node;
}

struct node *cache_carry_open_node(struct archive *archive, struct client *client,
                                   struct node *last)
{
	struct node *node = carry_next_open(archive, client, last);

	if (!node)
		return NULL;

	struct open_node *open = cached(node)->open;

	ARCHIVE(archive, open->pages.start);
	ARCHIVE(archive, open->pages.end);
	ARCHIVE(archive, open->size_due);
	ARCHIVE(archive, open->grown_from);
	archive_time(archive, &open->grown_ns);
	ARCHIVE(archive, open->grew_directly);
	archive_time(archive, &open->renew_ns);
	archive_time(archive, &open->watched_until_ns);
	ARCHIVE(archive, open->may_change_unseen);
	ARCHIVE(archive, open->read.start);
	ARCHIVE(archive, open->read.end);
	archive_time(archive, &open->read_ns);
	ARCHIVE(archive, open->reader_tid);
	patches_carry(archive, open);
	if (archive->is_loading)
		client->cache->next_renewal_ns =
			MIN(client->cache->next_renewal_ns, open->renew_ns);
	return node;
}

void cache_carry(struct archive *archive, struct client *client)
{
	struct cache *cache = client->cache;
	bool is_sweeping = cache->sweep_passes_left;

	ARCHIVE(archive, cache->heard);
	ARCHIVE(archive, is_sweeping);
	archive_time(archive, &cache->links_lost_until_ns);
	invalidations_carry(archive, client);
	retries_carry(archive, client);
	if (!archive->is_loading)
		return;
	cache->all_changed = ++cache->clock;
	cache->sweep_passes_left = is_sweeping;
}

void cache_resume(struct client *client)
{
	if (client->cache->sweep_passes_left)
		cache_all_changed(client);
	invalidations_wake(client);
}
