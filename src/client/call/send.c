/* A call's trip to the server and back. */
#include "client/call/internal.h"
#include "util/log.h"

#define GRACE_RETRY_NS (100 * NS_PER_MS)

_Static_assert(REQUEST_HEAD_MAX + INLINE_DATA_MAX <= NET_BODY_WITH_BULK_MAX,
               "any head may go with bulk data");

size_t call_payload_length(const struct call *call)
{
	if (op_table[call->request.op].reply_fields & HAS_DATA && call->request.op != OP_OPEN)
		return call->request.length;
	return call->request.data.length;
}

static bool is_read(const struct call *call)
{
	return call->request.op == OP_READ || call->request.op == OP_READ_FILE;
}

static bool is_write(const struct call *call)
{
	return call->request.op == OP_WRITE || call->request.op == OP_WRITE_BATCH;
}

static void grace_may_be_over(struct timer *timer)
{
	call_dispatch(container_of(timer, struct call, timer));
}

/* Until the server has its release, a removed file keeps its room, and a program that has ended
 * cannot be written. */
static bool release_may_help(struct call *call, uint32_t status)
{
	enum op op = call->request.op;
	bool lacks_room = (status == ENOSPC || status == EDQUOT) && call->releases_were_pending;

	/* These may have failed after the bytes were taken, and a second try would not say so
	 * again. */
	if (op == OP_FSYNC || (op == OP_WRITE && (call->request.flags & WRITE_APPEND)))
		return false;
	if ((!lacks_room && status != ETXTBSY) || call->has_awaited_releases)
		return false;
	return call->has_awaited_releases = true;
}

/* The request was made for a newer server than the one that got it. */
static bool was_too_new(const struct call *call, uint32_t status)
{
	return status == EPROTO && (call->request.hints & HINT_CHECK_PATH) &&
	       !(call->lane->features & FEATURE_NAME_CHECKS);
}

