#include "client/snapshot_v2.h"

#include "client/cache/retries.h"

static void skip_numbers(struct archive *archive, size_t count)
{
	while (count-- && !archive->error)
		archive_get(archive);
}

static void skip_bytes(struct archive *archive, size_t count)
{
	if (archive_expect(archive, count <= (size_t)(archive->end - archive->at)))
		archive->at += count;
}

void v2_skip_node_cache(struct archive *archive, const struct node *node)
{
	skip_numbers(archive, 3);                         /* flags, size and blocks */
	skip_bytes(archive, 36);                          /* three times */
	skip_numbers(archive, 20 + !node->handle_length); /* other attributes, grants and sizes */
}

void v2_load_cache(struct archive *archive, struct client *client)
{
	cache_adopt_unknown(client, archive_get(archive));
	skip_numbers(archive, 2);
	while (archive_get(archive)) /* invalidations that are due */
		skip_numbers(archive, 2);
	for (int queue = 0; queue < 3; queue++) /* and that are delayed */
		skip_numbers(archive, 4 * archive_count(archive, 0));
	for (size_t count = archive_count(archive, 0); count; count--) {
		uint32_t tid = (uint32_t)archive_get(archive);
		uint64_t until_ns;

		archive_time(archive, &until_ns);
		skip_numbers(archive, 1);
		if (archive_get(archive) && tid && until_ns > archive->saved_ns)
			retries_adopt(client, tid);
		skip_numbers(archive, 14);
	}
	skip_numbers(archive, 256); /* names that retries have missed */
}

struct node *v2_next_open_node(struct archive *archive, struct client *client)
{
	uint64_t id = archive_get(archive);
	struct node *node = ids_find(&client->node_ids, id, offsetof(struct node, id));

	if (!id || !archive_expect(archive, node))
		return NULL;
	skip_numbers(archive, 13);
	for (size_t patches = archive_count(archive, 0); patches; patches--) {
		uint64_t start = archive_get(archive);

		skip_bytes(archive, archive_get(archive) - start);
	}
	return node;
}
