/* Telling the kernel what to drop from its caches. That can wait for a lock whose holder waits for
 * one of our replies, so it has a thread of its own.
 *
 * Jobs have another. Expiring a name waits for its directory, which an unlink holds while it waits
 * for the file, which an append holds until its job is done. */
#pragma once

#include "fuse/request.h"

int invalidator_new(struct mount *mount, struct invalidator **invalidator);
/* Needs the stations still reading. Afterwards jobs pass through with nothing dropped. */
void invalidator_stop(struct invalidator *invalidator);
/* After the client is freed. */
void invalidator_free(struct invalidator *invalidator);

#define NO_PAGES UINT64_MAX /* as an offset */

/* Writes back and drops job->node's pages from `offset` on, and its attributes. Then `after` runs
 * on the job's station. */
void invalidator_drop_pages(struct job *job, uint64_t offset, void (*after)(struct job *));
/* This alone never waits, so a station may do it itself. */
void invalidate_attributes(struct mount *mount, const struct node *node);
