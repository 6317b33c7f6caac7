#include "client/snapshot.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/ops/directory.h"
#include "client/ops/pins.h"
#include "client/snapshot_v2.h"
#include "client/state/held.h"
#include "client/state/offsets.h"

/* A name whose directory has yet to be loaded. */
struct orphan {
	struct orphan *next;
	struct node *node; /* NULL for a missing name */
	uint32_t parent;
	char name[];
};

static void serialize_node_state(struct archive *archive, struct client *client, struct node *node)
{
	ARCHIVE(archive, node->lookups);
	ARCHIVE(archive, node->unsynced);
	ARCHIVE(archive, node->lost_writes);
	if (archive->version == 2)
		v2_skip_node_cache(archive, node);
	ARCHIVE(archive, node->tag);
	ARCHIVE(archive, node->has_capability);
	if (S_ISDIR(node->type))
		offsets_serialize(archive, client, node);
}

static void save_node(struct archive *archive, struct client *client, struct node *node)
{
	const struct dentry *dentry = &node->dentry;
	size_t name_length = dentry->parent ? strlen(dentry->name) : 0;

	archive_put(archive, node->id);
	archive_put(archive, node->ino);
	archive_put(archive, node->type);
	archive_put(archive, dentry->parent ? (uint32_t)dentry->parent->id : 0);
	archive_put(archive, node->handle_length);
	archive_put(archive, name_length);
	archive_bytes(archive, node->handle, node->handle_length);
	archive_bytes(archive, dentry->name, name_length);
	serialize_node_state(archive, client, node);
}

/* Its first reference is its lookups', or else the loader's. */
static void load_node(struct archive *archive, struct client *client, struct orphan **orphans)
{
	uint64_t id = archive_get(archive), ino = archive_get(archive);
	uint16_t type = (uint16_t)archive_get(archive);
	uint32_t parent_index = (uint32_t)archive_get(archive);
	size_t handle_length = archive_get(archive), name_length = archive_get(archive);
	char handle[HANDLE_MAX], name[FILE_NAME_MAX];

	if (!archive_expect(archive,
	                    handle_length <= sizeof(handle) && name_length <= sizeof(name)))
		return;
	archive_bytes(archive, handle, handle_length);
	archive_bytes(archive, name, name_length);

	struct node *parent = node_by_index(client, parent_index);

	/* With a million nodes, waiting for these would be a third of the pause. */
	hash_prefetch(&node_shard(client, ino)->nodes, node_ino_hash(ino));
	dentry_prefetch(client, parent, span_of(name, name_length));

	struct node *node = node_new(ino, type, span_of(handle, handle_length), name_length);

	node->id = id;
	serialize_node_state(archive, client, node);
	/* Version 2 had a node with no handle for each alias. */
	if (!handle_length) {
		free(node);
		node = NULL;
	} else {
		archive_expect(archive, ids_restore(&client->node_ids, &node->id));
		node_add(client, node);
	}
	if (parent && node) {
		dentry_attach(client, &node->dentry, parent, span_of(name, name_length));
	} else if (parent_index) {
		struct orphan *orphan = xcalloc(1, sizeof(*orphan) + name_length + 1);

		*orphan = (struct orphan){*orphans, node, parent_index};
		memcpy(orphan->name, name, name_length);
		*orphans = orphan;
	}
}

static void load_nodes(struct archive *archive, struct client *client, size_t count)
{
	struct orphan *orphans = NULL;

	for (size_t i = 0; i < NODE_SHARDS; i++)
		hash_reserve(&client->shards[i].nodes, count / NODE_SHARDS + 1);
	hash_reserve(&client->dentries, count);
	for (size_t i = 0; i < count && !archive->error; i++)
		load_node(archive, client, &orphans);
	for (struct orphan *orphan; (orphan = orphans); free(orphan)) {
		struct node *parent = node_by_index(client, orphan->parent);

		if (archive_expect(archive, parent) && orphan->node)
			dentry_attach(client, &orphan->node->dentry, parent,
			              span_of_text(orphan->name));
		else if (parent)
			names_adopt_alias(client, parent, span_of_text(orphan->name), NULL);
		orphans = orphan->next;
	}
	ids_restored(&client->node_ids);
}

