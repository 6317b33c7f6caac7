/* The cache's own state. */
#pragma once

#include "client/cache/attributes.h"
#include "client/cache/cache.h"

#define CACHE_STAMPS 16384
#define NO_NAME ((struct span){0})

/* Beside enum invalidation_part. */
enum {
	INVALIDATE_AGAIN = BIT(4), /* in case the last one overtook a reply */
	INVALIDATE_LINKS = BIT(5), /* with the path: it may have led through a symbolic link */
	INVALIDATE_DUE = BIT(6),   /* whatever struct open_node says, if anything */
};

/* The two kinds of work wait for different locks, so a node can be in both queues. */
enum work_kind {
	WORK_INODE,
	WORK_NAME, /* its queue holds the directories */
	WORK_KIND_COUNT
};

enum delay_kind {
	DELAY_WAKE,
	DELAY_LATE_WAKE,
	DELAY_GRANT, /* it holds a placeholder */
	DELAY_COUNT
};

struct queued {
	struct queued *next;
	struct node *node; /* referenced */
};

struct cache {
	_Atomic uint64_t clock;
	uint64_t stamps[CACHE_STAMPS];
	uint64_t all_changed, heard;

	const struct kernel_ops *kernel;
	void *owner;
	bool is_woken, names_turn;
	/* Threads that may be waiting for a page. An unmount waits for them, and every later
	 * invalidation for the unmount, so meanwhile a lane must make none itself. */
	unsigned dropping;
	unsigned invalidators; /* threads at work */
	bool is_held;          /* so none may start */
	struct {
		struct queued *first, *last;
	} queues[WORK_KIND_COUNT];
	struct list delays[DELAY_COUNT];
	unsigned placeholders; /* see names.c */
	struct list waits;
	uint64_t upkeep_ns; /* when lane 0 will next call cache_do_what_is_due() */

	/* After everything has changed, two passes over the nodes: see changes.c. */
	uint32_t sweep, sweep_passes_left, sweep_index;
	uint32_t in_use_left, in_use_index; /* of a pass for the directories that are in use */
	/* Names that may have led through a symbolic link: see struct cached. */
	unsigned lost_links;
	uint64_t links_lost_until_ns, links_stamp;

	struct hash retries;
	struct list retries_by_age;
	uint64_t missed_until_ns[256]; /* by hash, for the names that second tries have missed */

	struct hash xattrs;
	struct list xattrs_by_use;
	size_t xattr_bytes;

	struct list open, to_refresh;
	uint64_t next_renewal_ns;

	uint64_t grants[LIMIT_COUNT];
	uint64_t limited_ns[LIMIT_COUNT];
};

/* What a node needs only while it is open. */
struct open_node {
	struct node *node;
	unsigned count;
	struct list link, refresh_link;

	struct extent pages;  /* to drop */
	uint64_t pending_end; /* of the writes that the server has yet to see */
	uint64_t size_due;    /* the newest known, which the kernel is to have */
	/* The kernel takes the size that a write gives only when the writer wakes. */
	uint64_t grown_from, grown_ns;
	bool grew_directly;
	bool size_is_awaited; /* by a ring's write, which cannot rely on such a writer */

	uint64_t noticed_stamp;    /* attributes asked for before this may lack a change */
	uint64_t renew_ns;         /* when their grant ends */
	uint64_t watched_until_ns; /* we hear of every change until then */
	bool is_refreshing;
	bool may_change_unseen; /* within the same tick of the server's clock */

	/* Since the last write. The thread is 0 if there were several. */
	struct extent read;
	uint64_t read_ns;
	uint32_t reader_tid;
	struct list patches;
};

struct cached {
	struct queued *waiting_names; /* a directory's children that are to be expired */
	struct open_node *open;
	uint8_t due[WORK_KIND_COUNT]; /* enum invalidation_part */
	bool is_queued : 1, is_invalidating : 1, is_awaited : 1;
	bool is_extending : 1;     /* the kernel's size is being raised */
	bool pages_are_urgent : 1; /* a call waits for them to be dropped */
	bool name_expiring : 1, child_expiring : 1, has_links_below : 1, is_in_use : 1,
		link_expiring : 1, links_are_excused : 1;
	bool birth_was_asked : 1, attributes_on_offer : 1, changed_by_us : 1, has_pages : 1,
		size_is_owed : 1;
	bool has_shrunk : 1;         /* since the last invalidation */
	bool pages_are_exact : 1;    /* all were read since `attributes` were found stable */
	bool size_may_be_undone : 1; /* it was raised after a forced reply */
	bool has_second_names : 1;   /* or has had, in the kernel */
	bool root_may_read : 1;      /* as its last OPEN showed */
	uint8_t lost_names;          /* expiries with INVALIDATE_PATH that have not ended */
	uint32_t size_queries, sweep;

	/* The newest known. */
	struct kept_attributes attributes;
	uint64_t asked_stamp, stored_stamp;
	uint64_t attributes_until_ns;
	uint64_t contents_until_ns; /* the grant that came with its listing, or its last OPEN */
	union {
		uint64_t written_stamp; /* when a write of ours last ended */
		uint64_t file_id;       /* in the placeholder of a second name */
	};
	uint64_t pages_version;

	/* The kernel silently ignores attributes that crossed others or an invalidation, so all
	 * that we know of its size is that it lies between these. */
	uint64_t size_min, size_max;
	uint64_t shown_until_ns; /* it may trust attributes until then */
	uint64_t quiet_until_ns; /* see cache_owe_size() */

