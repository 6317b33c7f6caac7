#include "client/state/node.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/state/offsets.h"

/* The C library keeps freed memory unless it is asked not to. */
#define TRIM_AFTER_FREEING 16384
#define TAG_MARK BIT(63 - NUMBER_INO_BITS) /* the top bit of a number, which no id has */

static uint64_t name_hash(const struct node *parent, struct span name)
{
	return hash_bytes((uintptr_t)parent, name.at, name.length);
}

static char *name_room(struct node *node)
{
	return node->handle + node->handle_length;
}

static void free_name(struct node *node)
{
	if (node->name != name_room(node))
		free(node->name);
	node->name = NULL;
}

/* Returns the parent, whose reference is now the caller's. */
static struct node *detach(struct client *client, struct node *node)
{
	struct node *parent = node->parent;

	if (parent)
		hash_remove(&client->nodes_by_name, &node->by_name);
	free_name(node);
	node->parent = NULL;
	return parent;
}

void node_put(struct client *client, struct node *node)
{
	while (node && atomic_fetch_sub(&node->references, 1) == 1) {
		struct node *parent = detach(client, node);

		REQUIRE(!node->activity);
		if (S_ISDIR(node->type))
			offsets_drop(client, node);
		hash_remove(&client->nodes_by_ino, &node->by_ino);
		ids_remove(&client->node_ids, node->id);
		free(node_private(node, client->node_private_size));
		client->nodes_freed++;
		node = parent;
	}
}

struct node *node_new(struct client *client, uint64_t ino, uint16_t type, struct span handle,
                      size_t name_length)
{
	char *memory = xcalloc(1, client->node_private_size + offsetof(struct node, handle) +
	                                  handle.length + name_length + 1);
	struct node *node = (void *)(memory + client->node_private_size);

	node->ino = ino;
	node->type = type;
	node->references = 1;
	node->handle_length = (uint8_t)handle.length;
	node->name_room = (uint8_t)name_length;
	memcpy(node->handle, handle.at, handle.length);
	return node;
}

void node_prefetch_place(struct client *client, const struct node *parent, struct span name)
{
	hash_prefetch(&client->nodes_by_name, name_hash(parent, name));
}

static uint64_t handle_hash(const struct node *node)
{
	return hash_bytes_stable(0, node->handle, node->handle_length);
}

uint32_t node_generation(const struct node *node)
{
	return node->tag ? (uint32_t)(handle_hash(node) >> 32) : id_generation(node->id);
}

static struct node *find(struct client *client, uint64_t number)
{
	if (!(number >> NUMBER_INO_BITS & TAG_MARK))
		return ids_find(&client->node_ids, number, offsetof(struct node, id));
	hash_for_each(node, &client->nodes_by_ino, node_ino_hash(number), struct node, by_ino)
		if (node_number(node) == number)
			return node;
	return NULL;
}

struct node *node_look_up(struct client *client, const struct entry *entry, struct span name)
{
	uint64_t ino = entry->attributes.ino;
	uint16_t type = entry->attributes.mode & S_IFMT;

	node_for_each(node, client, ino) {
		if (node->type == type && span_equal(node_handle(node), entry->handle)) {
			return node->lookups++ ? node : node_get(node);
		}
	}

	struct node *node = node_new(client, ino, type, entry->handle, name.length);

	node->lookups = 1;
	ids_add(&client->node_ids, &node->id);
	node->tag = (uint32_t)(TAG_MARK | handle_hash(node) % TAG_MARK);
	if (node->id == 1 || !node->handle_length || find(client, node_number(node)))
		node->tag = 0;
	hash_insert(&client->nodes_by_ino, &node->by_ino, node_ino_hash(ino));
	return node;
}

struct node *node_at(struct client *client, const struct node *parent, struct span name)
{
	hash_for_each(node, &client->nodes_by_name, name_hash(parent, name), struct node, by_name)
		if (node->parent == parent && span_equal(span_of_text(node->name), name))
			return node;
	return NULL;
}

