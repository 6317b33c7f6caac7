/* A call's trip to the server and back. */
#include "client/cache/pages.h"
#include "client/call/internal.h"
#include "util/log.h"

#define GRACE_RETRY_NS (100 * NS_PER_MS)
/* Long enough for a slow machine to fill a batch of writes, and well within the time that a change
 * may take to show. */
#define DEFER_NS (16 * NS_PER_MS)
#define DEFERRED_MAX (NET_TRANSFER_MIN / (PIECE_HEAD_SIZE + INLINE_DATA_MAX))

_Static_assert(REQUEST_HEAD_MAX + INLINE_DATA_MAX <= NET_BODY_WITH_BULK_MAX,
               "any head may go with bulk data");

static bool has_trait(const struct call *call, unsigned traits)
{
	return op_table[call->request.op].traits & traits;
}

size_t call_payload_length(const struct call *call)
{
	return op_table[call->request.op].reply_fields & HAS_DATA ? call->request.length
	                                                          : call->request.data.length;
}

static void grace_may_be_over(struct timer *timer)
{
	call_dispatch(container_of(timer, struct call, timer));
}

/* Until the server has its release, a removed file keeps its room, and a program that has ended
 * cannot be written. */
static bool release_may_help(struct call *call, uint32_t status)
{
	bool lacks_room = (status == ENOSPC || status == EDQUOT) && call->releases_were_pending;

	if ((!lacks_room && status != ETXTBSY) || !call->may_await_room)
		return false;
	call->may_await_room = false;
	return true;
}

static void act_on_status(struct call *call)
{
	uint32_t status = call->reply.status;

	if (call->type->is_raw) {
		call_end(call, 0);
	} else if (status == STATUS_UNHEARD && (call->request.hints & HINT_CHECK_PATH)) {
		checks_hear_more(call);
	} else if (status && status == call->type->own_status) {
		call_end(call, -(int)status);
	} else if (status == STATUS_GRACE || release_may_help(call, status)) {
		call->state = CALL_AWAITING_GRACE;
		call->timer.fire = grace_may_be_over;
		timer_start(call->lane->loop, &call->timer, GRACE_RETRY_NS);
	} else if (status > STATUS_ERRNO_MAX && ++call->recoveries > RECOVERIES_MAX) {
		call_end(call, status == STATUS_LOST ? -ESTALE : -EIO);
	} else if (status == STATUS_LOST) {
		recover_nodes(call);
	} else if (status == STATUS_NOT_OPEN) {
		file_was_forgotten(call->lane->client, call->file, call->file_opens);
		file_was_forgotten(call->lane->client, call->file2, call->file2_opens);
		call_dispatch(call);
	} else if ((status == EACCES || status == EPERM) && call->recheck_caller &&
	           call->recheck_caller(call)) {
		call_dispatch(call);
	} else {
		/* The kernel would take ENOSYS to mean that it need never ask again. */
		call_end(call, status == ENOSYS            ? -EOPNOTSUPP
		               : status > STATUS_ERRNO_MAX ? -EIO
		                                           : -(int)status);
	}
}

static void end_without_reply(struct call *call, int error)
{
	enum op op = call->request.op;

	if (error == -EMSGSIZE && call->type->cuts_to_size) {
		call_dispatch(call); /* which cuts it to the new size */
		return;
	}
	if (error == -ENOTRECOVERABLE)
		log_warning(
			"the server restarted during a %s%s%s, and cannot tell whether it happened",
			op_table[op].name, call->buffers->name[0] ? " of " : "",
			call->buffers->name);
	if (error == -EPROTO)
		log_warning("the server's reply to a %s is malformed", op_table[op].name);
	call->is_unsure = true;
	call_end(call, call->type->is_raw ? error : error == -ECANCELED ? -EINTR : -EIO);
}

static int decode(struct call *call, const void *message, size_t length, uint32_t bulk_length)
{
	struct file_reply *reply = &call->reply;

	if (reply_decode(reply, call->request.op, message, length))
		return -EPROTO;
	if (reply->status)
		return 0;
	if (call->net.direction == BULK_TO_CLIENT && !reply->data.length)
		reply->data = span_of(call->bulk, bulk_length);

	bool bounded =
		(op_table[call->request.op].request_fields & HAS_LENGTH) && call->request.length;

	return (bounded || call->bulk) && reply->data.length > call->request.length ? -EPROTO : 0;
}

/* What the kernel writes back from a mapping comes from nobody. */
static uint32_t user_of(const struct call *call)
{
	return call->file && !call->tid ? call->file->opener.uid : call->request.caller.uid;
}

static uint64_t bytes_moved(const struct call *call)
{
	return has_trait(call, OP_READS)    ? call->reply.data.length
	       : has_trait(call, OP_WRITES) ? call->reply.length
	                                    : 0;
}

static void act_on_signs(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *changed = call->file2 ? call->file2 : call->file;

	if (changed && (call->reply.signs & SIGN_RECALLING)) {
		node_lock(client, changed->node);
		changed->node->activity->recalls++;
		node_unlock(client, changed->node);
	}
}