	uint64_t name_until_ns;
	uint64_t
		lost_until_ns; /* a path walk may still be under way that used a name it has lost */
	/* When we last gave a reply that the kernel takes even after an invalidation. */
	uint64_t name_forced_ns, inode_forced_ns;
	uint64_t forced_size; /* the least in such a reply lately */
};

static inline struct cached *cached(const struct node *node)
{
	return node_private(node, sizeof(struct cached));
}

static inline struct attributes attributes_of(const struct node *node)
{
	return attributes_unpack(&cached(node)->attributes, node->ino);
}

static inline uint64_t size_due(const struct node *node)
{
	return cached(node)->open ? cached(node)->open->size_due : cached(node)->attributes.size;
}

static inline uint64_t now_ns(const struct client *client)
{
	return loop_clock_ns(client->lanes[0].loop);
}

static inline bool names_expire(const struct client *client)
{
	return client->cache->kernel && client->cache->kernel->expire_name;
}

/* grants.c */

uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name);
/* What is left of a grant, which began no earlier than the request. */
uint32_t grant_remaining_ms(struct client_lane *lane, uint32_t grant_ms, struct asked asked,
                            bool raced);
uint64_t grant_deadline_ns(struct client_lane *lane, uint32_t grant_ms);
/* cache_got_attributes() for those that came with a name. */
void cache_got_entry(struct client_lane *lane, struct node *node, struct attributes *attributes,
                     struct asked asked, bool raced);
/* Keeps attributes that the kernel is not being given. */
void cache_store_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes, struct asked asked);

/* names.c */

/* Another has removed or renamed it, so the kernel may have a working directory under a wrong name.
 */
void note_possible_move(struct client *client, struct node *node);
/* The node has just been given its place. */
void cache_note_place(struct node *node);
/* Whether it is the placeholder of a missing name. Takes NULL. */
bool stands_for_missing(const struct node *node);
/* The node itself, or what a placeholder stands for, which may be nothing. Takes NULL. */
struct node *object_of(struct client *client, struct node *node);

/* invalidations.c */

/* Has `parts` dropped soon. */
void invalidate(struct client *client, struct node *node, unsigned parts);
/* For a call that will wait for it. */
void invalidate_pages(struct client *client, struct node *node, struct extent pages);
/* Or as soon as that is safe. */
void invalidate_attributes_now(struct client *client, struct node *node);
/* For a file that nobody else has open, so that no page is locked. It lets go of the lock. With
 * `contents`, returns whether the kernel has them. */
bool invalidate_size_now(struct client *client, struct node *node, struct span contents);
/* The kernel is about to be given attributes, or a listing, that it takes whatever they cross. */
void note_forced_reply(struct client *client, struct node *node, uint64_t size);
/* A name of the node has just stopped leading to it, or will have by then. */
void name_lost_until(struct client *client, struct node *node, uint64_t until_ns);
void hold_placeholder(struct client *client, struct node *node);
void invalidations_wake(struct client *client);
void waits_end(struct client *client, const struct node *node);
/* Returns when it next has work. */
uint64_t delays_run(struct client *client);
/* Whether the kernel has been told to drop anything of the node since then. */
bool was_invalidated(struct client *client, const struct node *node, uint64_t since);
void invalidations_free(struct client *client);
/* While no thread works on any. */
void invalidations_carry(struct archive *archive, struct client *client);

/* changes.c */

/* Call before trusting anything that is cached of the node. */
void sweep_catch_up(struct client *client, struct node *node);
/* A program has come to this directory, so its names should be swept next. */
void sweep_hurry(struct client *client, struct node *node);
/* Queues some more. */
void sweep_continue(struct client *client);

/* retries.c */

void retries_free(struct cache *cache);
/* Whether a thread with no id may be on its second try, which passes if no file's name is cached.
 */
bool retries_forbid_file_names(struct client *client);
/* Whether a second try has ended at this missing name. Only a lookup would show that a call is new.
 */
bool retries_forbid_missing_name(struct client *client, const struct node *parent,
                                 struct span name);

/* patches.c */

/* For the part of the write that open->read has crossed. */
void patches_add(struct open_node *open, struct extent write, const char *bytes);
void patches_drop(struct open_node *open, struct extent extent);
void patches_carry(struct archive *archive, struct open_node *open);

/* xattrs.c */

void xattrs_free(struct cache *cache);

/* open_nodes.c */

void upkeep_by(struct client *client, uint64_t due_ns);
void open_node_changed(struct client *client, struct open_node *open);
/* Notices of local writes go by name, so some may not reach it until its next refresh. */
void open_node_lost_place(struct client *client, struct open_node *open);
/* The kernel's pages and size are about to be as new as this reply. */
void open_node_begin_grant(struct client *client, struct open_node *open, uint32_t grant_ms,
                           struct asked asked);
/* Any other reply, before its grant is cut. */
void open_node_granted(struct client *client, struct open_node *open,
                       const struct attributes *attributes, struct asked asked);

/* files.c */

/* The kernel's size is about to become this, whatever it was. */
void size_was_set(struct client *client, struct node *node, uint64_t size);
/* For a file that is shorter than the kernel may think. Nothing lowers its size for sure, so
 * invalidations wait until it has had the time to ask and to take the answer. */
void cache_owe_size(struct client *client, struct node *node);
void size_was_given(struct client *client, struct node *node);
/* Before attributes are given. Until a writer wakes, the kernel ignores any others, but only if the
 * write went through its cache. */
void doubt_direct_growth(struct client *client, struct node *node);
/* For a call that cannot wait for a thread to wake, or for an invalidation to be repeated. */
void doubt_recent_size(struct client *client, struct node *node);
