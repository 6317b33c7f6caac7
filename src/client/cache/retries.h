/* Which names a call must have checked, and recognising the kernel's second try at it.
 *
 * Told ESTALE, the kernel walks the path again with no cache and repeats the system call, once: a
 * second ESTALE would reach the program. That second try is not marked, so we remember which
 * threads were told ESTALE, and where their walk then led. Threads outside our PID namespace all
 * have id 0, so their calls are always checked, and we see to it that a second try passes.
 *
 * Call these with the client's lock held. */
#pragma once

#include "client/cache/cache.h"

enum name_check {
	CHECK_PLACE = BIT(0),     /* the node still has its name */
	CHECK_FIRST_TRY = BIT(1), /* it is one for sure, and the file must not have shrunk */
	CHECK_PATH = BIT(2),      /* no directory or link on the way is known to have changed */
	CHECK_UNHEARD = BIT(3),   /* nor may have, in a notice that we have yet to hear */
	/* It may be a second try all the same, so only a lookup shows that another follows it. */
	CHECK_AFTER_MISS = BIT(4),
};

/* For a call on this node, or on this name in it. It uses up the thread's second try. It may set
 * *since, if only later changes of the path matter. */
unsigned retries_choose_checks(struct client *client, uint32_t tid, struct node *node,
                               struct span name, struct fresh_walk *since);
/* The thread is about to be told ESTALE. `refused` is the node of a call that failed its `checks`.
 */
void retries_expect(struct client *client, uint32_t tid, struct node *refused, unsigned checks);
/* A call has ended that may have held up second tries since then. */
void retries_note_outage(struct client *client, uint64_t began_ns);
/* Before the lookup is stored. `entry` is NULL if it failed, and may have its name's grant cut. */
void retries_note_lookup(struct client *client, uint32_t tid, const struct node *parent,
                         struct span name, struct entry *entry, struct asked asked);

/* A failed lookup makes the kernel drop a directory, with the working directories and mounts below
 * it. So if one is cached there, this returns it as if found, and the error is kept for the
 * thread's request for its attributes, which comes next. */
struct node *retries_defer_error(struct client *client, uint32_t tid, uint32_t uid,
                                 struct node *parent, struct span name, int error,
                                 struct entry *entry);
int retries_take_error(struct client *client, uint32_t tid, uint32_t uid, const struct node *node);

void retries_carry(struct archive *archive, struct client *client);
