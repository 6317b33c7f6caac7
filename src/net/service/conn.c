/* A connection on the server. It ends when the link fails, when the client breaks a rule or a
 * deadline, when a newer one replaces it, or with its session. */
#include <stdlib.h>

#include "net/service/internal.h"
#include "util/log.h"

#define STALL_MS 10000u
#define LINGER_MS 1000u

static const unsigned conn_moves[CONN_STATE_COUNT] = {
	[CONN_ACCEPTING] = BIT(CONN_ACCEPTED),
	[CONN_ACCEPTED] = BIT(CONN_SECURING) | BIT(CONN_CHALLENGED) | BIT(CONN_REFUSED),
	[CONN_SECURING] = BIT(CONN_CHALLENGED) | BIT(CONN_REFUSED),
	[CONN_CHALLENGED] = BIT(CONN_PROVED) | BIT(CONN_REFUSED),
	[CONN_PROVED] = BIT(CONN_READY) | BIT(CONN_REFUSED),
	[CONN_READY] = BIT(CONN_REFUSED),
};

void service_conn_enter(struct service_conn *conn, enum service_conn_state next)
{
	REQUIRE(conn_moves[conn->state] & BIT(next));
	conn->state = next;
	/* The whole handshake shares one deadline. */
	if (next == CONN_REFUSED)
		conn->state_ms = 0;
}

static void fenced(struct fence *fence)
{
	struct service_conn *conn = container_of(fence, struct service_conn, fence);
	struct service_thread *thread = conn->thread;

	if (conn->state == CONN_ACCEPTING)
		service_end_accepting(thread);
	free(conn->refusal);
	explicit_bzero(&conn->key, sizeof(conn->key));
	free(conn);
	service_release(thread->service);
}

void service_conn_close(struct service_conn *conn)
{
	service_calls_orphan(conn);
	service_admit_end(conn);
	if (conn->lane)
		service_peer_detach(conn);
	list_remove(&conn->link);
	conn->fence.done = fenced;
	channel_close(&conn->channel, &conn->fence);
}

void service_conn_drop(struct service_conn *conn, const char *violation)
{
	local_counter_add(&conn->thread->integrity_errors, violation == channel_damage);
	/* Anyone can send garbage, so only peers that knew of a key are logged. */
	if (conn->lane || violation == channel_damage)
		service_log_client(conn->thread, &conn->address.remote, "dropped, since it",
		                   violation);
	service_conn_close(conn);
}

void service_conn_flush(struct service_conn *conn)
{
	struct channel *channel = &conn->channel;

	service_calls_send_replies(conn);
	if (conn->owes_pong)
		conn->owes_pong = !channel_send(channel, FRAME_PONG, NULL, 0);
	if (conn->refusal &&
	    channel_send(channel, FRAME_REFUSE, conn->refusal, strlen(conn->refusal))) {
		free(conn->refusal);
		conn->refusal = NULL;
	}
	channel_return_credits(channel);
}

void service_conn_refuse(struct service_conn *conn, const char *text)
{
	service_conn_enter(conn, CONN_REFUSED);
	conn->refusal = xstrdup(text);
	service_conn_flush(conn);
}

static void heard(struct service_conn *conn)
{
	conn->silent_ms = 0;
	local_counter_set(&conn->lane->silent_ms, 0);
}

static void receive_in_session(struct service_conn *conn, const struct frame *frame)
{
	const char *violation = NULL;

	heard(conn);
	switch (frame->type) {
	case FRAME_REQUEST:
		if (conn->state == CONN_READY)
			violation = service_call_receive(conn, frame);
		break;
	case FRAME_PING:
		conn->owes_pong = true;
		break;
	case FRAME_CREDIT:
		break;
	case FRAME_GOODBYE:
		service_peer_leave(conn->lane);
		service_conn_close(conn);
		return;
	default:
		violation = "sent an unexpected message";
	}
	if (violation)
		service_conn_drop(conn, violation);
	else
		service_conn_flush(conn);
}

static void link_received(void *owner, const void *message, size_t length)
{
	struct service_conn *conn = owner;
	struct frame frame;
	uint8_t plain[NET_MESSAGE_MAX];
	const char *violation = channel_receive(&conn->channel, message, length, plain, &frame);

	if (violation)
		service_conn_drop(conn, violation);
	else if (conn->lane)
		receive_in_session(conn, &frame);
	else
		service_admit_receive(conn, &frame);
}