static void replied(struct request *net, int error, const void *message, size_t length,
                    uint32_t bulk_length)
{
	struct call *call = container_of(net, struct call, net);
	struct op_stats *stats = &call->lane->ops[call->request.op];

	call->state = CALL_WORKING;
	if (!error)
		error = decode(call, message, length, bulk_length);
	if (!has_trait(call, OP_STANDING)) {
		histogram_add(&stats->latency, loop_now_ns(call->lane->loop) - call->asked.at_ns);
		if (error || call->reply.status)
			counter_add(&stats->errors, 1);
		callers_count(&call->lane->client->callers, call->tid, user_of(call),
		              error ? 0 : bytes_moved(call));
	}
	if (error) {
		end_without_reply(call, error);
		return;
	}
	act_on_signs(call);
	act_on_status(call);
}

static unsigned request_flags(const struct call *call)
{
	unsigned traits = request_traits(&call->request);

	return (traits & OP_KEPT ? REQUEST_KEEP : 0) | (traits & OP_REDOABLE ? REQUEST_REDO : 0) |
	       (call->no_timeout ? REQUEST_NO_TIMEOUT : 0) |
	       (has_trait(call, OP_STANDING) && !call->type->is_raw ? REQUEST_STANDING : 0);
}

static void attach_payload(struct call *call)
{
	const struct file_request *request = &call->request;
	enum bulk_direction direction = request->data.length ? BULK_TO_SERVER : BULK_TO_CLIENT;
	uint32_t length = (uint32_t)call_payload_length(call);
	struct request *net = &call->net;

	net->overhead = call->overhead;
	if (call->bulk) {
		net->direction = direction;
		net->bulk = call->bulk;
		net->region = call->region;
		net->bulk_length = length;
		return;
	}
	net->tail = request->data.at;
	net->tail_length = request->data.length;
	if (has_trait(call, OP_READS | OP_WRITES)) {
		net->inline_direction = direction;
		net->inline_length = length;
	}
}

/* Returns false, having taken the call, unless the server has the file open. */
static bool ensure_open(struct call *call, struct file *file, unsigned *opens)
{
	if (!file || call->type->is_recovery || file_is_open(call->lane->client, file, opens))
		return true;
	recover_file(call, file);
	return false;
}

/* Whether the kernel keeps what a read or write moves is for that call to say. */
static uint16_t hints_of(const struct call *call)
{
	const struct client *client = call->lane->client;
	bool watches = client_takes_grants(client) && !has_trait(call, OP_READS | OP_WRITES);

	return call->hints | HINT_RECALLS | (watches ? HINT_WATCH : 0) |
	       (client_is_loose(client) ? HINT_LOOSE : 0);
}

static void submit(struct call *call)
{
	struct client_lane *lane = call->lane;
	struct call_buffers *buffers = call->buffers;
	struct writer head =
		writer_of((char *)buffers + offsetof(struct call_buffers, head),
	                  REQUEST_HEAD_MAX + (call->request.path.at ? INLINE_DATA_MAX : 0));

	if (!ensure_open(call, call->file, &call->file_opens) ||
	    !ensure_open(call, call->file2, &call->file2_opens))
		return;
	if (!call->type->is_raw)
		call->request.hints = hints_of(call);
	if (call->check.is_wanted)
		checks_add(call);
	if (call->type->amend && !call->type->amend(call))
		return;
	call->releases_were_pending = lane->client->releases || lane->client->pin_count;
	request_encode(&head, &call->request);
	if (head.failed) {
		call_end(call, -ENAMETOOLONG);
		return;
	}
	call->net = (struct request){.done = replied,
	                             .flags = request_flags(call),
	                             .head = buffers->head,
	                             .head_length = (uint32_t)head.length};
	attach_payload(call);
	call->asked = cache_ask(lane);
	call->state = CALL_SENT;
	if (!has_trait(call, OP_STANDING))
		counter_add(&lane->ops[call->request.op].count, 1);
	lane_submit(lane->net, &call->net);
}

static void send_deferred(struct client_lane *lane)
{
	timer_stop(lane->loop, &lane->deferred_due);
	for (struct call *call; (call = list_pop(&lane->deferred, struct call, wait_link));)
		submit(call->type->gather ? call->type->gather(call) : call);
	lane->deferred_count = 0;
}

void call_send(struct call *call)
{
	send_deferred(call->lane);
	submit(call);
}

void call_send_with_next(struct call *call)
{
	struct client_lane *lane = call->lane;

	list_append(&lane->deferred, &call->wait_link);
	if (++lane->deferred_count >= DEFERRED_MAX)
		send_deferred(lane);
	else if (!timer_is_running(&lane->deferred_due))
		timer_start(lane->loop, &lane->deferred_due, DEFER_NS);
}

static void deferred_are_due(struct timer *timer)
{
	send_deferred(container_of(timer, struct client_lane, deferred_due));
}

static void deferred_are_awaited(struct post *post)
{
	send_deferred(container_of(post, struct client_lane, deferred_awaited));
}

void calls_init(struct client_lane *lane)
{
	list_init(&lane->running);
	list_init(&lane->spare);
	list_init(&lane->deferred);
	lane->deferred_due.fire = deferred_are_due;
	lane->deferred_awaited.run = deferred_are_awaited;
}
