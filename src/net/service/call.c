/* A request on the server: it takes a buffer, fetches the client's bytes, runs, and is answered.
 *
 * Until it runs it is nothing but a copy of a message, and dies with its connection: the client's
 * repeat starts afresh. While it runs it outlives connections, and a repeat picks it up. Afterwards
 * the reply cache answers for it if it was a mutation, and otherwise a repeat simply runs again. */
#include <sched.h>
#include <stdlib.h>

#include "net/service/internal.h"

#define SPARE_CALLS_MAX 512u
/* Of large calls to start before the loop looks for other requests again. */
#define BYTES_PER_TURN (256 * KIB)
#define SMALL_CALLS_NS (20 * NS_PER_MS)

enum call_state {
	CALL_NEW,
	CALL_BEHIND,     /* an older request, which the client gave up, is running in its slot */
	CALL_THROTTLED,  /* its connection or its group has its share of the pool */
	CALL_ALLOCATING, /* the pool is empty */
	CALL_FETCHING,   /* the client's bytes */
	CALL_RUNNING,
	CALL_REPLYING, /* waiting for a credit */
	CALL_DRAINING, /* over, but for its transfer */
};

struct inbound_call {
	struct service_call public;
	enum call_state state;
	struct service_thread *thread;
	struct service_lane *lane;
	struct service_conn *conn; /* NULL if it is running with nobody to answer */
	struct list conn_link;
	struct list queue_link; /* in a share or conn->replies, or among the spares */
	struct frame reply;     /* names the request from the start, with its number */
	uint8_t fetched_tag[CIPHER_TAG_SIZE];
	size_t held;        /* of its connection's share */
	size_t *group_held; /* which counts it until its buffer is back */
	struct pool_wait wait;
	struct transfer transfer;
	bool transferring;

	_Alignas(max_align_t) uint8_t request_body[NET_BODY_MAX];
	_Alignas(max_align_t) uint8_t reply_body[NET_BODY_MAX];
	max_align_t scratch[];
};

static struct service_slot *slot_of(const struct inbound_call *call)
{
	return &call->lane->slots[call->reply.slot];
}

static size_t buffer_size(const struct inbound_call *call)
{
	return ROUND_UP((size_t)call->public.bulk_length, POOL_UNIT);
}

static enum size_class class_of(const struct inbound_call *call)
{
	return call->public.bulk_length <= call->thread->service->transfer_max / 16 ? SIZE_SMALL
	                                                                            : SIZE_LARGE;
}

static struct share *share_of(const struct inbound_call *call)
{
	return &call->conn->shares[class_of(call)];
}

static size_t *group_of(const struct inbound_call *call)
{
	return &call->thread->held_by_group[call->public.peer->group % GROUPS_TOLD_APART];
}

static void review_throttled(struct service_thread *thread)
{
	if (!list_is_empty(&thread->throttled))
		loop_defer(thread->loop, &thread->unthrottle);
}

static void hold_share(struct inbound_call *call)
{
	call->held = buffer_size(call);
	share_of(call)->held += call->held;
}

static void release_share(struct inbound_call *call)
{
	if (!call->held)
		return;
	share_of(call)->held -= call->held;

	call->held = 0;
	review_throttled(call->thread);
}

static void release_buffer(struct inbound_call *call)
{
	if (call->public.bulk)
		pool_put(call->thread->pool, call->public.bulk, buffer_size(call));
	call->public.bulk = NULL;
	if (call->group_held) {
		*call->group_held -= buffer_size(call);
		call->thread->held -= buffer_size(call);
		review_throttled(call->thread);
	}
	call->group_held = NULL;
	release_share(call);
}

static void throttle(struct inbound_call *call)
{
	struct share *share = share_of(call);

	call->state = CALL_THROTTLED;
	if (list_is_empty(&share->waiting))
		list_append(&call->thread->throttled, &share->link);
	list_append(&share->waiting, &call->queue_link);
}

static void leave_queue(struct inbound_call *call)
{
	list_remove(&call->queue_link);
	if (call->state == CALL_THROTTLED && list_is_empty(&share_of(call)->waiting))
		list_remove(&share_of(call)->link);
}

static void attach(struct inbound_call *call, struct service_conn *conn,
                   const struct frame *request)
{
	call->conn = conn;
	list_append(&conn->calls, &call->conn_link);
	call->reply.attempt = request->attempt;
	call->reply.number = request->number;
	memcpy(call->fetched_tag, request->transfer_tag, CIPHER_TAG_SIZE);
	call->transfer.remote = request->buffer;
}

