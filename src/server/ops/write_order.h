/* Keeps a file from growing over bytes that are still on their way.
 *
 * Writes travel side by side, and overtake each other. One that says WRITE_IN_ORDER waits here,
 * with its data, until the file has grown to where the writes before it end. It is sent back with
 * STATUS_EARLY if they fail or are slow, or if waiting could deny them a buffer. */
#pragma once

#include "server/ops/op.h"

/* Whether the write must wait. On a loop, only for a file on a local file system. */
bool write_is_early(struct server_op *op);
/* On the op's loop, for a write that is early. Returns WOULD_BLOCK if it should run again now,
 * -STATUS_EARLY, or UNDER_WAY, after which op_continue() is called with one of the others. */
int write_await_earlier(struct server_op *op);
/* From any thread, after each write. `end` is where it stopped. */
void write_has_ended(struct open_file *file, uint64_t end, bool failed);
