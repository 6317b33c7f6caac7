/* What the kernel may cache, and what it must drop.
 *
 * A reply and a notice about the same object can cross. So each change, ours or another's, is
 * stamped from one counter, and a reply whose request left before the stamp is handed on with no
 * grant. Stamps are kept by hash, since the object may not be known yet; a collision costs one
 * request.
 *
 * The rest of src/client reports events here. Unless a function says otherwise, call it with the
 * client's lock held. */
#pragma once

#include "client/cache/kernel.h"
#include "client/state/file.h"

#define GRANT_FOR_EVER UINT32_MAX

/* When a request left, so that its reply can be told apart from later changes. */
struct asked {
	uint64_t stamp, at_ns;
};

/* When a walk began that used no cached name, and the last notice that we had then. */
struct fresh_walk {
	struct asked asked;
	uint64_t heard;
};

/* These three need no lock. */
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
/* The size that the server last had, as far as we know. */
uint64_t cache_server_size(const struct node *node);
/* The newest known, with no grant. */
struct attributes cache_attributes(const struct node *node);

/* Replies. These cut the grants to what the kernel may have. */

struct node *cache_store_entry(struct client_lane *lane, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked);
/* For one that came by no name. */
struct node *cache_store_object(struct client_lane *lane, struct entry *entry, struct asked asked);
/* Returns for how many milliseconds the kernel may remember that. */
uint32_t cache_name_is_missing(struct client_lane *lane, struct node *parent, struct span name,
                               struct asked asked);
void cache_got_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked);
/* `bits` are CHANGE_*. */
void cache_set_attributes(struct client_lane *lane, struct node *node,
                          struct attributes *attributes, struct asked asked, uint32_t bits);
/* Attributes that the kernel dropped while they are still granted: a read may change atime, for
 * one. Each is offered once, so that a program that insists reaches the server. */
bool cache_offer_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes);
/* For a node that the server no longer has. One that programs can use without our knowing is still
 * there for fstat, which gets no second try. */
bool cache_describe_removed(struct client *client, const struct node *node,
                            struct attributes *attributes);
/* Offers the attributes once more, the first time that the kernel wants the birth time. */
void cache_birth_asked(struct node *node);
/* The kernel has read something that may change the access time. */
void cache_accessed(struct node *node);

/* Waiting. */

struct cache_wait {
	struct list link;
	struct node *node; /* NULL to wait for notices */
	/* Only for a raising of the size that is under way, which would undo a truncation. */
	bool for_extension;
	bool invalidation_began;
	struct loop *loop;
	struct post *post;
};

/* Whether the attributes just stored must wait until we have raised the kernel's size. It may hold
 * a page that ends in zeros where the file now goes on. And a thread that raises the size by itself
 * then zeroes the rest of that page, whatever has been read into it since. */
bool cache_size_must_wait(const struct node *node);
/* The same, before the entry is stored. */
bool cache_entry_would_wait(struct client *client, const struct entry *entry);
/* Posts once all that is due for the node is done, or more notices have come. Returns false if
 * there is nothing to wait for. Unlinking `wait` takes it back. */
bool cache_wait(struct client *client, struct cache_wait *wait);

/* Open files and directories, which the cache keeps true for as long as they are open. */

void cache_opened(struct client_lane *lane, struct node *node);
void cache_closed(struct node *node);
unsigned cache_open_count(const struct node *node);
/* An open node whose attributes should be fetched now, or NULL. Report each with cache_refreshed().
 */
struct node *cache_take_refresh(struct client *client);
/* `attributes` is NULL if the request failed. */
void cache_refreshed(struct client_lane *lane, struct node *node, struct attributes *attributes,
                     struct asked asked);
/* On lane 0, whenever client->upkeep is posted, and again at the time that it returns. */
uint64_t cache_do_what_is_due(struct client *client);

/* Directories. */

struct directory_use {
	bool may_cache;  /* the kernel may keep the listing */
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
/* Before cache_store_entry(), for one that we made. */
void cache_we_made(struct client *client, struct node *parent, struct span name);
void cache_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged, struct asked asked);

/* Files. Those that return a bool say whether the kernel's answer must go through cache_wait(). */

/* Whether the file may be opened for reading with no request, and its pages kept. */
bool cache_may_open(struct client_lane *lane, struct node *node, uint32_t uid);
/* Fills in what an OPEN says of the kernel's cache. */
void cache_describe(struct client *client, struct node *node, struct file_request *open);
/* Once the file is attached. It may let go of the lock for a moment. */
bool cache_file_opened(struct client_lane *lane, struct file *file, const struct file_request *open,
                       struct file_reply *reply, struct asked asked, bool *keep_pages);
/* The same for a CREATE, after cache_store_entry(). */
bool cache_file_created(struct client_lane *lane, struct node *node,
                        const struct file_request *create, const struct file_reply *reply,
                        struct asked asked);
