/* What the files of this room share. */
#pragma once

#include "client/call/call.h"

/* How often a call is sent again after the server had lost its node or file. */
#define RECOVERIES_MAX 8

/* Runs `done` and frees the call. */
void call_conclude(struct call *call);

/* checks.c */

/* Puts call->checks in the request. Returns false if they fail here already. */
bool checks_add(struct call *call);
void checks_note_end(struct call *call);
/* These take the call: after STATUS_UNHEARD, and in place of call_conclude() after -ESTALE. */
void checks_await_notices(struct call *call);
void checks_conclude_stale(struct call *call);

/* send.c */

/* The size of the data that the request carries, or the most that its reply may. */
size_t call_payload_length(const struct call *call);
/* Ends in call_end(), or in call_dispatch() if the server asks for something to be mended first. */
void call_send(struct call *call);
/* The same, leaving the deferred calls where they are. */
void call_submit(struct call *call);

/* batch.c */

void calls_send_deferred(struct client_lane *lane);

/* recover.c. Each takes the call, and later dispatches or ends it. */

void recover_file(struct call *call, struct file *file);
void recover_nodes(struct call *call);
