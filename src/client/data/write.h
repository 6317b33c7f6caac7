/* What write.c shares with the two other forms in which writes travel. Private to src/client. */
#pragma once

#include "client/data/data.h"
#include "client/data/io_call.h"

struct write_call {
	struct io_call io;
	enum write_route route;
	uint32_t flags; /* WRITE_BEHIND and WRITE_CONTINUES */
	bool is_behind; /* it has been answered, and the server may not have it */
	bool must_await_drops, has_set_id;
	uint64_t deadline_ns; /* for those drops */
	struct list unanswered_link;
	uint32_t changed_chunks; /* a bit for each: see merge.c */
};

static inline struct write_call *write_of(struct call *call)
{
	return container_of(call, struct write_call, io.call);
}

/* batch.c: a `gather`, for small writes to one file that have been deferred. */
struct call *batch_gather(struct call *first);

/* merge.c: for pages that a mapping has written back. The first needs the node's lock, and makes
 * the call's data what the second sends, at its turn. */
void merge_encode(struct write_call *write);
void merge_send(struct write_call *write);
