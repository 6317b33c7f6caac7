/* Cutting a large read or write into requests that travel side by side: over several paths, and so
 * that the two machines work at once. Private to src/client. */
#pragma once

#include "client/call/call.h"

/* A `prepare` for a read or write of call->extent. */
bool split_call(struct call *call);
/* To begin its `finish`: sets call->moved, and returns false if it has sent the rest of a short
 * write. */
bool split_finish(struct call *call);
