/* What opening, reading, writing and locking mean for the kernel's pages and its idea of a size.
 *
 * Two rules keep zeros that were never written from being read. The kernel's size never passes the
 * end of a short read while that page is cached. And a short read is not answered while the
 * kernel's size may lie beyond its end. */
#pragma once

#include "client/cache/cache.h"

/* Files and directories. These two need the node's lock. */
void pages_opened(struct client *client, struct node *node);
void pages_closed(struct client *client, struct node *node);
unsigned pages_open_count(struct client *client, struct node *node);

/* Directories. */

struct listing_use {
	bool may_cache;  /* the kernel may keep the listing */
	bool is_current; /* and the one that it has is still good */
};

struct listing_use pages_directory_opened(struct client *client, struct node *node);
void pages_listed(struct client *client, struct node *node, const struct attributes *attributes,
                  struct asked asked, bool from_start);
/* The kernel is about to be told that a listing has ended. Returns whether it may then use its
 * copy. */
bool pages_listing_ends(struct client *client, struct node *node);

/* Opening files. */

/* Whether the file may be opened for reading with no request, and its pages kept. If so, it has
 * been counted as open. */
bool pages_open_unasked(struct client *client, struct node *node, uint32_t uid);
/* Fills in what an OPEN says of the kernel's cache. */
void pages_describe(struct client *client, struct node *node, struct file_request *open);
/* Whether another is rewriting a small file, so that each read should go to the server whole. */
bool pages_is_changing(struct client *client, struct node *node, const struct file_reply *opened);

enum open_outcome {
	OPENED_KEEPS_PAGES = BIT(0),
	OPENED_MUST_WAIT = BIT(1), /* for cache_await_drops() */
};

/* Once the file is attached and the reply's attributes are stored. */
unsigned pages_file_opened(struct client *client, struct file *file,
                           const struct file_request *request, const struct file_reply *reply,
                           struct asked asked);
/* With the node's lock held. The kernel has finished opening it, so its pages are no older. */
void pages_file_used(struct file *file);

/* Reads. */

/* These two need the node's lock. */
void pages_read_directly(struct file *file);
void pages_read_began(struct client *client, struct file *file, uint32_t tid, struct extent extent);

enum read_verdict {
	READ_IS_GOOD,
	READ_IS_OUTDATED, /* the file has grown since: read again */
	READ_IS_EARLY,    /* the same, after cache_await_probe() */
};

/* Unless `may_repeat`, the verdict is good. */
enum read_verdict pages_read_ended(struct client *client, struct node *node, uint32_t tid,
                                   struct extent wanted, struct span data, struct asked asked,
                                   bool may_repeat);

/* Writes. These need the node's lock. */

enum write_route {
	WRITE_THROUGH_CACHE,
	WRITE_ROUND_CACHE, /* direct, or an append */
	WRITE_FROM_MAPPING,
	WRITE_FROM_RING,
};

/* The size that the server last had, as far as we know. */
uint64_t pages_server_size(const struct node *node);
/* Whether the server may clear set-id bits at a change of the bytes. */
bool pages_has_set_id(const struct node *node);
/* Returns whether the answer must wait for cache_await_drops(). */
bool pages_write_began(struct client *client, struct file *file, enum write_route route,
                       uint32_t tid, uint64_t offset, struct span data);
/* Whether the kernel may have a page that a write round its cache makes wrong. */
bool pages_overlap(const struct node *node, struct extent written);
/* The server's file has changed, and is now this long at least. */
void pages_write_ended(struct client *client, struct node *node, uint64_t size);
/* Has the kernel drop whatever such a write makes wrong. */
void pages_drop_written(struct client *client, struct node *node, struct extent written);
/* A thread that has the inode's lock is about to extend the file. If the file has been read, asks
 * for a drop, which raises the kernel's size first, and returns true. */
bool pages_will_grow(struct client *client, struct node *node, uint64_t size);
/* Whether a drop must come before the kernel is told of this size. If so, one is asked for. */
bool pages_must_drop_before(struct client *client, struct node *node, uint64_t size);
/* The thread is about to be told of a write that makes the file this long at least. */
void pages_grew(struct client *client, struct node *node, uint64_t size, uint32_t tid);
/* The kernel is about to zero these bytes of its pages. Returns whether a drop must come first. */
bool pages_will_be_zeroed(struct client *client, struct node *node, struct extent bytes);

/* These take the node's lock themselves. */

/* Has the kernel write back what mappings have changed, if they can have. Returns whether to wait
 * for cache_await_drops(). */
bool pages_write_back(struct client *client, struct node *node);
/* Whether a mapping may change other bytes of the target's pages during a copy. */
bool pages_copy_may_lose_stores(struct client *client, struct node *node, struct extent target);
/* After cache_renewed(). cache_await_drops() must follow. */
void pages_lock_taken(struct client *client, struct node *node, bool is_stable);