void node_unplace(struct client *client, struct node *node)
{
	if (node)
		node_put(client, detach(client, node));
}

void node_set_place(struct client *client, struct node *node, struct node *parent, struct span name)
{
	node->parent = parent;
	node->name = name.length <= node->name_room ? name_room(node) : xmalloc(name.length + 1);
	memcpy(node->name, name.at, name.length);
	node->name[name.length] = '\0';
	hash_insert(&client->nodes_by_name, &node->by_name, name_hash(parent, name));
}

bool node_place(struct client *client, struct node *node, struct node *parent, struct span name)
{
	struct node *there = node_at(client, parent, name);

	if (there == node)
		return true;
	if (node == client->root)
		return false;
	for (struct node *above = parent; above && S_ISDIR(node->type); above = above->parent)
		if (above == node)
			return false;

	node_get(parent);
	node_unplace(client, there);
	node_put(client, detach(client, node));
	node_set_place(client, node, parent, name);
	return true;
}

struct activity *activity_get(struct node *node)
{
	if (!node->activity) {
		node->activity = xcalloc(1, sizeof(*node->activity));
		list_init(&node->activity->order);
		list_init(&node->activity->files);
		list_init(&node->activity->held);
		list_init(&node->activity->lock_waiters);
	}
	node->activity->users++;
	return node->activity;
}

void activity_put(struct node *node)
{
	if (--node->activity->users)
		return;
	REQUIRE(list_is_empty(&node->activity->held));
	free(node->activity);
	node->activity = NULL;
}

bool node_carry_reference(struct archive *archive, struct client *client, struct node **node)
{
	if (!archive->is_loading) {
		archive_put(archive, (*node)->id);
		return true;
	}
	*node = ids_find(&client->node_ids, archive_get(archive), offsetof(struct node, id));
	if (*node)
		node_get(*node);
	return archive_expect(archive, *node);
}

static void free_node(struct hash_link *link, void *client)
{
	struct node *node = container_of(link, struct node, by_ino);

	free_name(node);
	free(node_private(node, ((struct client *)client)->node_private_size));
}

void nodes_free(struct client *client)
{
	offsets_free(client);
	forgotten_fini(&client->forgotten);
	hash_visit(&client->nodes_by_ino, free_node, client);
	hash_fini(&client->nodes_by_ino);
	hash_fini(&client->nodes_by_name);
	ids_fini(&client->node_ids);
}

struct node *client_root_node(struct client *client)
{
	return client->root;
}

struct node *client_get_node(struct client *client, uint64_t id)
{
	client_lock(client);

	struct node *node = find(client, id);

	if (node)
		node_get(node);
	client_unlock(client);
	return node;
}

void client_put_node(struct client *client, struct node *node)
{
	if (!node)
		return;
	/* Only the last reference needs the lock. */
	for (unsigned count = node->references; count > 1;)
		if (atomic_compare_exchange_weak(&node->references, &count, count - 1))
			return;
	client_lock(client);
	node_put(client, node);
	client_unlock(client);
}

static void node_was_forgotten(struct client *client, struct node *node)
{
	if (node->tag && !node->is_removed)
		forgotten_add(&client->forgotten, node_number(node), node_handle(node));
	if (node->is_held) {
		client->holds_have_ended = true;
		loop_post(client->lanes[0].loop, &client->upkeep);
	}
	node_put(client, node);
}

void client_forget(struct client *client, uint64_t id, uint64_t lookups)
{
	client_lock(client);

	struct node *node = find(client, id);

	if (node && node->lookups) {
		node->lookups -= MIN(lookups, node->lookups);
		if (!node->lookups)
			node_was_forgotten(client, node);
	}

	bool trim = client->nodes_freed >= MAX(TRIM_AFTER_FREEING, client->nodes_by_ino.count / 4);

	if (trim)
		client->nodes_freed = 0;
	client_unlock(client);
	if (trim)
		malloc_trim(0);
}
