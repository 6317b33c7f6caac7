/* Which sessions cache which objects, exactly, so that a change recalls it from those alone.
 *
 * A session becomes a holder before the server looks at the object for it. It stops being one when
 * the object is recalled or the grant lapses. After a recall it gets no new grant for a while, so
 * that a busy writer does not wait for the same readers at every change. Any thread may use these.
 */
#pragma once

#include "server/notify/subscriber.h"

#define HOLDER_SHARDS 64

enum cached_part {
	CACHED_ATTRIBUTES = BIT(0), /* and a directory's listing */
	CACHED_PAGES = BIT(1),
	CACHED_NAME = BIT(2),   /* that leads to the object */
	CACHED_OPEN = BIT(3),   /* the mount may have the file open without having said so */
	CACHED_RIGHTS = BIT(4), /* the mode and owner, which a kernel may use with no grant */
};

struct holder;

struct holders {
	struct holder_shard {
		pthread_mutex_t mutex;
		struct hash table;
		struct list by_age; /* those with no file open */
	} shards[HOLDER_SHARDS];
	_Atomic uint64_t name_changes[4096]; /* by the hash of the directory */
	_Atomic uint64_t recalls;
};

void holders_init(struct holders *holders);
void holders_fini(struct holders *holders);
/* Lets grants lapse. */
void holders_sweep(struct holders *holders);

/* `parts` are CACHED_*. Returns false if the attributes were recalled too lately to be granted. */
bool holders_grant(struct holders *holders, struct subscriber *subscriber, struct inode_id id,
                   unsigned parts);
bool holders_grant_missing_name(struct holders *holders, struct subscriber *subscriber,
                                struct inode_id directory, struct span name);
/* False if this name was recalled too lately to be granted. */
bool holders_may_grant_name(struct holders *holders, struct subscriber *subscriber,
                            struct inode_id directory, struct span name);
/* A name is looked up before its holder can be recorded. So it may be granted only if this count
 * is the same before the one and after the other. */
uint64_t holders_name_changes(struct holders *holders, const struct subscriber *subscriber,
                              struct inode_id directory);
/* Whether any session that sees the object as this one does has one of these parts. */
bool holders_exist(struct holders *holders, const struct subscriber *subscriber, struct inode_id id,
                   unsigned parts);

/* While a session has a file open it hears of every change, though nobody waits for it unless it
 * caches something. */
struct holder *holder_open(struct holders *holders, struct subscriber *subscriber,
                           struct inode_id id);
void holder_close(struct holders *holders, struct holder *holder);
/* Before a read or write whose bytes the mount's kernel will keep. */
void holder_caches_pages(struct holder *holder);

/* These come after the change. */
void holders_recall(struct holders *holders, struct actor *actor, struct inode_id id,
                    enum notice_kind kind);
/* `was` is what the name led to, or NULL. `is_last` says that it had no other name. */
void holders_recall_name(struct holders *holders, struct actor *actor, struct inode_id directory,
                         struct span name, const struct inode_id *was, bool is_last);
/* The object is gone, so the session's own record of it need not wait to lapse. */
void holders_forget(struct holders *holders, struct subscriber *subscriber, struct inode_id id);
