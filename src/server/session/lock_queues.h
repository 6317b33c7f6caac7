/* Who waits for which lock, in order of arrival.
 *
 * A waiter asks again when it is told to, and now and then by itself. A release tells only those
 * whose turn it is, and keeps the lock from later waiters for a moment. None of this decides who
 * holds a lock, so a waiter that is forgotten loses only its place. Any thread may use these. */
#pragma once

#include "server/notify/subscriber.h"

struct lock_queues {
	pthread_mutex_t mutex;
	struct hash by_file;
	struct list by_age; /* waiters, by when they last asked */
};

struct lock_claim {
	struct subscriber *subscriber;
	struct inode_id id;
	struct lock lock;
	bool is_flock;
};

void lock_queues_init(struct lock_queues *queues);
void lock_queues_fini(struct lock_queues *queues);

/* Takes a place, or keeps it. Returns whether to try for the lock: not if it is another's turn. */
bool lock_queues_join(struct lock_queues *queues, const struct lock_claim *claim);
/* After a conflict. Returns whether another waiter for those bytes is ahead. */
bool lock_queues_stay(struct lock_queues *queues, const struct lock_claim *claim);
void lock_queues_leave(struct lock_queues *queues, const struct lock_claim *claim);

/* `actor` has released a lock on the file. */
void lock_queues_wake(struct lock_queues *queues, const struct subscriber *actor,
                      struct inode_id id);
void lock_queues_forget(struct lock_queues *queues, const struct subscriber *subscriber);
/* Forgets those who have stopped asking. */
void lock_queues_sweep(struct lock_queues *queues);
