/* Every tenant, and which of them care about which objects.
 *
 * A client may cache millions of files, so who cares is not recorded exactly. Each tenant has one
 * of 64 seats, and a Bloom filter of fixed size maps an object to a set of seats. A tenant thus
 * gets every notice that it needs, and now and then one that it does not. Any thread may use these.
 */
#pragma once

#include "server/session/session.h"

#define ROSTER_SEATS 64
/* How long an interest lasts: a long grant, and time for the reply to arrive. */
#define INTEREST_NS ((GRANT_LONG_MS + 15000) * NS_PER_MS)

struct roster {
	pthread_rwlock_t lock;
	struct list seats[ROSTER_SEATS];
	unsigned seated[ROSTER_SEATS];

	/* Interests go into the current filter. The other is emptied when they change places. */
	_Atomic uint64_t *filters[2];
	atomic_uint current;
	uint64_t rotated_ns;
};

void roster_init(struct roster *roster);
void roster_fini(struct roster *roster);
void roster_add(struct roster *roster, struct tenant *tenant);
void roster_remove(struct roster *roster, struct tenant *tenant);
/* Stops at the first visit that returns true, and says whether one did. */
bool roster_visit(struct roster *roster, bool (*visit)(struct tenant *tenant, void *context),
                  void *context);

/* For INTEREST_NS or more, the tenant is told of the object's changes, or with NOTICE_UNLOCKED of
 * its locks' releases. */
void roster_subscribe(struct roster *roster, const struct tenant *tenant, struct inode_id id,
                      enum notice_kind kind);
/* Tells of what `actor` did. It hears of its own releases, but not of its own changes. */
void roster_tell(struct roster *roster, const struct tenant *actor, struct inode_id id,
                 enum notice_kind kind);
/* Lets old interests lapse. One thread at a time. */
void roster_age(struct roster *roster);
