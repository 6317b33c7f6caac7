/* What the kernel may cache, and what it must drop: see docs/architecture.md.
 *
 * The rest of src/client reports events here and in names.h and pages.h. Unless a function says
 * otherwise, it takes the locks that it needs, and the caller holds none. */
#pragma once

#include "client/cache/kernel.h"
#include "client/state/file.h"

#define GRANT_FOR_EVER UINT32_MAX
#define NO_NAME ((struct span){0})

/* When a request left. A reply and a notice about one object can cross, so each change, ours or
 * another's, is stamped from one counter. A reply whose request left before that has no grant. */
struct asked {
	uint64_t stamp, at_ns;
};

struct cache_stats {
	uint64_t grants[LIMIT_COUNT];
	const char *fallback;
};

void cache_init(struct client *client);
void cache_fini(struct client *client);
void cache_get_stats(struct client *client, struct cache_stats *stats);

/* These two need no lock, and take none. */
struct asked cache_ask(struct client_lane *lane);
/* Whether the object, or with a name that entry of it, has changed since the request left. */
bool cache_raced(struct client *client, struct asked asked, uint64_t ino, struct span name);

/* Attributes. */

enum attributes_from {
	FROM_QUERY,
	FROM_OUR_CHANGE,
	FROM_OUR_TRUNCATION,
};

void cache_store_attributes(struct client *client, struct node *node,
                            const struct attributes *attributes, struct asked asked,
                            enum attributes_from from);
/* The newest known, with no grant. */
struct attributes cache_attributes(struct client *client, struct node *node);
/* Whether to answer from attributes that the kernel dropped while they are still granted: a read
 * may change atime, for one. Each is offered once, so a program that insists reaches the server. */
bool cache_take_offer(struct client *client, struct node *node);
/* Offers the attributes once more, the first time that the kernel wants the birth time. */
void cache_birth_asked(struct client *client, struct node *node);
/* The kernel has read something that may change the access time. */
void cache_accessed(struct client *client, struct node *node);

enum showing {
	SHOW_GUARDED,    /* the kernel ignores the reply if it crosses an invalidation */
	SHOW_PROBE,      /* the same, and the size in *attributes is what the kernel has now */
	SHOW_FORCED,     /* the kernel takes it, whatever it crosses */
	SHOW_TRUNCATION, /* the same, and the size in *attributes stands */
	SHOW_EMPTYING,   /* the same, by an open whose descriptor nobody can use yet */
};

/* Gives the attributes for a reply to this thread, which must be written in the same turn. */
void cache_show(struct client *client, struct node *node, enum showing how, uint32_t tid,
                struct attributes *attributes);

/* Waiting for the kernel. */

/* The owner sets the first three. `done` runs on that lane, and only if the function that was given
 * the wait has returned true. */
struct cache_wait {
	struct client_lane *lane;
	void (*done)(struct cache_wait *wait);
	bool has_inode_lock;   /* the caller's thread has locked the awaited inode */
	bool is_futile;        /* a probe could not reach the file, so there is no use in another */
	pthread_mutex_t *lock; /* of the list that it is in */
	struct list link;
	struct post post;
	struct timer timer;
};

/* Until the kernel has acted on all that it has been told of the node. 0 is no timeout. */
bool cache_await_drops(struct cache_wait *wait, struct node *node, uint64_t timeout_ns);
/* For a call whose thread has the inode's lock: until the drop that needs that lock has ended. The
 * caller asks again afterwards. */
bool cache_await_raise(struct cache_wait *wait, struct node *node, uint32_t tid);
/* For a reply that gave this size: until the kernel has it or a newer one. The caller asks again
 * after each wait, until the deadline. */
bool cache_await_size(struct cache_wait *wait, struct node *node, uint64_t size,
                      uint64_t deadline_ns);
/* cache_show(), or the same wait if the kernel's size of an open file may be smaller. It may give a
 * size to the program and yet keep its own, by which a mapping would fault. */
bool cache_show_or_await(struct cache_wait *wait, struct node *node, enum showing how, uint32_t tid,
                         struct attributes *attributes, uint64_t deadline_ns);
/* Until the kernel has the file's newest mode and owner. A permission check goes by what the kernel
 * has, even if it has ignored our reply. */
bool cache_await_rights(struct cache_wait *wait, struct node *node, uint64_t deadline_ns);
/* Until the kernel's size has been lowered to the newest that we know. */
bool cache_await_probe(struct cache_wait *wait, struct node *node, uint64_t timeout_ns);
/* Until a notice after this one has come. */
bool cache_await_notices(struct cache_wait *wait, uint64_t heard, uint64_t timeout_ns);

/* Changes. */

/* Before a request that may take a name from a file, and in the turn of its reply. */
void cache_removal_began(struct client *client, const struct node *directory, struct span name,
                         uint32_t tid);
void cache_removal_ends(struct client *client, const struct node *directory, uint32_t tid);
/* We changed it, and the kernel knows. */
void cache_we_changed(struct client *client, struct node *node);
/* It has changed, or may have, and the kernel must be told. */
void cache_node_changed(struct client *client, struct node *node, enum notice_kind kind);
void cache_notice(struct client *client, const struct notice *notice);
void cache_all_changed(struct client *client);
void cache_follow(struct client *client, enum follow what);
/* Ends the recall that FOLLOW_RIGHTS began. */
void cache_rights_were_followed(struct client *client);

/* Notices and recalls. */

/* Everything up to this notice has been reported. 0 starts afresh, for a server that forgot us. */
void cache_heard(struct client *client, uint64_t number);
uint64_t cache_last_heard(const struct client *client);

/* A call of ours that waits for other mounts, while the kernel has these directories locked. */
struct barrier {
	struct list link;
	const struct node *directories[2];
};

void cache_barrier_began(struct client *client, struct barrier *barrier);
void cache_barrier_ended(struct client *client, struct barrier *barrier);
/* The last notice that the kernel has acted on; client->recalls_done is posted when that moves.
 * It leaves out names in a barrier's directories, or if `is_overdue` in any while there is a
 * barrier: the other mount may be waiting for us in turn. */
uint64_t cache_last_dropped(struct client *client, bool is_overdue);

/* What is open, which the cache keeps true by having its attributes fetched. */

/* On lane 0, whenever client->upkeep is posted, and again at the time that it returns. */
uint64_t cache_find_renewals(struct client *client);
/* A reference to a node whose attributes should be fetched now, or NULL. */
struct node *cache_take_renewal(struct client *client);
/* `attributes` is NULL if the request failed. */
void cache_renewed(struct client *client, struct node *node, const struct attributes *attributes,
                   struct asked asked);

/* For an upgrade. */

bool cache_is_at_rest(struct client *client);
/* The kernel may have anything of a node that was loaded. */
void cache_adopt_node(struct client *client, struct node *node, uint64_t now);
/* The little that cannot be learned again. Nodes and open files come first. */
void cache_serialize(struct archive *archive, struct client *client);
/* In its place, for a state that leaves the kernel with things to drop. */
void cache_adopt_unknown(struct client *client, uint64_t heard);
/* After loading or a pause, once there is a kernel. */
void cache_resume(struct client *client);
