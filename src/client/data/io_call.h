/* What reads and writes share: cutting a large one into parts that travel side by side, over
 * several paths and so that the two machines work at once. Private to src/client. */
#pragma once

#include "client/call/call.h"

struct io_call {
	struct call call;
	struct extent extent;
	uint64_t moved;
	bool is_split;
	bool was_early; /* it has been sent back, to follow the writes before it */
	unsigned parts_left;
};

static inline struct io_call *io_call_of(struct call *call)
{
	return container_of(call, struct io_call, call);
}

/* Sets the call's file, offset and extent. */
void io_call_init(struct io_call *io, struct file *file, uint64_t offset, size_t length);
/* For `prepare` and `amend`. */
bool io_call_split(struct call *call);
bool io_call_add_order(struct call *call);
/* To begin `finish`: sets `moved`, and returns false if it has sent the rest of a short write. */
bool io_call_finish(struct call *call);

/* For a `prepare` that makes parts of its own. The call ends when they have. */
void io_call_begin_parts(struct io_call *io);
struct call *io_call_new_part(struct io_call *io, const struct call_type *type, enum op op,
                              struct extent extent);
void io_call_end_parts(struct io_call *io);
