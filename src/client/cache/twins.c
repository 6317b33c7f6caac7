#include "client/cache/twins.h"

#include <stdlib.h>

#include "client/cache/internal.h"

/* Past this, a file with more than its share has its pages dropped. */
#define TWINS_MAX (256 * MIB / TWIN_SIZE)

struct twins {
	struct hash table;
	struct list by_age;
	uint64_t dropped_stamp; /* when the last drop of all pages began */
};

struct twin {
	struct hash_link link;
	struct list age_link;
	uint64_t index, stamp;
	char bytes[TWIN_SIZE];
};

static struct twins *twins_of(const struct node *node)
{
	return node->cached.open ? node->cached.open->twins : NULL;
}

bool twins_are_kept(const struct node *node)
{
	return twins_of(node);
}

static void make_table(struct client *client, struct open_node *open)
{
	open->twins = xcalloc(1, sizeof(*open->twins));
	list_init(&open->twins->by_age);
	client->cache->twinned_nodes++;
}

bool twins_start(struct client *client, struct node *node)
{
	if (!node->cached.open || twins_of(node) || !node_is_mappable(node))
		return false;
	make_table(client, node->cached.open);
	jobs_drop(client, node, ALL_BYTES);
	return true;
}

static void free_older(struct client *client, struct twins *twins, uint64_t stamp)
{
	list_for_each(twin, &twins->by_age, struct twin, age_link) {
		if (twin->stamp >= stamp)
			break;
		hash_remove(&twins->table, &twin->link);
		list_remove(&twin->age_link);
		free(twin);
		client->cache->twin_count--;
	}
}

void twins_stop(struct client *client, struct open_node *open)
{
	if (!open->twins)
		return;
	free_older(client, open->twins, UINT64_MAX);
	hash_fini(&open->twins->table);
	free(open->twins);
	open->twins = NULL;
	client->cache->twinned_nodes--;
}

/* Before Linux 6.16, a drop does not wait for pages that were already being written back. So a twin
 * is kept until its page has been dropped twice. */
void twins_prune(struct client *client, struct node *node, uint64_t stamp)
{
	struct twins *twins = twins_of(node);

	if (twins) {
		free_older(client, twins, twins->dropped_stamp);
		twins->dropped_stamp = stamp;
	}
}

static struct twin *find(const struct twins *twins, uint64_t offset)
{
	return hash_item_at(hash_first(&twins->table, hash_number(offset / TWIN_SIZE)),
	                    offsetof(struct twin, link));
}

static struct twin *renew(struct client *client, struct twins *twins, uint64_t offset)
{
	struct twin *twin = find(twins, offset);

	if (twin) {
		list_remove(&twin->age_link);
	} else {
		twin = xmalloc(sizeof(*twin));
		twin->index = offset / TWIN_SIZE;
		hash_insert(&twins->table, &twin->link, hash_number(twin->index));
		client->cache->twin_count++;
	}
	twin->stamp = client->cache->clock;
	list_append(&twins->by_age, &twin->age_link);
	return twin;
}

static void keep_within_bounds(struct client *client, struct node *node)
{
	struct cache *cache = client->cache;

	if (cache->twin_count > TWINS_MAX && !jobs_are_dropping(node) &&
	    twins_of(node)->table.count >= TWINS_MAX / cache->twinned_nodes)
		jobs_drop(client, node, ALL_BYTES);
}

void twins_read(struct client *client, struct node *node, struct extent pages, struct span bytes)
{
	if (!twins_of(node) || pages.start % TWIN_SIZE)
		return;
	for (size_t skip = 0; pages.start + skip < pages.end; skip += TWIN_SIZE) {
		struct twin *twin = renew(client, twins_of(node), pages.start + skip);
		size_t length = MIN(bytes.length - MIN(bytes.length, skip), TWIN_SIZE);

		if (length)
			memcpy(twin->bytes, bytes.at + skip, length);
		memset(twin->bytes + length, 0, TWIN_SIZE - length);
	}
	keep_within_bounds(client, node);
}

void twins_write(struct client *client, struct node *node, uint64_t offset, struct span bytes)
{
	if (!twins_of(node))
		return;
	for (size_t done = 0, part; done < bytes.length; done += part) {
		size_t first = (offset + done) % TWIN_SIZE;

		part = MIN(bytes.length - done, TWIN_SIZE - first);

		/* The kernel reads a page before it maps it, unless a write has filled it. */
		struct twin *twin = part == TWIN_SIZE ? renew(client, twins_of(node), offset + done)
		                                      : find(twins_of(node), offset + done);

		if (twin)
			memcpy(twin->bytes + first, bytes.at + done, part);
	}
	keep_within_bounds(client, node);
}

bool twins_compare(struct node *node, uint64_t offset, struct span bytes, uint8_t *mask)
{
	struct twin *twin = offset % TWIN_SIZE ? NULL : find(twins_of(node), offset);

	memset(mask, twin ? 0 : UINT8_MAX, howmany(bytes.length, 8));
	if (!twin)
		return false;
	for (size_t i = 0; i < bytes.length; i++)
		mask[i / 8] |= (uint8_t)((twin->bytes[i] != bytes.at[i]) << i % 8);
	memcpy(twin->bytes, bytes.at, bytes.length);
	return true;
}

void twins_serialize(struct archive *archive, struct client *client, struct node *node)
{
	struct open_node *open = node->cached.open;
	bool are_kept = open->twins;

	ARCHIVE(archive, are_kept);
	if (!are_kept)
		return;
	if (archive->is_loading)
		make_table(client, open);

	size_t count = archive_count(archive, open->twins->table.count);

	list_for_each(twin, &open->twins->by_age, struct twin, age_link) {
		archive_put(archive, twin->index);
		archive_bytes(archive, twin->bytes, TWIN_SIZE);
	}
	for (size_t i = 0; archive->is_loading && i < count && !archive->error; i++)
		archive_bytes(archive,
		              renew(client, open->twins, archive_get(archive) * TWIN_SIZE)->bytes,
		              TWIN_SIZE);
}
