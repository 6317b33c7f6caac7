/* The cache's own state. Unless a function says otherwise, call it with the node's lock held. */
#pragma once

#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/cache/pages.h"
#include "util/slabs.h"

#define CACHE_STAMPS 16384
#define LATE_SLOTS 4096
#define NO_PADDING UINT64_MAX
/* The kernel counts a grant from when the caller wakes, so it may last this much longer. */
#define GRANT_SLACK_NS NS_PER_S

enum job_kind {
	JOB_DROP,   /* attributes and pages; it then raises the size */
	JOB_PROBE,  /* apart, since a read that a drop waits for may be waiting for it */
	JOB_EXPIRE, /* a name in this directory */
	JOB_LINKS,  /* lets the link count fall */
	JOB_KIND_COUNT
};

/* Something that the server must not be told is dropped until it has ended. */
struct recall {
	struct list link;
	uint64_t after_notice;
	struct job *expiry; /* if it is one */
};

struct job {
	struct list link, waits;
	struct recall recall;
	struct node *node; /* referenced by its queue */
	bool drops_attributes;
	struct extent pages;
	/* An expiry's. */
	struct node *lost; /* referenced: what the name led to, or NULL */
	struct loss *losses[3];
	char name[];
};

/* A node's jobs of each kind run in order, on one thread at a time. So whatever waits for a lock in
 * the kernel holds up only its own object. */
struct node_jobs {
	struct job_queue {
		struct work work;
		struct client *client;
		struct node *node; /* referenced while the queue is running, and otherwise NULL */
		struct list jobs;
		struct job *current;
	} queues[JOB_KIND_COUNT];
	/* The least and the most that the kernel may have been given since a job began to raise or
	 * to lower its size. */
	uint64_t floor;
	_Atomic uint64_t ceiling;
	uint64_t padded_from;      /* of pages that are being dropped */
	pthread_cond_t *lock_came; /* while a drop waits for the inode's lock */
};

/* The names that the kernel has gathered for its copy of an open directory. */
enum listing_state {
	LISTING_EMPTY,
	LISTING_GRANTED,
	LISTING_OLD, /* some have no grant, so the copy must not be completed */
};

/* See tails.c. */
struct tail {
	struct extent bytes;   /* which a cached page may have past the kernel's size */
	struct extent zeroed;  /* those that surely were, so the kernel may have zeroed them */
	uint64_t stamp;        /* of the last read that brought any */
	uint64_t read_end;     /* no read has brought bytes past this */
	struct extent written; /* by the last write through the cache */
	bool was_read;
	bool is_mapped; /* as a write-back has shown */

	/* A truncation that extends the file, until a drop has seen its thread run. */
	struct extent added;
	uint64_t added_stamp;
	uint32_t adder_tid;
	bool is_adding; /* nothing has shown that it has returned */
};

/* See raises.c. */
struct raise {
	bool wants_lock;       /* so a call that has the inode's lock waits for the drop */
	uint32_t tid;          /* until it has told the kernel the new size, and then 0 */
	struct extent at_risk; /* added while a write may have had the size from before */
	struct answered {
		uint32_t tid;
		bool follows_raise;
	} answers[8]; /* to the last threads that may have had the lock, newest first */
	uint64_t answered_ns;
};

/* What a node needs only while it is open. */
struct open_node {
	struct node *node;
	unsigned count;
	uint64_t noticed_stamp;    /* attributes asked for before this may lack a change */
	uint64_t watched_until_ns; /* we hear of every change until then */
	bool may_change_unseen;    /* within the same tick of the server's clock */
	enum listing_state listing;
	struct extent reads;  /* since the last write */
	uint32_t reader_tid;  /* of those reads, or 0 if there were several */
	struct extent locked; /* by a read of the last page that waits for a probe */
	struct tail tail;
	struct raise raise;

	/* Guarded by the cache's lock. */
	struct list link, due_link;
	struct recall resizing; /* ends when the kernel has the size that a renewal finds */
	uint64_t renew_ns;
	bool is_renewing;
};

