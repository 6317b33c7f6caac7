/* What the client's user (the kernel, on a mount) may cache, and what it must drop.
 *
 * A reply and a notice about the same object can cross. So each change, ours or another's, is
 * stamped from one counter, and a reply whose request left before the stamp is handed on with no
 * grant. Stamps are kept by hash, since the object may not be known yet; a collision costs one
 * request. */
#pragma once

#include "client/state/file.h"

#define GRANT_FOR_EVER UINT32_MAX

/* When a request left, so that its reply can be told apart from later changes. */
struct asked {
	uint64_t stamp, at_ns;
};

enum invalidation_part {
	INVALIDATE_ATTRIBUTES = BIT(0),
	INVALIDATE_PAGES = BIT(1),
	INVALIDATE_NAME = BIT(2)
};

/* Something for the user to drop. */
struct invalidation {
	struct node *node;
	unsigned parts;
	/* With INVALIDATE_NAME. */
	uint64_t parent_id;
	char name[FILE_NAME_MAX + 1];
	bool name_is_new; /* it was granted so lately that the user may not have stored it yet */
};

/* Call before any other call. `wake` says that client_take_invalidation() has something, and runs
 * with the client's lock held. Unless `names_expire`, names are granted for 1 s and never reported.
 */
void client_report_invalidations(struct client *client, void (*wake)(void *owner), void *owner,
                                 bool names_expire);
/* From one thread at a time. After dealing with an item, hand it back. If there is none yet, but
 * will be with no `wake`, this lowers *again_ns to the time to ask again. */
bool client_take_invalidation(struct client *client, struct invalidation *item, uint64_t *again_ns);
void client_end_invalidation(struct client *client, struct invalidation *item);

/* Attributes that the user dropped for a reason of its own (a read may change atime), while they
 * are still granted. Each is offered once, so that a user who insists reaches the server. */
bool client_offered_attributes(struct client_lane *lane, struct node *node,
                               struct attributes *attributes);

/* Call just before dropping all of an open file, and never between taking an invalidation and
 * dropping its pages. */
void client_delay_after_lock(struct client *client, struct node *node);

/* The rest is for src/client, which reports events. All but these three need the client's lock. */

void cache_init(struct client *client);
void cache_fini(struct client *client);
struct asked cache_ask(struct client_lane *lane);

struct cache_stats {
	uint64_t grants[LIMIT_COUNT];
	const char *fallback;
};

void cache_get_stats(struct client *client, struct cache_stats *stats);

/* Whether the object, or with a name that entry of it, has changed since the request left. */
bool cache_raced(struct client *client, struct asked asked, uint64_t ino, struct span name);

/* Replies. These cut the grants to what the user may have. */

struct node *cache_store_entry(struct client_lane *lane, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked);
void cache_asking_attributes(struct node *node);
void cache_got_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked);
/* `bits` are CHANGE_*. */
void cache_set_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked, uint32_t bits);
/* The user has read something that may change the access time. */
void cache_accessed(struct node *node);

/* Directories. */

struct directory_use {
	bool may_cache;  /* the user may keep the listing */
	bool is_current; /* and the one that it has is still good */
};

struct directory_use cache_directory_opened(struct client_lane *lane, struct node *node);
void cache_listed(struct client_lane *lane, struct node *node, struct attributes *attributes,
                  struct asked asked, bool from_start);
/* More names of a batch that was asked for earlier are handed on. */
void cache_listing_continued(struct client *client, struct node *node, struct asked asked);
/* We made, removed or replaced the name. `attributes` are the directory's, or have mode 0. */
void cache_we_changed_name(struct client_lane *lane, struct node *directory, struct span name,
                           struct attributes *attributes, struct asked asked);
/* Before that, for a name that we removed or moved. */
void cache_we_removed(struct client *client, struct node *directory, struct span name);
void cache_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged);

/* Files. */

/* Fills in what an OPEN says of the user's cache. */
void cache_describe(struct client_lane *lane, struct node *node, struct file_request *open);
/* The last notice that no path walk predates. */
uint64_t cache_settled_notice(struct client *client, uint64_t now_ns);
/* Returns the parts that the user must drop. */
unsigned cache_file_opened(struct client_lane *lane, struct node *node, struct file *file,
                           struct file_reply *reply, struct asked asked, bool truncated);
/* The user has finished opening it, so the pages that it caches are no older than the open. */
void cache_file_used(struct file *file);
void cache_read_began(struct file *file);
void cache_write_began(struct client *client, struct node *node);
/* The user now takes the file to be this long at least. */
void cache_grew(struct node *node, uint64_t size);
void cache_write_ended(struct client *client, struct node *node);
void cache_lock_taken(struct client *client, struct node *node);
void cache_last_close(struct client *client, struct node *node);

/* Changes. */

/* We changed it, and the user knows. */
void cache_we_changed(struct client *client, struct node *node);
/* Someone changed it, and the user must be told. */
void cache_node_changed(struct client *client, struct node *node, unsigned parts);
void cache_name_changed(struct client *client, struct node *directory, struct span name);
void cache_all_changed(struct client *client);
void cache_notice(struct client *client, const struct notice *notice);
/* Everything up to this notice has been reported. */
void cache_heard(struct client *client, uint64_t number);
uint64_t cache_last_heard(const struct client *client);
