#include "client/snapshot.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/ops/directory.h"
#include "client/ops/holds.h"
#include "client/state/held.h"
#include "client/state/offsets.h"

static struct node *node_by_index(struct client *client, uint32_t index)
{
	return index <= client->node_ids.count
	               ? ids_at(&client->node_ids, index, offsetof(struct node, id))
	               : NULL;
}

static void carry_node_state(struct archive *archive, struct client *client, struct node *node)
{
	ARCHIVE(archive, node->lookups);
	ARCHIVE(archive, node->unsynced);
	ARCHIVE(archive, node->lost_writes);
	cache_carry_node(archive, client, node);
	if (archive->version < 2)
		return;
	ARCHIVE(archive, node->tag);
	ARCHIVE(archive, node->has_capability);
	if (S_ISDIR(node->type))
		offsets_carry(archive, client, node);
}

static void save_node(struct archive *archive, struct client *client, struct node *node)
{
	size_t name_length = node->parent ? strlen(node->name) : 0;

	archive_put(archive, node->id);
	archive_put(archive, node->ino);
	archive_put(archive, node->type);
	archive_put(archive, node->parent ? (uint32_t)node->parent->id : 0);
	archive_put(archive, node->handle_length);
	archive_put(archive, name_length);
	archive_bytes(archive, node->handle, node->handle_length);
	archive_bytes(archive, node->name, name_length);
	carry_node_state(archive, client, node);
}

/* A node whose parent has yet to be loaded. */
struct orphan {
	struct orphan *next;
	struct node *node;
	uint32_t parent;
	char name[];
};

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

	struct node *parent = parent_index ? node_by_index(client, parent_index) : NULL;

	/* With a million nodes, waiting for these would be a third of the pause. */
	hash_prefetch(&client->nodes_by_ino, node_ino_hash(ino));
	node_prefetch_place(client, parent, span_of(name, name_length));

	struct node *node =
		node_new(client, ino, type, span_of(handle, handle_length), name_length);

	node->id = id;
	archive_expect(archive, ids_restore(&client->node_ids, &node->id));
	carry_node_state(archive, client, node);
	hash_insert(&client->nodes_by_ino, &node->by_ino, node_ino_hash(ino));
	if (!node->lookups) {
		client->unheld = xrealloc(client->unheld, ROUND_UP(client->unheld_count + 1, 1024) *
		                                                  sizeof(struct node *));
		client->unheld[client->unheld_count++] = node;
	}
	if (parent) {
		node_set_place(client, node, node_get(parent), span_of(name, name_length));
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

	hash_reserve(&client->nodes_by_ino, count);
	hash_reserve(&client->nodes_by_name, count);
	for (size_t i = 0; i < count && !archive->error; i++)
		load_node(archive, client, &orphans);
	for (struct orphan *orphan; (orphan = orphans); free(orphan)) {
		struct node *parent = node_by_index(client, orphan->parent);

		if (archive_expect(archive, parent))
			node_set_place(client, orphan->node, node_get(parent),
			               span_of_text(orphan->name));
		orphans = orphan->next;
	}
	ids_restored(&client->node_ids);
}

static void carry_nodes(struct archive *archive, struct client *client)
{
	ids_carry(archive, &client->node_ids);

	size_t count = archive_count(archive, client->nodes_by_ino.count);

	if (archive->is_loading)
		load_nodes(archive, client, count);
	for (uint32_t index = 1; !archive->is_loading && index <= client->node_ids.count; index++)
		if (node_by_index(client, index))
			save_node(archive, client, node_by_index(client, index));
	node_carry_reference(archive, client, &client->root);
}

static void carry_file(struct archive *archive, struct client *client, struct file *file)
{
	struct node *node = file->node;

	ARCHIVE(archive, file->id);
	ARCHIVE(archive, file->fh);
	ARCHIVE(archive, file->access);
	ARCHIVE(archive, file->direct);
	ARCHIVE(archive, file->is_buffered);
	ARCHIVE(archive, file->bypasses);
	ARCHIVE(archive, file->epoch);
	ARCHIVE(archive, file->was_sent);
	ARCHIVE(archive, file->ticket_length);
	if (archive_expect(archive, file->ticket_length <= sizeof(file->ticket)))
		archive_bytes(archive, file->ticket, file->ticket_length);
	caller_carry(archive, &file->opener);
	ARCHIVE(archive, file->dead);
	ARCHIVE(archive, file->closed);
	ARCHIVE(archive, file->is_released);
	ARCHIVE(archive, file->near_full);
	ARCHIVE(archive, file->error);
	if (!node_carry_reference(archive, client, &node) || !archive->is_loading ||
	    !archive_expect(archive, ids_restore(&client->file_ids, &file->fh)))
		return;
	file->references = !file->is_released; /* The rings add theirs. */
	file_attach(client, file, node);
	cache_opened(&client->lanes[0], node);
	node_put(client, node);
}

static void carry_files(struct archive *archive, struct client *client)
{
	ids_carry(archive, &client->file_ids);

	size_t count = archive_count(archive, client->file_count);

	if (archive->is_loading) {
		for (size_t i = 0; i < count && !archive->error; i++)
			carry_file(archive, client, file_new(client, &(struct caller){0}, 0));
		ids_restored(&client->file_ids);
	} else {
		list_for_each(file, &client->files, struct file, link)
			carry_file(archive, client, file);
	}
	ARCHIVE(archive, client->last_file_id);
}

static void carry_held(struct archive *archive, struct client *client, struct held *held)
{
	file_carry_pointer(archive, client, &held->file);
	ARCHIVE(archive, held->lock.owner);
	ARCHIVE(archive, held->lock.start);
	ARCHIVE(archive, held->lock.end);
	ARCHIVE(archive, held->lock.pid);
	ARCHIVE(archive, held->lock.type);
	ARCHIVE(archive, held->is_flock);
	ARCHIVE(archive, held->is_doubtful);
}

static void carry_locks(struct archive *archive, struct client *client, struct list *locks)
{
	size_t count = archive_count(archive, list_length(locks));

	list_for_each(held, locks, struct held, link)
		carry_held(archive, client, held);
	for (size_t i = 0; archive->is_loading && i < count; i++) {
		struct held *held = xcalloc(1, sizeof(*held));

		carry_held(archive, client, held);
		list_append(locks, &held->link);
	}
}

void snapshot_carry(struct archive *archive, struct client *client)
{
	carry_nodes(archive, client);
	carry_files(archive, client);
	directories_carry(archive, client);
	cache_carry(archive, client);
	for (struct node *node = NULL; (node = cache_carry_open_node(archive, client, node));)
		if (node->activity && !list_is_empty(&node->activity->files))
			carry_locks(archive, client, &node->activity->held);
	if (archive->version < 2)
		return;
	holds_carry(archive, client);
	forgotten_carry(archive, &client->forgotten);
}

void snapshot_loaded(struct client *client)
{
	while (client->unheld_count)
		node_put(client, client->unheld[--client->unheld_count]);
	free(client->unheld);
}