static inline bool others_have_read(const struct open_node *open, uint32_t tid, struct extent bytes)
{
	return extents_overlap(open->reads, bytes) && (!tid || tid != open->reader_tid);
}

struct cache {
	_Atomic uint64_t clock, all_changed, heard;
	_Atomic uint64_t link_removed; /* when we last removed what may be one link of several */
	/* By hash, since the object may not be known yet. A collision costs one request. */
	_Atomic uint64_t stamps[CACHE_STAMPS];
	_Atomic uint64_t late_replies[LATE_SLOTS];
	_Atomic uint64_t removal_reply_ns; /* of the latest */
	_Atomic uint64_t grants[LIMIT_COUNT], limited_ns[LIMIT_COUNT];
	_Atomic size_t twin_count, twin_limit;
	uint64_t twin_limit_until_ns; /* for lane 0 alone */
	atomic_bool sheds_twins;
	struct slabs twin_pages;
	atomic_uint sweep; /* counts the times that everything has changed */
	atomic_bool sweep_has_news;
	_Atomic uint64_t no_file_names_until_ns; /* see retries_expect() */
	struct client *client;
	const struct kernel_ops *kernel;
	void *owner;

	/* Guarded by the names' lock. */
	struct list aliases; /* oldest first */
	unsigned alias_count;
	struct loss links; /* any symbolic link's, since nothing says which a walk has followed */
	struct loss any_name; /* the sum of all nodes' */

	/* Taken after any other lock. */
	pthread_mutex_t lock;
	struct workers *workers; /* NULL while there is no kernel to tell */
	atomic_uint job_count;
	struct list recalls, barriers, notice_waits;
	struct list open, due;
	struct list busy_twins, idle_twins; /* the second oldest first */
	uint64_t next_renewal_ns;
	struct work sweeper;
	struct recall sweep_recall, rights_recall;
	bool paths_are_unswept, needs_sweep, is_sweeping;

	struct hash retries;
	struct list retries_by_age;
	atomic_uint retry_count;

	struct hash xattrs;
	struct list xattrs_by_use;
	size_t xattr_bytes;
};

static inline void cache_lock(struct client *client)
{
	pthread_mutex_lock(&client->cache->lock);
}

static inline void cache_unlock(struct client *client)
{
	pthread_mutex_unlock(&client->cache->lock);
}

static inline uint64_t now_ns(const struct client *client)
{
	return loop_clock_ns(client->lanes[0].loop);
}

static inline bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static inline struct attributes attributes_of(const struct node *node)
{
	return attributes_unpack(&node->cached.attributes, node->ino);
}

/* grants.c. The first three need no lock. */

uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name);
/* When a grant ends, which began no earlier than its request. 0 if the mount takes none. */
uint64_t grant_end_ns(const struct client *client, uint32_t grant_ms, struct asked asked);
uint32_t grant_left_ms(const struct client *client, uint64_t end_ns);
bool attributes_are_granted(struct client *client, const struct node *node);
bool rights_differ(const struct node *node, const struct attributes *other);
/* `raced` says that its name has changed since the request left. */
void attributes_store(struct client *client, struct node *node, const struct attributes *attributes,
                      struct asked asked, bool raced);

/* cache_show(), with the lock held. */
void attributes_show(struct client *client, struct node *node, enum showing how, uint32_t tid,
                     struct attributes *attributes);

/* sizes.c */

