/* What the cache needs of the kernel. No lock is held in any of these but `follow`. */
#pragma once

#include "client/state/node.h"
#include "util/loop/workers.h"

enum follow {
	FOLLOW_MOVES = BIT(0), /* of directories that programs work in */
	FOLLOW_RIGHTS = BIT(1),
};

enum locking {
	LOCKING_UNDER_WAY,
	LOCKING_BLOCKED, /* another thread has the lock */
	LOCKING_FAILED,  /* the file is out of our reach */
};

struct kernel_ops {
	/* Asks for work that goes through the mount itself, and does not wait for it. */
	void (*follow)(void *owner, enum follow what);
	/* Whether a thread that we have woken has run since the first time of asking. *runtime_ns
	 * is 0 then, and is kept for the next. With `awaits_locks`, one that waits for a page
	 * has not. */
	bool (*has_run)(uint32_t tid, bool awaits_locks, uint64_t *runtime_ns);
	bool (*awaits_page)(uint32_t tid);

	/* The rest may wait for a page or a directory, and so for one of our replies. */

	/* Writes back and drops these pages, if any, and drops the attributes. Returns false if the
	 * kernel has no such inode. */
	bool (*drop)(void *owner, const struct node *node, struct extent pages);
	/* Raises the file's size to this, whatever replies are on their way. */
	void (*extend)(void *owner, const struct node *node, uint64_t size);
	/* The same, with all the file's bytes. Returns whether it worked. */
	bool (*store)(void *owner, const struct node *node, struct span contents);
	/* Has a thread of ours take the inode's lock and call cache_await_raise(), and says how far
	 * that has got. *has_started is false at first, and is kept for the next time of asking. */
	enum locking (*lock)(void *owner, struct node *node, bool *has_started);
	/* Lowers the file's size to *size or less, and sets its mode and owner. It waits for no
	 * page. After -ETIMEDOUT it should be asked again. */
	int (*probe)(void *owner, struct node *node, const _Atomic uint64_t *size);
	/* NULL if the kernel cannot, and names are then granted for 1 s. */
	void (*expire_name)(void *owner, const struct node *parent, const char *name);
};

/* Before any call. With NULL, nothing more is given to the workers, and nothing waits for them. */
void cache_set_kernel(struct client *client, const struct kernel_ops *ops, void *owner,
                      struct workers *workers);
/* On a lane, for the kernel's request that `probe` has caused. With `is_lookup` it counts one.
 * Otherwise attributes->size is what the kernel has now. */
void cache_answer_probe(struct client *client, struct node *node, bool is_lookup, uint32_t tid,
                        struct attributes *attributes);
/* The thread has made a request, so it has acted on every earlier reply. */
void cache_thread_is_back(struct client *client, uint32_t tid);
