/* The locks that this client holds on one node: to reclaim them, to know what a close must drop,
 * and to settle conflicts among its own users without asking. Call these with the node's lock
 * held. */
#pragma once

#include "client/state/node.h"

struct file;

struct held {
	struct list link;
	struct lock lock;
	struct file *file; /* through which it was taken */
	bool is_flock;
	/* The request's outcome is unknown. It only obliges a close to unlock. */
	bool is_doubtful;
};

/* Sets the owner's range to the lock's type, or clears it. */
void held_apply(struct activity *activity, const struct lock *lock, struct file *file,
                bool is_flock);
void held_add_doubt(struct activity *activity, const struct lock *lock, struct file *file,
                    bool is_flock);
void held_drop_file(struct activity *activity, const struct file *file);

bool held_by(const struct activity *activity, uint64_t owner, bool is_flock);
/* Another owner's lock that stands in this one's way, or NULL. */
const struct held *held_conflict(const struct activity *activity, const struct lock *lock,
                                 bool is_flock);
/* One that was taken through this file, or NULL. */
const struct held *held_through(const struct activity *activity, const struct file *file);
/* An unlock of it, and of all its owner's others unless another file took one of them. */
struct lock held_widest_unlock(const struct activity *activity, const struct held *held);
/* A copy of those taken through this file, to be freed. */
struct held *held_copy(const struct activity *activity, const struct file *file, size_t *count);
