/* Byte-range locks and flock. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* Locks or unlocks, after the file's pending writes. `flags` are LOCK_FLOCK and LOCK_WAITING. A
 * waiter sleeps here and asks again, so it holds nothing of the server's or the network's. */
void client_lock_range(struct call *call, struct file *file, const struct lock *lock,
                       uint32_t flags);
/* Gives call->reply.lock. */
void client_test_lock(struct call *call, struct file *file, const struct lock *lock);

/* The rest is private to src/client. */
void lock_release_file(struct client_lane *lane, struct file *file);
/* With the client's lock held. */
void lock_wake_waiters(struct node *node);
