/* What the files of this room share. */
#pragma once

#include "client/call/call.h"

/* How often a call is sent again after the server had lost its node or file. */
#define RECOVERIES_MAX 8

/* call.c */

/* Runs the type's last step and `done`, and frees the call. */
void call_conclude(struct call *call);

/* checks.c */

/* Puts the checks in the request. */
void checks_add(struct call *call);
/* These take the call: after STATUS_UNHEARD, and in place of call_conclude() after -ESTALE. */
void checks_hear_more(struct call *call);
void checks_conclude_stale(struct call *call);

/* barrier.c */

/* Returns true if it has taken the call, which it concludes later. */
bool barrier_begin(struct call *call);

/* send.c */

/* The size of the data that the request carries, or the most that its reply may. */
size_t call_payload_length(const struct call *call);
/* Ends in call_end(), or in call_dispatch() if the server asks for something to be mended first. */
void call_send(struct call *call);

/* recover.c. Each takes the call, and later dispatches or ends it. */

void recover_file(struct call *call, struct file *file);
void recover_nodes(struct call *call);
