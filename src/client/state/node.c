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

/* A node's own dentry keeps its name after the handle, if it fits. */
static char *room_for_name(struct dentry *dentry, size_t length)
{
	struct node *node = dentry->node;

	return node && dentry == &node->dentry && length <= node->name_room
	               ? node->handle + node->handle_length
	               : NULL;
}

static void free_name(struct dentry *dentry)
{
	if (dentry->name != room_for_name(dentry, 0))
		free(dentry->name);
	dentry->name = NULL;
}

/* Returns the parent, whose reference is now the caller's. */
static struct node *unlink_dentry(struct client *client, struct dentry *dentry)
{
	struct node *parent = dentry->parent;

	if (parent)
		hash_remove(&client->dentries, &dentry->link);
	free_name(dentry);
	dentry->parent = NULL;
	dentry->granted_until_ns = 0;
	return parent;
}

struct dentry *dentry_find(struct client *client, const struct node *parent, struct span name)
{
	hash_for_each(dentry, &client->dentries, name_hash(parent, name), struct dentry, link)
		if (dentry->parent == parent && span_equal(span_of_text(dentry->name), name))
			return dentry;
	return NULL;
}

void dentry_prefetch(struct client *client, const struct node *parent, struct span name)
{
	hash_prefetch(&client->dentries, name_hash(parent, name));
}

void dentry_attach(struct client *client, struct dentry *dentry, struct node *parent,
                   struct span name)
{
	char *room = room_for_name(dentry, name.length);

	dentry->parent = node_get(parent);
	dentry->name = room ? room : xmalloc(name.length + 1);
	*(char *)mempcpy(dentry->name, name.at, name.length) = '\0';
	hash_insert(&client->dentries, &dentry->link, name_hash(parent, name));
}

void dentry_detach(struct client *client, struct dentry *dentry)
{
	node_put_locked(client, unlink_dentry(client, dentry));
}

bool node_fits_in(const struct client *client, const struct node *node, const struct node *parent)
{
	for (; parent && S_ISDIR(node->type); parent = parent->dentry.parent)
		if (parent == node)
			return false;
	return node != client->root;
}

/* Only the last reference needs the locks of the tables that the node can be found in. */
static bool put_unless_last(struct node *node)
{
	for (unsigned count = node->references; count > 1;)
		if (atomic_compare_exchange_weak(&node->references, &count, count - 1))
			return true;
	return false;
}

void node_put_locked(struct client *client, struct node *node)
{
	while (node && !put_unless_last(node)) {
		struct node_shard *shard = node_shard(client, node->ino);

		pthread_mutex_lock(&shard->lock);

		bool is_last = atomic_fetch_sub(&node->references, 1) == 1;

		if (is_last)
			hash_remove(&shard->nodes, &node->link);
		pthread_mutex_unlock(&shard->lock);
		if (!is_last)
			return;

		struct node *parent = unlink_dentry(client, &node->dentry);

		REQUIRE(!node->activity);
		if (S_ISDIR(node->type))
			offsets_drop(client, node);
		ids_remove(&client->node_ids, node->id);
		free(node);
		client->node_count--;
		client->nodes_freed++;
		node = parent;
	}
}

void node_put(struct client *client, struct node *node)
{
	if (!node || put_unless_last(node))
		return;
	names_lock(client);
	node_put_locked(client, node);
	names_unlock(client);
}

struct node *node_new(uint64_t ino, uint16_t type, struct span handle, size_t name_length)
{
	struct node *node =
		xcalloc(1, offsetof(struct node, handle) + handle.length + name_length + 1);

	node->ino = ino;
	node->type = type;
	node->references = 1;
	node->dentry.node = node;
	node->handle_length = (uint8_t)handle.length;
	node->name_room = (uint8_t)name_length;
	memcpy(node->handle, handle.at, handle.length);
	return node;
}

void node_add(struct client *client, struct node *node)
{
	hash_insert(&node_shard(client, node->ino)->nodes, &node->link, node_ino_hash(node->ino));
	client->node_count++;
}

static uint64_t handle_hash(const struct node *node)
{
	return hash_bytes_stable(0, node->handle, node->handle_length);
}

uint32_t node_generation(const struct node *node)
{
	return node->tag ? (uint32_t)(handle_hash(node) >> 32) : id_generation(node->id);
}

static struct node *find_in_shard(struct node_shard *shard, uint64_t number)
{
	hash_for_each(node, &shard->nodes, node_ino_hash(number), struct node, link)
		if (node_number(node) == number)
			return node;
	return NULL;
}

