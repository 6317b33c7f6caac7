/* The objects that the client knows, by identity and by name. */
#pragma once

#include "client/state/cached.h"
#include "client/state/state.h"

/* A name in a directory. Guarded by the names' lock.
 *
 * Each node has one, for where it was last seen. That is the name to expire, to check at open, and
 * to walk to after the server has lost the node. cache=loose adds others: see cache/names.c. */
struct dentry {
	struct hash_link link;
	struct node *parent; /* referenced; NULL while it names nothing */
	char *name;
	struct node *node;         /* NULL for a missing name */
	uint64_t granted_until_ns; /* the kernel may trust it until then */
};

/* What a node needs only while it is open or being written. Guarded by the node's lock. */
struct activity {
	unsigned users;
	struct list order; /* turns: see call/order.h */
	unsigned blocked_count, write_count, lock_call_count;
	uint64_t writes_done;
	uint64_t answered_end; /* of the writes that the server has yet to see */
	/* Writes that other mounts had yet to hear of, and how many of those a barrier followed. */
	uint64_t recalls, recalls_awaited;
	struct list files;
	unsigned mappable_count, direct_writer_count; /* of those files */
	struct list held;                             /* locks: see held.h */
	struct list lock_askers, lock_queue;          /* see ops/lock.c */
	uint64_t lock_wakes;
};

struct node {
	struct hash_link link;
	atomic_uint references;

	/* Guarded by the node's lock. */
	bool unsynced : 1;       /* it has writes that a reboot of the server would lose */
	bool lost_writes : 1;    /* one did, and nobody has been told */
	bool is_removed : 1;     /* by us, and it has no other name */
	bool is_pinned : 1;      /* see ops/pins.h */
	bool has_capability : 1; /* as far as we have seen */
	uint64_t lookups;        /* the kernel's, which together have one reference */
	struct activity *activity;
	struct cached cached;

	/* Guarded by the names' lock. */
	struct dentry dentry;
	struct loss loss;
	bool may_have_moved : 1;  /* a directory that another has removed or renamed */
	bool has_links_below : 1; /* it is a symbolic link, or a path to one leads through it */
	bool has_aliases : 1;     /* the kernel has had other names of it cached */
	bool is_in_use : 1;       /* a directory that a program has come to during a sweep */

	/* These never change. */
	uint16_t type; /* S_IF* */
	uint32_t tag;  /* see node_number() */
	uint64_t id;   /* the root's is 1 */
	uint64_t ino;
	uint8_t handle_length;
	uint8_t name_room; /* after the handle, for a name of this length */
	char handle[];
};

#define NUMBER_INO_BITS 40
#define NUMBER_INO_MASK ((UINT64_C(1) << NUMBER_INO_BITS) - 1)

static inline struct span node_handle(const struct node *node)
{
	return span_of(node->handle, node->handle_length);
}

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

static inline struct node_shard *node_shard(struct client *client, uint64_t ino)
{
	return &client->shards[node_ino_hash(ino) % NODE_SHARDS];
}

static inline void node_lock(struct client *client, const struct node *node)
{
	pthread_mutex_lock(&node_shard(client, node->ino)->lock);
}

static inline void node_unlock(struct client *client, const struct node *node)
{
	pthread_mutex_unlock(&node_shard(client, node->ino)->lock);
}

/* With the lock of any one of them held, visits each node with this inode number. There are several
 * if the server has reused the number, or has the object under two of its own mounts. */
#define node_for_each(item, client, number)                                            \
	hash_for_each(item, &node_shard(client, number)->nodes, node_ino_hash(number), \
	              struct node, link)                                               \
		if (item->ino == (number))

/* For one who has a reference or a lookup already, or the lock of where it found the node. */
static inline struct node *node_get(struct node *node)
{
	atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
	return node;
}

/* With the node's lock held. */
struct activity *activity_get(struct node *node);
void activity_put(struct node *node);

/* With the names' lock held, and no node's. */

/* With one reference, and in no table yet. */
struct node *node_new(uint64_t ino, uint16_t type, struct span handle, size_t name_length);
/* For a new node that has its id and tag. */
void node_add(struct client *client, struct node *node);
/* Finds or makes the node, counts a lookup, and returns with the node's lock held. */
struct node *node_look_up(struct client *client, const struct entry *entry, size_t name_length);
/* By its index in client->node_ids, from 1. NULL if there is none. */
struct node *node_by_index(struct client *client, uint32_t index);
/* Takes NULL. */
void node_put_locked(struct client *client, struct node *node);

struct dentry *dentry_find(struct client *client, const struct node *parent, struct span name);
void dentry_prefetch(struct client *client, const struct node *parent, struct span name);
/* For one that names nothing, and a name that has none. */
void dentry_attach(struct client *client, struct dentry *dentry, struct node *parent,
                   struct span name);
void dentry_detach(struct client *client, struct dentry *dentry);
/* Whether a directory could get a name there without ending up inside itself. */
bool node_fits_in(const struct client *client, const struct node *node, const struct node *parent);

/* With no lock held but perhaps the client's. */

/* Takes NULL. */
void node_put(struct client *client, struct node *node);
/* A reference, or NULL if no node has this id or number. */
struct node *node_find(struct client *client, uint64_t number);
/* Puts `last`, and returns a reference to the next node with this inode number, or NULL. */
struct node *node_find_next(struct client *client, uint64_t ino, struct node *last);
/* Ignores an id or number that no node has. */
void node_forget(struct client *client, uint64_t number, uint64_t lookups);
/* A reference to what the name was last seen to lead to, or NULL. */
struct node *node_at(struct client *client, const struct node *parent, struct span name);

void nodes_init(struct client *client);
void nodes_free(struct client *client);
/* Loading takes a reference. Returns whether all is well. */
bool node_serialize_reference(struct archive *archive, struct client *client, struct node **node);