static void detach(struct inbound_call *call)
{
	release_share(call);
	list_remove(&call->conn_link);
	call->conn = NULL;
}

static void call_free(struct inbound_call *call)
{
	struct service_thread *thread = call->thread;

	release_buffer(call);
	detach(call);
	if (thread->spare_count == SPARE_CALLS_MAX) {
		free(call);
		return;
	}
	list_prepend(&thread->spare_calls, &call->queue_link);
	thread->spare_count++;
}

void service_calls_free_spares(struct service_thread *thread)
{
	list_for_each(call, &thread->spare_calls, struct inbound_call, queue_link)
		free(call);
}

/* Ends a call that is not running. */
static void discard(struct inbound_call *call)
{
	if (slot_of(call)->call == call)
		slot_of(call)->call = NULL;
	if (call->state == CALL_ALLOCATING)
		pool_cancel_wait(call->thread->pool, &call->wait);
	leave_queue(call);
	call->state = CALL_DRAINING;
	if (!call->transferring)
		call_free(call);
}

static void run(struct inbound_call *call)
{
	struct service_lane *lane = call->lane;
	const struct service_config *config = &call->thread->service->config;

	REQUIRE(!slot_of(call)->running && !lane->closing);
	call->state = CALL_RUNNING;
	slot_of(call)->running = call;
	lane->running++;
	if (call->public.keep)
		reply_cache_start(lane->reply_cache, call->reply.slot, call->reply.sequence);
	if (!call->public.standing)
		local_counter_add(&lane->requests, 1);
	config->ops->serve(config->owner, &call->public);
}

/* No peer can reach the pool, so the bytes are decrypted and encrypted where they lie. */
static void run_fetched(struct inbound_call *call)
{
	struct cipher *cipher = call->conn->channel.cipher;
	void *bulk = call->public.bulk;

	if (!cipher || cipher_open(&cipher->in.transfers, call->reply.number, bulk, bulk,
	                           call->public.bulk_length, call->fetched_tag))
		run(call);
	else
		service_conn_drop(call->conn, channel_damage);
}

static void transfer_done(struct transfer *transfer, int error)
{
	struct inbound_call *call = container_of(transfer, struct inbound_call, transfer);

	call->transferring = false;
	call->conn->transfers--;
	call->conn->transfer_stall_ms = 0;
	REQUIRE(!error || call->state == CALL_DRAINING);
	if (call->state == CALL_FETCHING)
		run_fetched(call);
	else if (call->state == CALL_DRAINING)
		call_free(call);
	else
		release_buffer(call);
}

static void start_transfer(struct inbound_call *call, uint32_t length)
{
	struct link *link = call->conn->channel.link;
	struct cipher *cipher = call->conn->channel.cipher;

	if (cipher && call->public.direction == BULK_TO_CLIENT)
		cipher_seal(&cipher->out.transfers, call->reply.number, call->public.bulk,
		            call->public.bulk, length, call->reply.transfer_tag);
	call->transfer.done = transfer_done;
	call->transfer.direction = call->public.direction;
	call->transfer.data = call->public.bulk;
	call->transfer.length = length;
	call->transferring = true;
	call->conn->transfers++;
	link->ops->transfer(link, &call->transfer);
}

static void buffer_granted(struct pool_wait *wait, void *buffer)
{
	struct inbound_call *call = container_of(wait, struct inbound_call, wait);

	call->public.bulk = buffer;
	if (call->public.direction == BULK_TO_SERVER) {
		call->state = CALL_FETCHING;
		start_transfer(call, call->public.bulk_length);
	} else {
		run(call);
	}
}

static void start(struct inbound_call *call)
{
	if (call->public.direction == BULK_NONE) {
		call->thread->bulkless_ns = call->public.received_ns;
		run(call);
		return;
	}
	hold_share(call);
	call->group_held = group_of(call);
	*call->group_held += buffer_size(call);
	call->thread->held += buffer_size(call);
	if (class_of(call) == SIZE_LARGE) {
		call->thread->started_bytes += buffer_size(call);
		loop_post(call->thread->loop, &call->thread->next_turn);
	}
	call->state = CALL_ALLOCATING;
	call->wait.granted = buffer_granted;

	void *buffer = pool_get_or_wait(call->thread->pool, &call->wait, buffer_size(call));

	if (buffer)
		buffer_granted(&call->wait, buffer);
	else
		local_counter_add(&call->thread->buffer_waits, 1);
}