struct node *node_look_up(struct client *client, const struct entry *entry, size_t name_length)
{
	uint64_t ino = entry->attributes.ino;
	uint16_t type = entry->attributes.mode & S_IFMT;
	struct node_shard *shard = node_shard(client, ino);

	pthread_mutex_lock(&shard->lock);
	node_for_each(node, client, ino) {
		if (node->type == type && span_equal(node_handle(node), entry->handle))
			return node->lookups++ ? node : node_get(node);
	}

	struct node *node = node_new(ino, type, entry->handle, name_length);

	node->lookups = 1;
	ids_add(&client->node_ids, &node->id);
	node->tag = (uint32_t)(TAG_MARK | handle_hash(node) % TAG_MARK);
	if (node->id == 1 || find_in_shard(shard, node_number(node)))
		node->tag = 0;
	node_add(client, node);
	return node;
}

struct node *node_by_index(struct client *client, uint32_t index)
{
	return index && index <= client->node_ids.count
	               ? ids_at(&client->node_ids, index, offsetof(struct node, id))
	               : NULL;
}

struct node *node_find(struct client *client, uint64_t number)
{
	struct node_shard *shard = node_shard(client, number);
	bool is_tagged = number >> NUMBER_INO_BITS & TAG_MARK;
	pthread_mutex_t *lock = is_tagged ? &shard->lock : &client->names_lock;

	if (number == 1)
		return node_get(client->root);
	pthread_mutex_lock(lock);

	struct node *node =
		is_tagged ? find_in_shard(shard, number)
			  : ids_find(&client->node_ids, number, offsetof(struct node, id));

	if (node)
		node_get(node);
	pthread_mutex_unlock(lock);
	return node;
}

struct node *node_find_next(struct client *client, uint64_t ino, struct node *last)
{
	struct node *next = NULL;

	pthread_mutex_lock(&node_shard(client, ino)->lock);
	node_for_each(node, client, ino) {
		if ((!last || node->id > last->id) && (!next || node->id < next->id))
			next = node;
	}
	if (next)
		node_get(next);
	pthread_mutex_unlock(&node_shard(client, ino)->lock);
	node_put(client, last);
	return next;
}

struct node *node_at(struct client *client, const struct node *parent, struct span name)
{
	names_lock(client);

	struct dentry *dentry = dentry_find(client, parent, name);
	struct node *node = dentry && dentry->node ? node_get(dentry->node) : NULL;

	names_unlock(client);
	return node;
}

void node_forget(struct client *client, uint64_t number, uint64_t lookups)
{
	struct node *node = node_find(client, number);

	if (!node)
		return;
	node_lock(client, node);

	bool is_forgotten = node->lookups && node->lookups <= lookups;
	bool keeps_handle = is_forgotten && node->tag && !node->is_removed;

	node->lookups -= MIN(lookups, node->lookups);
	if (is_forgotten && node->is_pinned) {
		client->pins_have_ended = true;
		loop_post(client->lanes[0].loop, &client->upkeep);
	}
	node_unlock(client, node);

	names_lock(client);
	if (keeps_handle)
		forgotten_add(&client->forgotten, node_number(node), node_handle(node));
	if (is_forgotten)
		node->references--;
	node_put_locked(client, node);

	bool trims = client->nodes_freed >= MAX(TRIM_AFTER_FREEING, client->node_count / 4);

	if (trims)
		client->nodes_freed = 0;
	names_unlock(client);
	if (trims)
		malloc_trim(0);
}

struct activity *activity_get(struct node *node)
{
	if (!node->activity) {
		node->activity = xcalloc(1, sizeof(*node->activity));
		list_init(&node->activity->order);
		list_init(&node->activity->files);
		list_init(&node->activity->held);
		list_init(&node->activity->lock_askers);
		list_init(&node->activity->lock_queue);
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

bool node_serialize_reference(struct archive *archive, struct client *client, struct node **node)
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

void nodes_init(struct client *client)
{
	pthread_mutex_init(&client->names_lock, NULL);
	for (size_t i = 0; i < NODE_SHARDS; i++)
		pthread_mutex_init(&client->shards[i].lock, NULL);
}

static void free_node(struct hash_link *link, void *unused)
{
	struct node *node = container_of(link, struct node, link);

	free_name(&node->dentry);
	free(node);
}

void nodes_free(struct client *client)
{
	offsets_free(client);
	forgotten_fini(&client->forgotten);
	for (size_t i = 0; i < NODE_SHARDS; i++) {
		hash_visit(&client->shards[i].nodes, free_node, NULL);
		hash_fini(&client->shards[i].nodes);
	}
	hash_fini(&client->dentries);
	ids_fini(&client->node_ids);
}
