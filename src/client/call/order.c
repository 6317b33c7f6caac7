#include "client/call/order.h"

static bool is_held_up(const struct call *call, const struct activity *activity)
{
	list_for_each(earlier, &activity->order, struct call, order_link) {
		if (earlier == call)
			break;
		if (extents_overlap(earlier->holds, call->awaits))
			return true;
		/* At the server it would only wait for that one, and keep a slot from it. */
		if (call->after && earlier->blocked && earlier->holds.end == call->after)
			return true;
	}
	return false;
}

void order_join(struct call *call, struct node *node, struct extent awaits, struct extent holds)
{
	/* Most calls hold nothing, and find nothing to wait for. */
	if (!holds.end && (!node->activity || list_is_empty(&node->activity->order)))
		return;

	struct activity *activity = activity_get(node);

	if (!call->subject)
		call->subject = node_get(node);
	call->awaits = awaits;
	call->holds = holds;
	activity->write_count += call->request.op == OP_WRITE;
	activity->lock_call_count += call->request.op == OP_LOCK;
	list_append(&activity->order, &call->order_link);
}

void order_join_write(struct call *call, bool may_be_behind)
{
	struct node *node = call->file->node;
	uint64_t size = cache_server_size(node);
	struct extent awaits = call->extent;

	call->may_be_behind = may_be_behind;
	call->extends = call->extent.end > size;
	list_for_each(earlier, &node->activity->order, struct call, order_link) {
		if (!call->extends)
			break;
		if (earlier->request.op != OP_WRITE || earlier->holds.end <= size ||
		    earlier->holds.end > call->extent.start)
			continue;
		/* The server orders the writes of one open file. */
		if (earlier->file == call->file)
			call->after = MAX(call->after, earlier->holds.end);
		else if (earlier->may_be_behind)
			awaits.start = MIN(awaits.start, earlier->holds.start);
	}
	order_join(call, node, awaits, call->extent);
}

static void unblock(struct call *call)
{
	call->blocked = false;
	call->subject->activity->blocked_count--;
}

void order_leave_locked(struct call *call)
{
	if (!list_is_linked(&call->order_link))
		return;

	struct activity *activity = call->subject->activity;

	list_remove(&call->order_link);
	activity->write_count -= call->request.op == OP_WRITE;
	activity->lock_call_count -= call->request.op == OP_LOCK;
	list_for_each(later, &activity->order, struct call, order_link) {
		if (!activity->blocked_count || !call->holds.end)
			break;
		if (later->blocked &&
		    (later->after || extents_overlap(later->awaits, call->holds)) &&
		    !is_held_up(later, activity)) {
			unblock(later);
			call_resume(later, call_dispatch);
		}
	}
	activity_put(call->subject);
}

void order_leave(struct call *call)
{
	client_lock(call->lane->client);
	order_leave_locked(call);
	client_unlock(call->lane->client);
}

static void hurry_deferred_writes(const struct call *call)
{
	list_for_each(earlier, &call->subject->activity->order, struct call, order_link)
		if (earlier->was_deferred)
			loop_post(earlier->lane->loop, &earlier->lane->deferred_awaited);
}

bool order_must_wait(struct call *call)
{
	client_lock(call->lane->client);

	bool wait = is_held_up(call, call->subject->activity);

	if (wait) {
		call->blocked = true;
		call->state = CALL_AWAITING_TURN;
		call->subject->activity->blocked_count++;
		hurry_deferred_writes(call);
	}
	client_unlock(call->lane->client);
	return wait;
}

bool order_stop_waiting(struct call *call)
{
	client_lock(call->lane->client);

	bool was_blocked = call->blocked;

	if (was_blocked)
		unblock(call);
	client_unlock(call->lane->client);
	return was_blocked;
}
