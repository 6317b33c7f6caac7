/* Byte-range locks and flock. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* With the protocol's LOCK_* flags: the kernel has just written the file's mappings back. */
#define LOCK_AT_CLOSE BIT(31)

/* Locks or unlocks, after the file's pending writes. `flags` are LOCK_FLOCK and LOCK_WAITING. A
 * waiter sleeps here and asks again, so it has nothing of the server's or the network's. */
void client_lock_range(const struct requester *from, struct file *file, const struct lock *lock,
                       uint32_t flags);
/* Gives reply.lock. */
void client_test_lock(const struct requester *from, struct file *file, const struct lock *lock);

/* The rest is private to src/client. */

/* The kernel has released the file, so its locks end. */
void lock_release_file(struct client_lane *lane, struct file *file);
void lock_wake_waiters(struct client *client, struct node *node);
