/* Small writes to one file that have been answered share a request. Whatever that did not write is
 * sent again alone, and meets its own error that way. */
#include "client/data/write.h"

struct batch_call {
	struct call call;
	struct list members;
};

static const struct call_type batch_type = {
	.size = sizeof(struct batch_call), .amend = io_call_add_order, .own_status = STATUS_EARLY};

static void batch_done(struct call *batch)
{
	struct list *members = &container_of(batch, struct batch_call, call)->members;
	uint64_t left = batch->error ? 0 : batch->reply.length;

	for (struct call *call; (call = list_pop(members, struct call, wait_link));) {
		call->reply.length = MIN(left, call->request.data.length);
		call->reply.signs = batch->reply.signs;
		call->is_unsure = batch->is_unsure;
		left -= call->reply.length;
		if (call->reply.length || batch->is_unsure || batch->error == -EIO)
			call_end(call, batch->error);
		else
			call_dispatch(call);
	}
}

/* The server checks only for the first that the file has grown far enough, so a write that it waits
 * for cannot come behind it. */
static bool may_follow(struct call *call, const struct call *first, uint64_t reached)
{
	return call->file == first->file && call->turn.after <= reached &&
	       io_call_of(call)->extent.end > first->turn.after;
}

/* Moves `first`, and the deferred writes that may follow it, into the batch. */
static void fill(struct call *batch, struct call *first)
{
	struct list *members = &container_of(batch, struct batch_call, call)->members;
	struct writer writer = writer_of(batch->bulk, batch->memory_size);
	uint64_t reached = first->turn.after;

	list_init(members);
	list_prepend(&batch->lane->deferred, &first->wait_link);
	list_for_each(call, &batch->lane->deferred, struct call, wait_link) {
		if (!may_follow(call, first, reached))
			continue;
		list_remove(&call->wait_link);
		list_append(members, &call->wait_link);
		batch->overhead += PIECE_HEAD_SIZE;
		batch->hints |= call->hints;
		REQUIRE(piece_write(&writer,
		                    &(struct piece){call->request.offset, call->request.data}));
		reached = MAX(reached, io_call_of(call)->extent.end);
	}
	batch->request.data = span_of(batch->bulk, writer.length);
}

static bool has_followers(struct call *first)
{
	list_for_each(call, &first->lane->deferred, struct call, wait_link)
		if (may_follow(call, first, MAX(first->turn.after, io_call_of(first)->extent.end)))
			return true;
	return false;
}

/* It does not wait for memory, which later calls may have while they wait for these writes. */
struct call *batch_gather(struct call *first)
{
	void *memory = has_followers(first) ? pool_get(first->lane->pool, NET_TRANSFER_MIN) : NULL;

	if (!memory)
		return first;

	struct requester from = {.lane = first->lane,
	                         .tid = first->tid,
	                         .caller.uid = first->request.caller.uid,
	                         .done = batch_done};
	struct call *batch = call_new(&from, &batch_type, OP_WRITE_BATCH);

	call_set_file(batch, first->file);
	batch->request.offset = first->request.offset;
	batch->turn.after = first->turn.after;
	batch->memory = batch->bulk = memory;
	batch->memory_size = NET_TRANSFER_MIN;
	fill(batch, first);
	if (batch->request.data.length <= INLINE_DATA_MAX)
		batch->bulk = NULL;
	return batch;
}
