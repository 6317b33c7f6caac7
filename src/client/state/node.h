/* The objects that the client knows, by identity and by name.
 *
 * A node has at most one place: the directory and name where it was last seen. That is the only
 * name of it that may be cached, so it is the one to expire, to check at open, and to walk to after
 * the server has lost it. Unless a function says otherwise, call it with the client's lock held. */
#pragma once

#include "client/state/extent.h"
#include "client/state/state.h"

/* What a node needs only while it is open or being written. */
struct activity {
	unsigned users;
	struct list order; /* calls: see order.h */
	unsigned blocked_count, write_count, lock_call_count;
	uint64_t writes_done;
	struct list files;
	struct list held;         /* locks: see held.h */
	struct list lock_waiters; /* calls */
	uint64_t lock_wakes;
};

struct node {
	struct hash_link by_ino, by_name;
	struct node *parent;
	char *name;
	struct activity *activity;
	uint64_t lookups; /* the user's, which together hold one reference */
	atomic_uint references;

	bool unsynced : 1;    /* it has writes that a reboot of the server would lose */
	bool lost_writes : 1; /* one did, and nobody has been told */

	bool is_removed : 1;     /* by us, and it has no other name */
	bool is_held : 1;        /* see ops/holds.h */
	bool may_have_moved : 1; /* a directory that another has removed or renamed */
	bool has_capability : 1; /* as far as we have seen */

	/* These never change, and need no lock. */
	uint16_t type; /* S_IF* */
	uint64_t id;   /* the root's is 1 */
	uint64_t ino;
	uint32_t tag; /* see node_number() */
	uint8_t handle_length;
	uint8_t name_room; /* after the handle, for a name of this length */
	char handle[];
};

/* Each node is preceded by client->node_private_size bytes, which are the cache's. */
static inline void *node_private(const struct node *node, size_t size)
{
	return (char *)node - size;
}

static inline struct span node_handle(const struct node *node)
{
	return span_of(node->handle, node->handle_length);
}

#define NUMBER_INO_BITS 40
#define NUMBER_INO_MASK ((UINT64_C(1) << NUMBER_INO_BITS) - 1)

/* What the kernel calls the node. It puts both in file handles, so they are the same whenever one
 * object has a node: a hash of the handle, and the inode number. The root, and a node whose number
 * another has, go by their ids instead. */
static inline uint64_t node_number(const struct node *node)
{
	return node->tag ? (uint64_t)node->tag << NUMBER_INO_BITS | (node->ino & NUMBER_INO_MASK)
	                 : node->id;
}

uint32_t node_generation(const struct node *node);

static inline uint64_t node_ino_hash(uint64_t ino)
{
	return hash_number(ino & NUMBER_INO_MASK);
}

/* For one who has a reference or a lookup already. It needs no lock. */
static inline struct node *node_get(struct node *node)
{
	atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
	return node;
}

/* Takes NULL. */
void node_put(struct client *client, struct node *node);

/* With one reference, and in no table yet. */
struct node *node_new(struct client *client, uint64_t ino, uint16_t type, struct span handle,
                      size_t name_length);
/* Finds or makes the node, and counts a lookup. It is likely to be placed at `name`. */
struct node *node_look_up(struct client *client, const struct entry *entry, struct span name);
struct node *node_at(struct client *client, const struct node *parent, struct span name);
/* Visits each node with this number: several, if the server has reused it. */
#define node_for_each(item, client, number)                                                      \
	hash_for_each(item, &(client)->nodes_by_ino, node_ino_hash(number), struct node, by_ino) \
		if (item->ino == (number))

/* Unplaces whatever was there. Returns false if that would put a directory inside itself. */
bool node_place(struct client *client, struct node *node, struct node *parent, struct span name);
void node_prefetch_place(struct client *client, const struct node *parent, struct span name);
/* For a node with no place, and a place with no node. It takes over a reference to the parent. */
void node_set_place(struct client *client, struct node *node, struct node *parent,
                    struct span name);
/* Takes NULL. */
void node_unplace(struct client *client, struct node *node);

struct activity *activity_get(struct node *node);
void activity_put(struct node *node);

/* Loading takes a reference. Returns whether all is well. */
bool node_carry_reference(struct archive *archive, struct client *client, struct node **node);
void nodes_free(struct client *client);

/* These take the lock themselves. */
struct node *client_root_node(struct client *client);
/* A reference, or NULL if no node has this id or number. */
struct node *client_get_node(struct client *client, uint64_t id);
/* Takes NULL. */
void client_put_node(struct client *client, struct node *node);
/* Ignores an id or number that no node has. */
void client_forget(struct client *client, uint64_t id, uint64_t lookups);