/* A connection gets a quarter of the pool for large calls, and an eighth for small ones. A group
 * gets three times what is free, so that one whose disk hangs leaves some; and seven times for a
 * connection's first call of a size. */
static bool fits_share(const struct inbound_call *call)
{
	size_t size = pool_size(call->thread->pool), held = share_of(call)->held;
	size_t free_size = size - MIN(call->thread->held, size);

	if (call->public.direction == BULK_NONE)
		return true;
	if (class_of(call) == SIZE_LARGE && call->thread->started_bytes >= BYTES_PER_TURN)
		return false;
	if (held && held + buffer_size(call) > size / (class_of(call) == SIZE_LARGE ? 4 : 8))
		return false;
	return !*group_of(call) || *group_of(call) < free_size * (held ? 3 : 7);
}

static size_t held_by(const struct service_lane *lane)
{
	size_t held = 0;

	for (unsigned path = 0; path < NET_PATHS_MAX; path++)
		for (size_t i = 0; lane->conns[path] && i < SIZE_CLASS_COUNT; i++)
			held += lane->conns[path]->shares[i].held;
	return held;
}

/* The client that has least goes first. */
static struct inbound_call *next_throttled(struct service_thread *thread)
{
	struct inbound_call *next = NULL;

	list_for_each(share, &thread->throttled, struct share, link) {
		struct inbound_call *call =
			list_first(&share->waiting, struct inbound_call, queue_link);

		if ((!next || held_by(call->lane) < held_by(next->lane)) && fits_share(call))
			next = call;
	}
	return next;
}

void service_calls_unthrottle(struct task *task)
{
	struct service_thread *thread = container_of(task, struct service_thread, unthrottle);

	for (struct inbound_call *call; (call = next_throttled(thread));) {
		struct share *share = share_of(call);

		leave_queue(call);
		if (list_is_linked(&share->link)) {
			list_remove(&share->link);
			list_append(&thread->throttled, &share->link);
		}
		start(call);
	}
}

void service_calls_begin_turn(struct post *post)
{
	struct service_thread *thread = container_of(post, struct service_thread, next_turn);

	/* A flood keeps the loop running, and on a busy core that delays all who answer small
	 * calls. */
	if (thread->bulkless_ns + SMALL_CALLS_NS > loop_now_ns(thread->loop))
		sched_yield();
	thread->started_bytes = 0;
	review_throttled(thread);
}

void service_calls_send_replies(struct service_conn *conn)
{
	struct inbound_call *call;

	while ((call = list_first(&conn->replies, struct inbound_call, queue_link)) &&
	       channel_send_with(&conn->channel, &call->reply, NULL, 0)) {
		conn->reply_stall_ms = 0;
		if (!call->public.standing)
			loop_expect_work(conn->thread->loop);
		discard(call);
	}
}

static void answer(struct inbound_call *call, enum frame_outcome outcome, size_t length)
{
	struct service_conn *conn = call->conn;

	call->state = CALL_REPLYING;
	call->reply.outcome = outcome;
	call->reply.body_length = length;
	list_append(&conn->replies, &call->queue_link);
	service_calls_send_replies(conn);
	if (!list_is_empty(&conn->replies))
		local_counter_add(&conn->thread->credit_waits, 1);
}

void service_reply(struct service_call *public, size_t length, size_t kept_length,
                   uint32_t bulk_length)
{
	struct inbound_call *call = container_of(public, struct inbound_call, public);
	struct service_thread *thread = call->thread;
	struct service_lane *lane = call->lane;
	struct service_slot *slot = slot_of(call);

	REQUIRE(call->state == CALL_RUNNING &&
	        length <= (bulk_length ? NET_BODY_WITH_BULK_MAX : NET_BODY_MAX));
	REQUIRE(bulk_length <= (public->direction == BULK_TO_CLIENT ? public->bulk_length : 0));
	if (public->keep)
		reply_cache_finish(lane->reply_cache, call->reply.slot, call->reply_body,
		                   kept_length);
	slot->running = NULL;
	if (--lane->running == 0 && lane->closing)
		loop_post(thread->loop, &thread->wake);
	if (slot->call && slot->call->state == CALL_BEHIND) {
		throttle(slot->call);
		review_throttled(thread);
	}

	if (!call->conn) {
		discard(call);
		return;
	}
	call->reply.bulk_length = bulk_length;
	if (bulk_length)
		start_transfer(call, bulk_length);
	else
		release_buffer(call);
	answer(call, OUTCOME_SERVED, length);
}