/* The kernel has finished opening it, so the pages that it caches are no older than the open. */
void cache_file_used(struct file *file);
/* A request has come that corrects the kernel's size if the file stops short of `end`. If this
 * returns true, invalidations wait for cache_size_answered(), since the kernel ignores an answer
 * that crosses one. */
bool cache_size_asked(struct node *node, uint64_t end);
void cache_size_answered(struct client *client, struct node *node);
void cache_read_began(struct client_lane *lane, struct file *file, uint32_t tid,
                      struct extent extent);
/* Returns whether to hold the answer back for WAKE_NS. */
bool cache_read_met_end(struct client *client, struct node *node, struct extent got,
                        struct asked asked);
/* Before any change of the bytes, at which the server may clear set-id bits that the kernel would
 * go on showing. Returns whether there are any. */
bool cache_expect_set_id_change(struct client *client, struct node *node);
/* Returns whether the kernel must drop these pages before the write is answered. */
bool cache_write_began(struct client *client, struct file *file, uint32_t tid, struct extent extent,
                       const char *bytes);
/* With cache_read_began(), if the bytes go to the kernel's cache. */
void cache_pages_read(struct node *node, struct extent pages);
/* For pages that a mapping has changed: puts back what they lack of other writes. */
void cache_patch_pages(struct node *node, struct extent pages, char *bytes);
/* The kernel now takes the file to be this long at least. */
void cache_grew(struct client *client, struct node *node, uint64_t size);
/* The server's file is now this long at least. */
void cache_write_ended(struct client *client, struct node *node, uint64_t size);
/* In place of cache_grew(), for a write that the kernel's pages may lack. If it is an append, the
 * kernel thinks that it went to `believed`. */
bool cache_wrote_round(struct client *client, struct node *node, struct extent believed,
                       struct extent written);
/* In place of cache_write_began() and cache_grew(), for a write that the kernel knows nothing of.
 */
void cache_ring_write_began(struct client *client, struct node *node);
bool cache_ring_wrote(struct client *client, struct node *node, struct extent written);
bool cache_may_have_dirty_pages(const struct node *node);
/* After cache_refreshed(). Both may drop every page, so cache_wait() must follow. */
void cache_lock_taken(struct client *client, struct node *node, bool is_stable);
void cache_write_back_mappings(struct client *client, struct node *node);

/* Changes. */

enum invalidation_part {
	INVALIDATE_ATTRIBUTES = BIT(0),
	INVALIDATE_PAGES = BIT(1),
	INVALIDATE_NAME = BIT(2),
	INVALIDATE_PATH = BIT(3), /* with the name: it may lead elsewhere now */
};

/* We changed it, and the kernel knows. */
void cache_we_changed(struct client *client, struct node *node);
/* Someone changed it, and the kernel must be told. */
void cache_node_changed(struct client *client, struct node *node, unsigned parts);
void cache_name_changed(struct client *client, struct node *directory, struct span name);
void cache_all_changed(struct client *client);
void cache_follow(struct client *client, enum follow what);
void cache_notice(struct client *client, const struct notice *notice);
/* Everything up to this notice has been reported. */
void cache_heard(struct client *client, uint64_t number);
uint64_t cache_last_heard(const struct client *client);

/* Paths. */

/* What the name was last seen to lead to, or NULL. */
struct node *cache_object_at(struct client *client, const struct node *parent, struct span name);
/* Whether a walk may have reached the file by a cached name that is not its place. */
bool cache_has_second_names(const struct node *node);
bool cache_name_is_granted(const struct client *client, const struct node *node);
/* Whether names in this directory wait to be expired. */
bool cache_names_are_due(const struct node *directory);
/* Paths that were walked before an outage may reach us only now. */
void cache_walks_were_held(struct client *client);
/* Whether a name on the way to this directory, or any symbolic link, has changed since then. */
bool cache_path_raced(struct client *client, struct asked asked, const struct node *node);
/* Whether a path walk that has reached this node, within WAKE_NS and `slack_ns` more, may have used
 * a name that has changed. */
bool cache_path_is_in_doubt(struct client *client, struct node *node, uint64_t slack_ns);
/* The same for symbolic links, since nothing says which a walk has followed. Those in `locked`,
 * which may be NULL, do not count: they cannot be expired until the call that holds it has ended.
 */
bool cache_links_are_in_doubt(struct client *client, const struct node *locked, uint64_t slack_ns);
/* Nor will they afterwards, since that call is about to have its second try. */
void cache_excuse_links(struct node *locked);

/* For an upgrade. */

/* Lets no invalidation start, and returns whether those under way have ended by the deadline. */
bool cache_hold_invalidations(struct client *client, uint64_t deadline_ns);
void cache_release_invalidations(struct client *client);
void cache_carry_node(struct archive *archive, struct client *client, struct node *node);
/* Carries the open node that follows `last`, or with NULL the first. Returns it, or NULL. */
struct node *cache_carry_open_node(struct archive *archive, struct client *client,
                                   struct node *last);
void cache_carry(struct archive *archive, struct client *client);
/* After loading, once there is a kernel. */
void cache_resume(struct client *client);