/* What the kernel should have: the server's, with the writes that have been answered. */
uint64_t size_due(const struct node *node);
/* The most that the kernel's size may be while it has the pages that it has. */
uint64_t size_limit(const struct node *node);
/* The nearest to size_due() that the kernel may be given now. */
uint64_t size_to_show(const struct node *node);
/* The kernel may be about to take this size. */
void size_may_become(struct node *node, uint64_t size);
/* A page has zeros from here on. */
void size_note_padding(struct node *node, uint64_t from);
/* On a worker, with no lock held. If the size is pinned and must change, waits until it may. */
void size_unpin(struct client *client, struct node *node);
/* With no lock held, on the thread of the node's drop. jobs->floor is the size to reach. */
void size_raise(struct client *client, struct node *node, struct span contents, bool *stored);
/* With no lock held. Lowers the kernel's size, and gives it the newest mode and owner. Returns
 * false if the file is out of our reach. */
bool size_probe(struct client *client, struct node *node);

/* raises.c */

/* Those of these pages to drop first, so that writers are not locked out meanwhile. */
struct extent raise_inner_pages(const struct node *node, struct extent pages);
/* Before and after a drop of these pages. The first unlocks the node meanwhile, and returns false
 * if the file is out of our reach. */
bool raise_lock(struct client *client, struct node *node, struct extent pages);
void raise_unlock(struct node *node, bool is_reachable);
/* Before and after the kernel is told the size. */
void raise_begins(struct node *node, uint64_t size);
void raise_ends(struct node *node);
/* Whether a read that ends here should be repeated, so that the kernel's size is raised first. */
bool raise_is_imminent(struct client *client, const struct node *node, uint64_t end);
void raise_note_read(struct client *client, struct node *node);
void raise_note_answer(struct client *client, struct node *node, uint32_t tid);
/* A write through the cache has come. Returns the bytes that it may have zeroed by an old size. */
struct extent raise_note_write(struct node *node, uint32_t tid, uint64_t offset);
void raise_note_growth(struct node *node, uint64_t size);

/* tails.c */

/* The kernel is getting these pages. */
void tail_note_read(struct node *node, uint32_t tid, struct extent pages, struct span data,
                    struct asked asked);
/* The thread is about to be told that it has truncated the file to this size. */
void tail_note_truncation(struct client *client, struct node *node, uint32_t tid, uint64_t size);
/* Each thread that had its reply before `stamp` has acted on it. */
void tail_note_awake(struct node *node, uint64_t stamp);
void tail_note_write_back(struct client *client, struct node *node, uint64_t offset,
                          struct span data);
/* Whether a drop must raise the kernel's size to this before a write round the cache returns. */
bool tail_needs_raise_first(const struct node *node, uint64_t size);
bool tail_begins_before(const struct node *node, uint64_t size);
/* A write through the cache has come. */
void tail_note_write(struct node *node, uint32_t tid, struct extent written);
void tail_serialize(struct archive *archive, struct node *node);
/* On the thread of the node's drop. It unlocks the node meanwhile. */
void tail_drop(struct client *client, struct node *node);

/* late.c */

/* The kernel will act on a reply to this thread when it wakes, whatever that crosses. */
void late_reply_note(struct client *client, struct node *node, uint32_t tid);
bool late_replies_exist(struct client *client, const struct node *node);
/* On a worker, with no lock held: waits until the kernel has acted on them. Without
 * `may_await_locks`, a thread that waits for a page counts as having acted. */
void late_replies_await(struct client *client, struct node *node, bool may_await_locks);
/* With no lock held. Until each lane has had a turn. */
void await_lanes(struct client *client);
/* Late removals of what may be its names, including those that have no reply yet. */
bool late_removals_exist(struct client *client, const struct node *node);
void late_removals_await(struct client *client, const struct node *node);

/* links.c */

/* Before these attributes are stored. */
void links_compare(struct client *client, struct node *node, const struct attributes *latest);
/* Until the count may be shown. Returns false if there is no need, or no time left. */
bool links_await(struct cache_wait *wait, struct node *node, uint64_t deadline_ns);
/* On a worker, with no lock held. */
void links_release(struct client *client, struct node *node);

/* jobs.c */