static struct inbound_call *call_new(struct service_conn *conn, const struct frame *request)
{
	struct service_thread *thread = conn->thread;
	struct inbound_call *call = list_pop(&thread->spare_calls, struct inbound_call, queue_link);

	if (call)
		thread->spare_count--;
	else
		call = xmalloc(sizeof(*call) + thread->service->config.scratch_size);
	memset(call, 0, offsetof(struct inbound_call, request_body));
	memcpy(call->request_body, request->body, request->body_length);
	call->thread = thread;
	call->lane = conn->lane;
	call->public = (struct service_call){
		.peer = &conn->lane->peer->public,
		.thread = thread->index,
		.received_ns = loop_now_ns(thread->loop),
		.request = call->request_body,
		.request_length = (uint32_t)request->body_length,
		.keep = request->flags & FRAME_KEEP,
		.redo = request->flags & FRAME_REDO,
		.standing = request->slot == STANDING_SLOT,
		.direction = request->direction,
		.bulk_length = request->bulk_length,
		.reply = call->reply_body,
		.scratch = call->scratch,
	};
	call->reply.type = FRAME_REPLY;
	call->reply.slot = request->slot;
	call->reply.sequence = request->sequence;
	call->reply.body = call->reply_body;
	attach(call, conn, request);
	return call;
}

static void dispatch(struct inbound_call *call, bool repeat)
{
	enum reply_cache_result cached = REPLY_CACHE_NEW;
	size_t length = 0;

	if (repeat)
		cached = reply_cache_find(call->lane->reply_cache, call->reply.slot,
		                          call->reply.sequence, call->reply_body, &length);

	if (cached == REPLY_CACHE_DONE) {
		answer(call, OUTCOME_SERVED, length);
	} else if (cached == REPLY_CACHE_RUNNING && !call->public.redo) {
		answer(call, OUTCOME_UNKNOWN, 0);
	} else if (call->public.bulk_length > call->thread->service->transfer_max) {
		answer(call, OUTCOME_TOO_LARGE, 0);
	} else if (slot_of(call)->running) {
		call->state = CALL_BEHIND;
	} else if (call->public.direction == BULK_NONE ||
	           (list_is_empty(&share_of(call)->waiting) && fits_share(call))) {
		start(call);
	} else {
		local_counter_add(&call->thread->buffer_waits, 1);
		throttle(call);
	}
}

/* The client has given up the slot's call, and sent a newer one. */
static void supersede(struct service_slot *slot)
{
	if (slot->call->state == CALL_RUNNING)
		detach(slot->call);
	else
		discard(slot->call);
	slot->call = NULL;
}

const char *service_call_receive(struct service_conn *conn, const struct frame *request)
{
	struct service_lane *lane = conn->lane;

	if (request->slot >= lane->slot_count)
		return "used a slot beyond the queue depth";

	struct service_slot *slot = &lane->slots[request->slot];
	bool repeat = request->sequence == slot->sequence;

	/* A late original must not take the call back from its repeat. What a closing lane ignores,
	 * the client sends to the next incarnation. */
	if (lane->closing || request->sequence < slot->sequence ||
	    (repeat && request->attempt <= slot->attempt))
		return NULL;

	if (repeat && slot->call) {
		if (slot->call->conn == conn)
			return "repeated a request on the same connection";
		if (slot->call->public.direction != request->direction ||
		    slot->call->public.bulk_length != request->bulk_length)
			return "changed a request when repeating it";
		/* A client repeats only what it has fenced, so that connection is dead. */
		if (slot->call->conn)
			service_conn_close(slot->call->conn);
	} else if (slot->call) {
		supersede(slot);
	}
	slot->sequence = request->sequence;
	slot->attempt = request->attempt;
	if (repeat && request->slot != STANDING_SLOT) {
		local_counter_add(&lane->repeats, 1);
		local_counter_add(&conn->thread->repeats, 1);
	}

	if (slot->call) {
		attach(slot->call, conn, request);
		hold_share(slot->call);
	} else {
		slot->call = call_new(conn, request);
		dispatch(slot->call, repeat);
	}
	return NULL;
}

void service_calls_drop_unstarted(struct service_conn *conn)
{
	list_for_each(call, &conn->calls, struct inbound_call, conn_link)
		if (call->state < CALL_RUNNING)
			discard(call);
}

void service_calls_orphan(struct service_conn *conn)
{
	list_for_each(call, &conn->calls, struct inbound_call, conn_link)
		if (call->state == CALL_RUNNING)
			detach(call);
		else
			discard(call);
}