static void act_on_status(struct call *call)
{
	uint32_t status = call->reply.status;

	if (call->raw) {
		call_end(call, 0);
	} else if (status == STATUS_UNHEARD && (call->request.hints & HINT_CHECK_PATH)) {
		checks_await_notices(call);
	} else if (status == STATUS_EARLY && call->after) {
		call_end(call, -STATUS_EARLY);
	} else if (status == STATUS_QUEUED && call->request.op == OP_LOCK) {
		call_end(call, -EAGAIN);
	} else if (was_too_new(call, status)) {
		call_dispatch(call);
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

	if (error == -EMSGSIZE && (is_read(call) || op == OP_WRITE) && !call->raw) {
		call_dispatch(call); /* which cuts it to the new size */
		return;
	}
	if (error == -ENOTRECOVERABLE)
		log_warning(
			"the server restarted during a %s%s%s, and cannot tell whether it happened",
			op_table[op].name, call->name[0] ? " of " : "", call->name);
	if (error == -EPROTO)
		log_warning("the server's reply to a %s is malformed", op_table[op].name);
	call->unsure = true;
	call_end(call, call->raw ? error : error == -ECANCELED ? -EINTR : -EIO);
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

	bool bounded = op_table[call->request.op].request_fields & HAS_LENGTH &&
	               call->request.op != OP_OPEN;

	return (bounded || call->bulk) && reply->data.length > call->request.length ? -EPROTO : 0;
}

/* What the kernel writes back from a mapping comes from nobody. */
static uint32_t user_of(const struct call *call)
{
	return call->file && !call->tid ? call->file->opener.uid : call->request.caller.uid;
}

static uint64_t bytes_moved(const struct call *call)
{
	return is_read(call) ? call->reply.data.length : is_write(call) ? call->reply.length : 0;
}

static void replied(struct request *net, int error, const void *message, size_t length,
                    uint32_t bulk_length)
{
	struct call *call = container_of(net, struct call, net);
	struct op_stats *stats = &call->lane->ops[call->request.op];

	call->state = CALL_WORKING;
	if (!error)
		error = decode(call, message, length, bulk_length);
	if (call->request.op != OP_NOTICES) {
		histogram_add(&stats->latency, loop_now_ns(call->lane->loop) - call->asked.at_ns);
		if (error || call->reply.status)
			counter_add(&stats->errors, 1);
		callers_count(&call->lane->client->callers, call->tid, user_of(call),
		              error ? 0 : bytes_moved(call));
	}
	if (error)
		end_without_reply(call, error);
	else
		act_on_status(call);
}

static unsigned request_flags(const struct call *call)
{
	unsigned traits = request_traits(&call->request);

	return (traits & OP_KEPT ? REQUEST_KEEP : 0) | (traits & OP_REDOABLE ? REQUEST_REDO : 0) |
	       (call->no_timeout ? REQUEST_NO_TIMEOUT : 0) |
	       (call->request.op == OP_NOTICES && !call->raw ? REQUEST_STANDING : 0);
}

static void attach_payload(struct call *call)
{
	const struct file_request *request = &call->request;
	enum bulk_direction direction = request->data.length ? BULK_TO_SERVER : BULK_TO_CLIENT;
	uint32_t length = (uint32_t)call_payload_length(call);
	struct request *net = &call->net;

	if (request->op == OP_WRITE_BATCH)
		net->overhead = length - (uint32_t)call->extent.end;
	if (call->bulk) {
		net->direction = direction;
		net->bulk = call->bulk;
		net->region = call->region;
		net->bulk_length = length;
		return;
	}
	net->tail = request->data.at;
	net->tail_length = request->data.length;
	if (is_read(call) || is_write(call)) {
		net->inline_direction = direction;
		net->inline_length = length;
	}
}

/* Returns false, having taken the call, unless the server has the file open. */
static bool ensure_open(struct call *call, struct file *file, unsigned *opens)
{
	if (!file || call->recovers || file_is_open(call->lane->client, file, opens))
		return true;
	recover_file(call, file);
	return false;
}

/* Returns false if the server cannot hold the write back, so that we must. */
static bool add_write_order(struct call *call)
{
	uint64_t gap = call->request.offset - call->after;

	call->request.flags &= WRITE_IN_ORDER - 1;
	if (!call->after)
		return true;
	call->request.flags |= WRITE_IN_ORDER | (uint32_t)gap << WRITE_GAP_SHIFT;
	return (call->lane->features & FEATURE_WRITE_ORDER) && gap <= UINT32_MAX >> WRITE_GAP_SHIFT;
}

static uint16_t hints_of(const struct call *call)
{
	const struct client_lane *lane = call->lane;

	if (!client_takes_grants(lane->client))
		return call->hints;
	return call->hints | HINT_WATCH | (lane_is_loose(lane) ? HINT_LOOSE : 0) |
	       (call->wants_stable && (lane->features & FEATURE_ATTRIBUTE_FLAGS) ? HINT_STABLE : 0);
}

void call_submit(struct call *call)
{
	struct client_lane *lane = call->lane;
	struct writer head = call->request.path.at
	                             ? writer_of(call->head_with_path, sizeof(call->head_with_path))
	                             : writer_of(call->head, sizeof(call->head));

	if (!ensure_open(call, call->file, &call->file_opens) ||
	    !ensure_open(call, call->file2, &call->file2_opens))
		return;
	if (!call->raw)
		call->request.hints = hints_of(call);
	if (call->checks && !checks_add(call)) {
		call_end(call, -ESTALE);
		return;
	}
	if (is_write(call) && !call->raw && !add_write_order(call)) {
		call_end(call, -STATUS_EARLY);
		return;
	}
	call->releases_were_pending = lane->client->releases || lane->client->hold_count;
	request_encode(&head, &call->request);
	if (head.failed) {
		call_end(call, -ENAMETOOLONG);
		return;
	}
	call->net = (struct request){.done = replied,
	                             .flags = request_flags(call),
	                             .head = call->head,
	                             .head_length = (uint32_t)head.length};
	attach_payload(call);
	call->asked = cache_ask(lane);
	call->state = CALL_SENT;
	if (call->request.op != OP_NOTICES)
		counter_add(&lane->ops[call->request.op].count, 1);
	lane_submit(lane->net, &call->net);
}

void call_send(struct call *call)
{
	calls_send_deferred(call->lane);
	call_submit(call);
}
