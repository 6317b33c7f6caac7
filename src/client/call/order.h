/* The order of calls on one file.
 *
 * A write may be answered before the server has it, and requests overtake each other on different
 * lanes and paths. So calls take turns on their node: each says which extent it `awaits`, and which
 * it `claims`, and is not sent while an earlier turn claims any of what it awaits. */
#pragma once

#include "client/state/file.h"

/* Locks lie past the last byte, so that they are ordered among themselves and delay no I/O. */
#define ALL_LOCKS ((struct extent){ALL_BYTES.end + 1, UINT64_MAX})
/* So do a ring's writes that have yet to start, which only a close, a sync or a lock waits for. */
#define QUEUED_WRITES ((struct extent){ALL_BYTES.end, ALL_LOCKS.start})
#define ALL_WRITES ((struct extent){0, ALL_LOCKS.start})
#define EVERYTHING ((struct extent){0, UINT64_MAX})

/* The owner sets the first two. The rest are guarded by the node's lock. */
struct turn {
	struct client_lane *lane;
	struct post came;  /* posted to that lane, after order_must_wait() has returned true */
	struct node *node; /* referenced while it is in the order, and otherwise NULL */
	struct list link;
	struct extent awaits, claims;
	bool is_blocked;

	/* A write's. */
	const struct file *writer;
	uint64_t after; /* the size that earlier writes must have given the file, or 0 */
	bool extends, may_be_behind, is_deferred;
};

/* These two need the node's lock. */
void order_join(struct turn *turn, struct node *node, struct extent awaits, struct extent claims);
/* For a write that is not an append. If it would extend the file over earlier writes that are still
 * pending, this sets turn->after or has it await them. */
void order_join_write(struct turn *turn, struct file *file, struct extent extent);

/* These take the lock, and do nothing for a turn that is in no order. */
void order_leave(struct turn *turn);
bool order_must_wait(struct turn *turn);
/* Returns false if the turn has just come, and its post is on its way. */
bool order_stop_waiting(struct turn *turn);
