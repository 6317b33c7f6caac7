/* Every session, and which of them care about which objects.
 *
 * A client may cache millions of files, so who cares is not recorded exactly. Each session has one
 * of 64 buckets, and a Bloom filter of fixed size maps an object to a set of buckets. A session
 * thus gets every notice that it needs, and now and then one that it does not. Any thread may use
 * these.
 */
#pragma once

#include "server/notify/subscriber.h"

#define INTEREST_BUCKETS 64
#define INTEREST_NS (SUBSCRIPTION_MS * NS_PER_MS)

enum interest_kind {
	INTEREST_CHANGES,
	INTEREST_OPENS, /* the client may have the file open without having said so */
};

struct interests {
	pthread_rwlock_t lock;
	struct list buckets[INTEREST_BUCKETS];
	unsigned bucket_sizes[INTEREST_BUCKETS];
	unsigned added;
	atomic_uint count; /* of sessions */

	/* Interests go into the current filter. The other is emptied when they change places. */
	_Atomic uint64_t *filters[2];
	atomic_uint current;
	uint64_t rotated_ns;
};

void interests_init(struct interests *interests);
void interests_fini(struct interests *interests);
void interests_add(struct interests *interests, struct subscriber *subscriber);
void interests_remove(struct interests *interests, struct subscriber *subscriber);
/* Stops at the first visit that returns true, and says whether one did. */
bool interests_visit(struct interests *interests,
                     bool (*visit)(struct subscriber *subscriber, void *context), void *context);

/* It lasts for INTEREST_NS or more. */
void interest_subscribe(struct interests *interests, const struct subscriber *subscriber,
                        struct inode_id id, enum interest_kind kind);
/* Whether any session may have it. */
bool interest_exists(struct interests *interests, struct inode_id id, enum interest_kind kind);
/* Tells the others of what `actor` has changed. */
void interest_notify(struct interests *interests, const struct subscriber *actor,
                     struct inode_id id, enum notice_kind kind);
/* Lets old interests lapse. One thread at a time. */
void interests_age(struct interests *interests);
