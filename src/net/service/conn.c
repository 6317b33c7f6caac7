/* A connection on the server. It ends when the link fails, when the client breaks a rule or a
 * deadline, when a newer one replaces it, or with its session. */
#include <stdlib.h>

#include "net/service/internal.h"
#include "util/log.h"

#define STALL_MS 10000u
#define LINGER_MS 1000u

static const unsigned conn_moves[CONN_STATE_COUNT] = {
	[CONN_ACCEPTED] = BIT(CONN_CHALLENGED) | BIT(CONN_REFUSED),
	[CONN_CHALLENGED] = BIT(CONN_PROVED) | BIT(CONN_REFUSED),
	[CONN_PROVED] = BIT(CONN_READY) | BIT(CONN_REFUSED),
	[CONN_READY] = BIT(CONN_REFUSED),
};

void svc_conn_enter(struct svc_conn *conn, enum svc_conn_state next)
{
	REQUIRE(conn_moves[conn->state] & BIT(next));
	conn->state = next;
	/* The whole handshake shares one deadline. */
	if (next == CONN_REFUSED)
		conn->state_ms = 0;
}

void svc_conn_close(struct svc_conn *conn)
{
	struct service *service = conn->thread->service;

	channel_close(&conn->channel);
	svc_calls_orphan(conn);
	task_cancel(&conn->feed);
	svc_admit_end(conn);
	if (conn->lane)
		svc_peer_detach(conn);
	list_remove(&conn->link);
	free(conn->last_words);
	free(conn);
	service_release(service);
}

void svc_conn_drop(struct svc_conn *conn, const char *offence)
{
	/* Anyone can send noise, so only those who proved a key earn a line. */
	if (conn->lane)
		svc_complain(conn->thread, &conn->address.remote, "dropped, since it", offence);
	svc_conn_close(conn);
}

void svc_conn_flush(struct svc_conn *conn)
{
	struct channel *channel = &conn->channel;

	svc_calls_send_replies(conn);
	if (conn->owes_pong)
		conn->owes_pong = !channel_send(channel, FRAME_PONG, NULL, 0);
	if (conn->last_words &&
	    channel_send(channel, FRAME_REFUSE, conn->last_words, strlen(conn->last_words))) {
		free(conn->last_words);
		conn->last_words = NULL;
	}
	channel_return_credits(channel);
}

void svc_conn_dismiss(struct svc_conn *conn, const char *words)
{
	svc_conn_enter(conn, CONN_REFUSED);
	conn->last_words = xstrdup(words);
	svc_conn_flush(conn);
}

static void heard(struct svc_conn *conn)
{
	conn->silent_ms = 0;
	tally_set(&conn->lane->silent_ms, 0);
}

static void receive_in_session(struct svc_conn *conn, const struct frame *frame)
{
	const char *offence = NULL;

	heard(conn);
	switch (frame->type) {
	case FRAME_REQUEST:
		offence = svc_call_receive(conn, frame);
		break;
	case FRAME_PING:
		conn->owes_pong = true;
		break;
	case FRAME_CREDIT:
		break;
	case FRAME_GOODBYE:
		svc_peer_leave(conn->lane);
		svc_conn_close(conn);
		return;
	default:
		offence = "sent an unexpected message";
	}
	if (offence)
		svc_conn_drop(conn, offence);
	else
		svc_conn_flush(conn);
}

static void link_received(void *owner, const void *message, size_t length)
{
	struct svc_conn *conn = owner;
	struct frame frame;
	const char *offence = channel_receive(&conn->channel, message, length, &frame);

	if (offence)
		svc_conn_drop(conn, offence);
	else if (conn->lane)
		receive_in_session(conn, &frame);
	else
		svc_admit_receive(conn, &frame);
}

static void link_established(void *owner)
{
	struct svc_conn *conn = owner;
	const struct link *link = conn->channel.link;

	conn->address.local = link->local;
	memcpy(conn->address.device, link->device, sizeof(link->device));
}

static void link_writable(void *owner)
{
	struct svc_conn *conn = owner;

	conn->channel.full = false;
	svc_conn_flush(conn);
}

static void link_progressed(void *owner)
{
	struct svc_conn *conn = owner;

	conn->transfer_stall_ms = 0;
	if (conn->lane)
		heard(conn);
}

static void link_failed(void *owner, int error, const char *reason)
{
	struct svc_conn *conn = owner;
	char host[ADDRESS_TEXT_MAX];

	log_debug("client %s: %s", address_format(&conn->address.remote, host), reason);
	svc_conn_close(conn);
}

static const struct link_events conn_events = {
	.established = link_established,
	.received = link_received,
	.writable = link_writable,
	.progressed = link_progressed,
	.failed = link_failed,
};

void svc_conn_accept(struct svc_thread *thread, struct knock *knock)
{
	struct transport *transport = thread->transports[knock->scheme];
	struct svc_conn *conn = xcalloc(1, sizeof(*conn));
	struct link_intro intro = knock->intro;
	struct failure failure;

	conn->thread = thread;
	conn->address.scheme = knock->scheme;
	conn->address.remote = knock->remote;
	conn->feed.run = svc_calls_feed;
	list_init(&conn->calls);
	list_init(&conn->starved);
	list_init(&conn->replies);

	int error = transport->ops->accept(transport, knock, &conn_events, conn,
	                                   &conn->channel.link, &failure);

	if (error) {
		/* Idle strangers may hold the locked memory. This one will dial again. */
		if (error == -ENOMEM)
			svc_admit_make_room(thread->service);
		svc_complain(thread, &conn->address.remote, "not accepted:", failure.text);
		free(conn);
		return;
	}
	thread->service->holds++;
	list_append(&thread->conns, &conn->link);
	svc_admit_begin(conn, &intro);
	svc_thread_start_sweeping(thread);
}

/* Counts the time for which something has been waiting, and says whether that is too long. The
 * first sweep may come at once, so the limit must be passed, not just reached. */
static bool overdue(unsigned *waited_ms, bool waiting, unsigned elapsed_ms, unsigned limit_ms)
{
	*waited_ms = waiting ? *waited_ms + elapsed_ms : 0;
	return *waited_ms > limit_ms;
}

void svc_conn_sweep(struct svc_conn *conn, unsigned elapsed_ms)
{
	const struct service_config *config = &conn->thread->service->config;

	if (conn->state != CONN_READY) {
		if (overdue(&conn->state_ms, true, elapsed_ms,
		            conn->state == CONN_REFUSED ? LINGER_MS : config->handshake_timeout_ms))
			svc_conn_close(conn);
	} else if (overdue(&conn->transfer_stall_ms, conn->transfers, elapsed_ms, STALL_MS)) {
		svc_conn_drop(conn, "let a transfer stall for 10 s");
	} else if (overdue(&conn->reply_stall_ms, !list_is_empty(&conn->replies), elapsed_ms,
	                   STALL_MS)) {
		svc_conn_drop(conn, "took no reply for 10 s");
	} else if (overdue(&conn->silent_ms, true, elapsed_ms, config->session_timeout_ms)) {
		svc_conn_close(conn);
	}
}
