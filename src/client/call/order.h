/* The order of calls on one file.
 *
 * A write may be answered before the server has it, and requests overtake each other on different
 * lanes and paths. So calls queue on their node: each says which extent it `awaits`, and which it
 * `holds`, and is not sent while an earlier call holds any of what it awaits. Private to
 * src/client. */
#pragma once

#include "client/call/call.h"

/* Locks lie past the last byte, so that they are ordered among themselves and hold up no I/O. */
#define ALL_LOCKS ((struct extent){ALL_BYTES.end + 1, UINT64_MAX})
/* So do a ring's writes that have yet to start, which only a close, a sync or a lock waits for. */
#define QUEUED_WRITES ((struct extent){ALL_BYTES.end, ALL_LOCKS.start})
#define ALL_WRITES ((struct extent){0, ALL_LOCKS.start})
#define EVERYTHING ((struct extent){0, UINT64_MAX})

/* With the client's lock held, before call_start(). */
void order_join(struct call *call, struct node *node, struct extent awaits, struct extent holds);
/* The same for a write that is not an append. If it would extend the file over earlier writes that
 * are still pending, this sets call->after or has it await them. */
void order_join_write(struct call *call, bool may_be_behind);
void order_leave_locked(struct call *call);

/* These take the lock. */
void order_leave(struct call *call);
/* If true, the call is dispatched when its turn comes. */
bool order_must_wait(struct call *call);
/* Returns false if its turn has just come, and the dispatch is on its way. */
bool order_stop_waiting(struct call *call);