static void link_established(void *owner)
{
	struct service_conn *conn = owner;
	const struct link *link = conn->channel.link;

	conn->address.local = link->local;
	memcpy(conn->address.device, link->device, sizeof(link->device));
	service_conn_enter(conn, CONN_ACCEPTED);
	service_end_accepting(conn->thread);
}

static void link_writable(void *owner)
{
	struct service_conn *conn = owner;

	conn->channel.full = false;
	service_conn_flush(conn);
}

static void link_progressed(void *owner)
{
	struct service_conn *conn = owner;

	conn->transfer_stall_ms = 0;
	if (conn->lane)
		heard(conn);
}

static void report_not_accepted(struct service_conn *conn, int error, const char *reason)
{
	/* Idle handshakes may hold the locked memory. This client will dial again. */
	if (error == -ENOMEM)
		service_admit_make_room(conn->thread->service);
	service_log_client(conn->thread, &conn->address.remote, "not accepted:", reason);
}

static void link_failed(void *owner, int error, const char *reason)
{
	struct service_conn *conn = owner;
	char host[ADDRESS_TEXT_MAX];

	/* The transport's own headers have no tag. */
	if (conn->channel.cipher && error == -EPROTO) {
		service_conn_drop(conn, channel_damage);
		return;
	}
	service_admit_end(conn);
	if (conn->state == CONN_ACCEPTING && error != -ECONNRESET)
		report_not_accepted(conn, error, reason);
	else
		log_debug("client %s: %s", address_format(&conn->address.remote, host), reason);
	service_conn_close(conn);
}

static const struct link_events conn_events = {
	.established = link_established,
	.received = link_received,
	.writable = link_writable,
	.progressed = link_progressed,
	.failed = link_failed,
};

void service_conn_accept(struct service_thread *thread, struct connect_request *connect_request)
{
	struct transport *transport = thread->transports[connect_request->scheme];
	struct service_conn *conn = xcalloc(1, sizeof(*conn));
	struct link_intro intro = connect_request->intro;
	struct failure failure;

	conn->thread = thread;
	conn->address.scheme = connect_request->scheme;
	conn->address.remote = connect_request->remote;
	list_init(&conn->calls);
	for (size_t i = 0; i < ARRAY_SIZE(conn->shares); i++)
		list_init(&conn->shares[i].waiting);
	list_init(&conn->replies);

	int error = transport->ops->accept(transport, connect_request, &conn_events, conn,
	                                   &conn->channel.link, &failure);

	if (error) {
		report_not_accepted(conn, error, failure.text);
		free(conn);
		return;
	}
	thread->accepting++;
	thread->service->holds++;
	list_append(&thread->conns, &conn->link);
	service_admit_begin(conn, &intro);
	service_thread_start_sweeping(thread);
}

/* Counts the time for which something has been waiting, and says whether that is too long. The
 * first sweep may come at once, so the limit must be passed, not just reached. */
static bool overdue(unsigned *waited_ms, bool waiting, unsigned elapsed_ms, unsigned limit_ms)
{
	*waited_ms = waiting ? *waited_ms + elapsed_ms : 0;
	return *waited_ms > limit_ms;
}

void service_conn_sweep(struct service_conn *conn, unsigned elapsed_ms)
{
	const struct service_config *config = &conn->thread->service->config;

	if (conn->state != CONN_READY) {
		if (overdue(&conn->state_ms, true, elapsed_ms,
		            conn->state == CONN_REFUSED ? LINGER_MS : config->handshake_timeout_ms))
			service_conn_close(conn);
	} else if (overdue(&conn->transfer_stall_ms, conn->transfers, elapsed_ms, STALL_MS)) {
		service_conn_drop(conn, "let a transfer stall for 10 s");
	} else if (overdue(&conn->reply_stall_ms, !list_is_empty(&conn->replies), elapsed_ms,
	                   STALL_MS)) {
		service_conn_drop(conn, "took no reply for 10 s");
	} else if (overdue(&conn->silent_ms, true, elapsed_ms, config->session_timeout_ms)) {
		service_conn_close(conn);
	}
}
