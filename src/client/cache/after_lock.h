/* The delay after a lock is taken, in which the user is not told to drop anything of the file.
 *
 * The lock's taker must learn the size that the last holder left, and the notice of that holder's
 * writes is usually still on its way. The kernel ignores attributes that crossed an invalidation,
 * and goes on with its old size: a read would end early, and a seek to the end would fall short.
 *
 * Taking a lock drops everything. So until the user caches something again there is nothing to
 * drop, and after that, dropping waits briefly for the size to arrive. */
#pragma once

#include "util/list.h"

struct client;
struct node;

struct after_lock {
	bool size_is_owed, nothing_is_cached;
	uint64_t until_ns;
	unsigned postponed; /* enum invalidation_part */
	struct node *node;
	struct list link; /* while anything is postponed */
};

/* Call just before dropping all of an open file, and never between taking an invalidation and
 * dropping its pages. */
void client_delay_after_lock(struct client *client, struct node *node);

/* The rest is private to src/client, and needs the client's lock. */

/* The user is about to cache pages of an open file. */
void after_lock_note_pages(struct node *node);
void after_lock_note_size_asked(struct node *node);
/* Attributes have come. Returns whether they may have a grant. */
bool after_lock_note_attributes(struct node *node);

/* Returns those of the parts that the user must drop now. */
unsigned after_lock_filter(struct client *client, struct node *node, unsigned parts);
/* Reports again what was postponed, for a node's last close or for delays that are over. */
void after_lock_end(struct client *client, struct node *node);
void after_lock_end_due(struct client *client);