static void serialize_nodes(struct archive *archive, struct client *client)
{
	ids_serialize(archive, &client->node_ids);

	size_t count = archive_count(archive, client->node_count);

	if (archive->is_loading)
		load_nodes(archive, client, count);
	for (uint32_t index = 1; !archive->is_loading && index <= client->node_ids.count; index++)
		if (node_by_index(client, index))
			save_node(archive, client, node_by_index(client, index));
	node_serialize_reference(archive, client, &client->root);
}

static void serialize_file(struct archive *archive, struct client *client, struct file *file)
{
	struct node *node = file->node;

	ARCHIVE(archive, file->id);
	ARCHIVE(archive, file->fh);
	ARCHIVE(archive, file->access);
	ARCHIVE(archive, file->direct);
	ARCHIVE(archive, file->is_buffered);
	if (archive->version == 2)
		archive_get(archive); /* whether it was direct by our choice */
	ARCHIVE(archive, file->epoch);
	ARCHIVE(archive, file->was_sent);
	ARCHIVE(archive, file->ticket_length);
	if (archive_expect(archive, file->ticket_length <= sizeof(file->ticket)))
		archive_bytes(archive, file->ticket, file->ticket_length);
	caller_serialize(archive, &file->opener);
	ARCHIVE(archive, file->dead);
	ARCHIVE(archive, file->closed);
	ARCHIVE(archive, file->is_released);
	ARCHIVE(archive, file->near_full);
	ARCHIVE(archive, file->error);
	if (!node_serialize_reference(archive, client, &node) || !archive->is_loading ||
	    !archive_expect(archive, ids_restore(&client->file_ids, &file->fh)))
		return;
	file->references = !file->is_released; /* The rings add theirs. */
	file_attach(client, file, node);
	pages_opened(client, node);
	node_put(client, node);
}

static void serialize_files(struct archive *archive, struct client *client)
{
	ids_serialize(archive, &client->file_ids);

	size_t count = archive_count(archive, client->file_count);

	if (archive->is_loading) {
		for (size_t i = 0; i < count && !archive->error; i++)
			serialize_file(archive, client, file_new(client, &(struct caller){0}, 0));
		ids_restored(&client->file_ids);
	} else {
		list_for_each(file, &client->files, struct file, link)
			serialize_file(archive, client, file);
	}
	ARCHIVE(archive, client->last_file_id);
}

static void serialize_held(struct archive *archive, struct client *client, struct held *held)
{
	file_serialize_pointer(archive, client, &held->file);
	ARCHIVE(archive, held->lock.owner);
	ARCHIVE(archive, held->lock.start);
	ARCHIVE(archive, held->lock.end);
	ARCHIVE(archive, held->lock.pid);
	ARCHIVE(archive, held->lock.type);
	ARCHIVE(archive, held->is_flock);
	ARCHIVE(archive, held->is_doubtful);
}

static void serialize_locks(struct archive *archive, struct client *client, struct list *locks)
{
	size_t count = archive_count(archive, list_length(locks));

	list_for_each(held, locks, struct held, link)
		serialize_held(archive, client, held);
	for (size_t i = 0; archive->is_loading && i < count; i++) {
		struct held *held = xcalloc(1, sizeof(*held));

		serialize_held(archive, client, held);
		list_append(locks, &held->link);
	}
}

static void serialize_all_locks(struct archive *archive, struct client *client)
{
	list_for_each(file, &client->files, struct file, link)
		if (file_is_first_of_node(file))
			serialize_locks(archive, client, &file->node->activity->held);
}

static void load_v2_cache(struct archive *archive, struct client *client)
{
	v2_load_cache(archive, client);
	for (struct node *node; (node = v2_next_open_node(archive, client));)
		if (node->activity && !list_is_empty(&node->activity->files))
			serialize_locks(archive, client, &node->activity->held);
}

void snapshot_loaded(struct client *client)
{
	uint64_t now_ns = monotonic_ns();

	for (uint32_t index = 1; index <= client->node_ids.count; index++) {
		struct node *node = node_by_index(client, index);

		if (node)
			cache_adopt_node(client, node, now_ns);
		if (node && !node->lookups)
			node_put_locked(client, node);
	}
}

void snapshot_serialize(struct archive *archive, struct client *client)
{
	serialize_nodes(archive, client);
	serialize_files(archive, client);
	directories_serialize(archive, client);
	if (archive->version == 2) {
		load_v2_cache(archive, client);
	} else {
		cache_serialize(archive, client);
		serialize_all_locks(archive, client);
	}
	pins_serialize(archive, client);
	forgotten_serialize(archive, &client->forgotten);
}
