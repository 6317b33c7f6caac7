/* What the cache needs of the kernel, or of whatever else caches the client's replies. */
#pragma once

#include "client/state/node.h"

/* The kernel acts on a reply when the program that asked wakes, and never says when that was. So an
 * invalidation can overtake a reply. Where that matters we allow for the first of these, and repeat
 * the invalidation after each. */
#define WAKE_NS (40 * NS_PER_MS)
#define LATE_WAKE_NS NS_PER_S

enum follow {
	FOLLOW_MOVES = BIT(0), /* of directories that programs work in */
	FOLLOW_RIGHTS = BIT(1),
};

struct kernel_ops {
	/* These three run with the client's lock held, and must not wait. */
	void (*drop_attributes)(void *owner, const struct node *node);
	/* Asks for one call of client_invalidate(), on a thread that may wait. */
	void (*wake)(void *owner);
	/* Optional: asks for work that goes through the mount itself. */
	void (*follow)(void *owner, enum follow what);

	/* These may wait for a page or a directory, and so for one of our replies. */

	/* Writes back and drops these pages, if any, and drops the attributes. */
	void (*drop_pages)(void *owner, const struct node *node, struct extent pages);
	/* Raises the file's size to this, whatever replies are on their way. */
	void (*extend)(void *owner, const struct node *node, uint64_t size);
	/* The same, with all the file's bytes. Returns whether it worked. */
	bool (*store)(void *owner, const struct node *node, struct span contents);
	/* NULL if the kernel cannot, and names are then granted for 1 s. */
	void (*expire_name)(void *owner, const struct node *parent, const char *name);
};

/* Before any call. With NULL, `wake` is not called again and nothing waits for an invalidation. */
void client_set_kernel(struct client *client, const struct kernel_ops *ops, void *owner);
/* Does one object's invalidation. Any number of threads may be in it. */
void client_invalidate(struct client *client);
