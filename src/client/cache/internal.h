/* The cache's own state. */
#pragma once

#include "client/cache/cache.h"

#define CACHE_STAMPS 16384
#define NO_NAME ((struct span){0})

struct cache {
	_Atomic uint64_t clock;
	uint64_t stamps[CACHE_STAMPS];
	uint64_t all_changed;

	void (*wake)(void *owner);
	void *owner;
	bool names_expire, item_is_out;
	struct node *first_invalid, *last_invalid;
	struct list delays; /* that have postponed something */

	/* The numbers of the last notice that has arrived, that the user has acted on, and that was
	 * acted on long enough ago for no path walk to predate it. */
	uint64_t heard, applied, settling, settled;
	uint64_t applied_ns, settling_ns;

	uint64_t grants[LIMIT_COUNT];
	uint64_t limited_ns[LIMIT_COUNT];
};

struct cached {
	struct node *next_invalid;
	struct after_lock *after_lock; /* from a lock until the file's last close */
	uint8_t invalid;               /* enum invalidation_part */
	bool attributes_on_offer, name_expiring, changed_by_us;
	/* A reply changed shown_size, and the user ignores one that crossed an invalidation. */
	bool size_in_doubt;
	struct attributes attributes;
	uint64_t attributes_until_ns, listing_until_ns;
	uint64_t name_until_ns; /* while the node has a place */
	uint64_t shown_size;    /* what the user believes */
	uint64_t written_stamp; /* when a write of ours last ended */
	uint64_t pages_version;
};

static inline struct cached *cached(const struct node *node)
{
	return node_private(node, sizeof(struct cached));
}

static inline uint64_t name_until_ns(const struct node *node)
{
	return node->parent ? cached(node)->name_until_ns : 0;
}

/* grants.c */
uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name);
void cache_store_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes, struct asked asked);
/* The user is about to be given this size. */
void cache_show_size(struct node *node, uint64_t size);

/* after_lock.c */
/* The user is about to cache pages of an open file. */
void after_lock_note_pages(struct node *node);
/* Attributes have come. Returns whether they may have a grant. */
bool after_lock_note_attributes(struct node *node);
/* Returns those of the parts that the user must drop now. */
unsigned after_lock_filter(struct client *client, struct node *node, unsigned parts);
/* Reports again what was postponed by delays that are over. */
void after_lock_end_due(struct client *client);
