/* Calls that nobody waits for: releases, and a stream of small writes that have been answered. They
 * leave with the lane's next request, or when a call waits for them, or in a moment.
 *
 * Writes to one file then share a request. Whatever that did not write is sent again alone, and
 * meets its own error that way. */
#include "client/call/internal.h"

/* Long enough for a slow machine to fill a batch, and well within the time that a change may take
 * to show. */
#define DEFER_NS (16 * NS_PER_MS)
#define DEFERRED_MAX (NET_TRANSFER_MIN / (PIECE_HEAD_SIZE + INLINE_DATA_MAX))

static void batch_done(struct call *batch)
{
	uint64_t left = batch->error ? 0 : batch->reply.length;

	for (struct call *call; (call = list_pop(&batch->members, struct call, wait_link));) {
		call->reply.length = MIN(left, call->request.data.length);
		call->reply.near_full = batch->reply.near_full;
		call->unsure = batch->unsure;
		left -= call->reply.length;
		if (call->reply.length || batch->unsure || batch->error == -EIO)
			call_end(call, batch->error);
		else
			call_dispatch(call);
	}
}

/* The server checks only for the first that the file has grown far enough. */
static bool may_follow(const struct call *call, const struct call *first, uint64_t reached)
{
	return call->file == first->file && call->after <= reached;
}

/* Moves `first`, and the deferred writes that may follow it, into the batch. Its extent is as long
 * as their bytes. */
static void fill(struct call *batch, struct call *first)
{
	struct writer writer = writer_of(batch->bulk, batch->memory_size);
	uint64_t reached = first->after;

	list_prepend(&batch->lane->deferred, &first->wait_link);
	list_for_each(call, &batch->lane->deferred, struct call, wait_link) {
		if (!may_follow(call, first, reached))
			continue;
		list_remove(&call->wait_link);
		list_append(&batch->members, &call->wait_link);
		batch->extent.end += call->request.data.length;
		REQUIRE(piece_write(&writer,
		                    &(struct piece){call->request.offset, call->request.data}));
		reached = MAX(reached, call->extent.end);
	}
	batch->request.data = span_of(batch->bulk, writer.length);
}

static bool has_followers(const struct call *first)
{
	list_for_each(call, &first->lane->deferred, struct call, wait_link)
		if (may_follow(call, first, MAX(first->after, first->extent.end)))
			return true;
	return false;
}

/* Returns the call to send: `first` itself, or a batch that begins with it. That does not wait for
 * memory, which later calls may hold while they wait for these writes. */
static struct call *gather(struct call *first)
{
	void *memory = first->request.op == OP_WRITE && has_followers(first)
	                       ? pool_get(first->lane->pool, NET_TRANSFER_MIN)
	                       : NULL;

	if (!memory)
		return first;

	struct call *batch = call_new(first->lane, batch_done, NULL);

	call_set_file(batch, OP_WRITE_BATCH, first->file);
	batch->is_ours = true;
	batch->tid = first->tid;
	batch->request.caller.uid = first->request.caller.uid;
	batch->request.offset = first->request.offset;
	batch->after = first->after;
	batch->memory = batch->bulk = memory;
	batch->memory_size = NET_TRANSFER_MIN;
	list_init(&batch->members);
	fill(batch, first);
	if (batch->request.data.length <= INLINE_DATA_MAX)
		batch->bulk = NULL;
	return batch;
}

void calls_send_deferred(struct client_lane *lane)
{
	timer_stop(lane->loop, &lane->deferred_due);
	for (struct call *call; (call = list_pop(&lane->deferred, struct call, wait_link));)
		call_submit(gather(call));
	lane->deferred_count = 0;
}

static void deferred_are_due(struct timer *timer)
{
	calls_send_deferred(container_of(timer, struct client_lane, deferred_due));
}

static void deferred_are_awaited(struct post *post)
{
	calls_send_deferred(container_of(post, struct client_lane, deferred_awaited));
}

void calls_init(struct client_lane *lane)
{
	list_init(&lane->running);
	list_init(&lane->spare);
	list_init(&lane->deferred);
	lane->deferred_due.fire = deferred_are_due;
	lane->deferred_awaited.run = deferred_are_awaited;
}

void call_send_with_next(struct call *call)
{
	struct client_lane *lane = call->lane;

	list_append(&lane->deferred, &call->wait_link);
	if (++lane->deferred_count >= DEFERRED_MAX)
		calls_send_deferred(lane);
	else if (!timer_is_running(&lane->deferred_due))
		timer_start(lane->loop, &lane->deferred_due, DEFER_NS);
}
