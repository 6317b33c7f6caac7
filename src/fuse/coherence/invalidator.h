/* Telling the kernel what to drop from its caches. That can wait for a lock whose holder waits for
 * one of our replies, so it has a thread of its own.
 *
 * Requests have another. Expiring a name waits for its directory, which an unlink holds while it
 * waits for the file, which an append holds until its request is done. */
#pragma once

#include "fuse/state.h"

int invalidator_new(struct mount *mount, struct invalidator **invalidator);
/* Needs the readers still reading. Afterwards requests pass through with nothing dropped. */
void invalidator_stop(struct invalidator *invalidator);
/* After the client is freed. */
void invalidator_free(struct invalidator *invalidator);

#define NO_PAGES UINT64_MAX /* as an offset */

/* Writes back and drops the node's pages from `offset` on, and its attributes. Then `done` is
 * posted to the loop. */
struct page_drop {
	struct node *node;
	uint64_t offset;
	bool follows_lock;
	struct loop *loop;
	struct post done;
	struct list link;
};

void invalidator_drop_pages(struct invalidator *invalidator, struct page_drop *drop);
/* This alone never waits, so a reader may do it itself. */
void invalidate_attributes(struct mount *mount, const struct node *node);