/* The node's next job of this kind, or NULL if there is no kernel. `name` is for an expiry. */
struct job *job_get(struct client *client, struct node *node, enum job_kind kind, const char *name);
/* Has the kernel drop the attributes, if it may have them, and any of these pages. */
void jobs_drop(struct client *client, struct node *node, struct extent pages);
/* Keeps the server waiting for this job, or for all of the node's drops. Both take NULL. */
void job_is_recall(struct client *client, struct job *job);
void jobs_are_recalls(struct client *client, struct node *node);
bool jobs_are_dropping(const struct node *node);
/* If a drop has yet to take the page of this byte, the node's last drop. Otherwise NULL. */
struct job *jobs_drop_of(const struct node *node, uint64_t offset);
/* Returns false if `job` is NULL. */
bool job_await(struct client *client, struct job *job, struct cache_wait *wait,
               uint64_t timeout_ns);
/* Between these, with no lock held, the caller stands in for the node's drop, which is idle. */
void jobs_begin_inline(struct client *client, struct node *node);
void jobs_end_inline(struct client *client, struct node *node);

/* recalls.c, with the cache's lock held. */

void recall_begin(struct client *client, struct recall *recall);
void recall_end(struct client *client, struct recall *recall);
/* `to` stands for `from` as well, which ends. */
void recall_pass(struct client *client, struct recall *from, struct recall *to);
/* With the lock that guards the list held. */
void wait_begin(struct cache_wait *wait, struct list *list, pthread_mutex_t *lock,
                uint64_t timeout_ns);
void waits_end(struct list *waits);

/* changes.c */

void node_outdate(struct client *client, struct node *node, enum notice_kind kind);
void node_we_changed(struct client *client, struct node *node);

/* names.c, with the names' lock held, and no node's. */

void loss_begin(struct client *client, struct loss *loss, uint64_t after_notice);
void loss_end(struct client *client, struct loss *loss, uint64_t at_ns);

enum expiry {
	EXPIRY_PRECAUTION,
	EXPIRY_NOTICED, /* it is lost, so walks that used it are in doubt */
	EXPIRY_FOUND, /* the same, as a reply has shown, though the server may have no notice of it
	                 yet */
};

/* Has the kernel expire it, if it may have it. */
void dentry_expire(struct client *client, struct dentry *dentry, enum expiry why);
void aliases_expire(struct client *client);
void aliases_free(struct client *client);
void aliases_serialize(struct archive *archive, struct client *client);
void names_note_link(struct node *node);

/* sweep.c, with the names' lock held. */

void sweep_note_use(struct client *client, struct node *directory);

/* renewals.c */

void renewal_is_due(struct client *client, struct open_node *open);
/* Keeps the server waiting until the kernel has the file's new size. */
void renewal_is_recall(struct client *client, struct open_node *open);
/* Notices of local writes go by name, so some may not reach it until its next renewal. */
void renewal_after_move(struct client *client, struct open_node *open);
/* The kernel's pages and size are about to be as new as this reply. */
void renewal_begin(struct client *client, struct open_node *open, enum grant_limit limit,
                   struct asked asked);

/* twins.c */

/* If the node may be mapped. Returns whether they are new, so that its pages must be dropped. */
bool twins_start(struct client *client, struct node *node);
/* These two do nothing while it may be mapped. The second keeps those of an unchanged file. */
void twins_stop(struct client *client, struct node *node);
void twins_closed(struct client *client, struct node *node);
/* The kernel is getting these pages, with zeros after `bytes`. */
void twins_read(struct client *client, struct node *node, struct extent pages, struct span bytes);
void twins_write(struct client *client, struct node *node, uint64_t offset, struct span bytes);
/* All pages have been dropped, by a job that began at this stamp. */
void twins_prune(struct client *client, struct node *node, uint64_t stamp);
void twins_serialize(struct archive *archive, struct client *client, struct node *node);

/* retries.c, xattrs.c and twins.c, with no lock held. */

void retries_free(struct cache *cache);
void retries_serialize(struct archive *archive, struct client *client);
void xattrs_free(struct cache *cache);
void twins_fini(struct client *client);
