/* The server's side of the handshake. Until its proof is checked, a connection has cost one
 * service_admission and has touched no session. */
#include <stdlib.h>

#include "net/service/internal.h"

static void unlist(struct service *service, struct service_conn *conn)
{
	service->handshake_count -= list_is_linked(&conn->handshake_link);
	list_remove(&conn->handshake_link);
}

/* A real client needs two round trips, so the oldest is the least likely to be one. */
static void displace_oldest(struct service *service)
{
	struct service_conn *oldest =
		list_first(&service->handshakes, struct service_conn, handshake_link);

	if (!oldest)
		return;
	unlist(service, oldest);
	oldest->displaced = true;
	loop_post(oldest->thread->loop, &oldest->thread->wake);
}

void service_admit_make_room(struct service *service)
{
	pthread_mutex_lock(&service->lock);
	displace_oldest(service);
	pthread_mutex_unlock(&service->lock);
}

void service_admit_begin(struct service_conn *conn, const struct link_intro *intro)
{
	struct service *service = conn->thread->service;
	struct service_admission *admission = xmalloc(sizeof(*admission));

	conn->admission = admission;
	handshake_init(&admission->handshake, intro);
	REQUIRE(intro_parse(intro, &admission->session, &admission->lane) == 0);

	pthread_mutex_lock(&service->lock);
	if (service->handshake_count == service->config.max_handshakes)
		displace_oldest(service);
	list_append(&service->handshakes, &conn->handshake_link);
	service->handshake_count++;
	pthread_mutex_unlock(&service->lock);
}

void service_admit_end(struct service_conn *conn)
{
	struct service *service = conn->thread->service;

	if (!conn->admission)
		return;
	pthread_mutex_lock(&service->lock);
	unlist(service, conn);
	conn->displaced = false;
	pthread_mutex_unlock(&service->lock);
	explicit_bzero(&conn->admission->key, sizeof(conn->admission->key));
	free(conn->admission);
	conn->admission = NULL;
}

static void refuse(struct service_conn *conn, const char *text)
{
	struct service *service = conn->thread->service;

	pthread_mutex_lock(&service->lock);
	service->refusals++;
	pthread_mutex_unlock(&service->lock);
	service_log_client(conn->thread, &conn->address.remote, "refused:", text);
	service_conn_refuse(conn, text);
}

/* Returns false if it had to close the connection. */
static bool send_step(struct service_conn *conn, enum frame_type type, const struct writer *body,
                      enum service_conn_state next)
{
	REQUIRE(!body->failed);
	if (!channel_send(&conn->channel, type, body->start, body->length)) {
		service_conn_close(conn);
		return false;
	}
	service_conn_enter(conn, next);
	return true;
}

static void receive_hello(struct service_conn *conn, struct reader reader)
{
	struct service_admission *admission = conn->admission;
	struct hello *hello = &admission->hello;
	struct challenge challenge = {NET_VERSION, .server = conn->thread->service->config.server};
	uint8_t body[128];
	struct writer writer = writer_of(body, sizeof(body));
	struct failure refusal;
	int error = handshake_read_hello(&admission->handshake, reader, hello);

	/* Another version may lay out the rest differently, and still deserves an answer. */
	if (hello->oldest_version > NET_VERSION) {
		failure_set(&refusal,
		            "the client needs protocol version %u and the server has %u: "
		            "upgrade the server",
		            hello->oldest_version, NET_VERSION);
		refuse(conn, refusal.text);
	} else if (error || hello->newest_version < NET_VERSION) {
		service_conn_close(conn);
	} else {
		loop_random(conn->thread->loop, challenge.nonce, sizeof(challenge.nonce));
		handshake_write_challenge(&admission->handshake, &writer, &challenge);
		send_step(conn, FRAME_CHALLENGE, &writer, CONN_CHALLENGED);
	}
}

static int check_proof(struct service_conn *conn, struct reader reader, struct failure *refusal)
{
	const struct service_config *config = &conn->thread->service->config;
	struct service_admission *admission = conn->admission;
	const char *target = admission->hello.target;
	struct key keys[NET_KEYS_MAX], token;
	int count = config->ops->keys(config->owner, target, &conn->address.remote, keys, refusal);

	if (count < 0)
		return count;

	int proved =
		handshake_read_proof(&admission->handshake, reader, keys, (unsigned)count, &token);

	if (proved >= 0)
		admission->key = keys[proved];
	explicit_bzero(keys, (size_t)count * sizeof(*keys));
	if (proved < 0)
		return fail(
			refusal, proved,
			"wrong key for %.100s: the client needs a copy of the server's key file",
			target);

	struct net_id owned = handshake_session_id(&token, target);

	if (!secret_equal(owned.bytes, admission->session.bytes, NET_ID_SIZE))
		return fail(refusal, -EACCES, "that session belongs to another client");
	return 0;
}

static void welcome(struct service_conn *conn)
{
	const struct service *service = conn->thread->service;
	struct service_admission *admission = conn->admission;
	uint8_t body[128];
	struct writer writer = writer_of(body, sizeof(body));
	struct welcome terms = {
		.queue_depth = service->config.queue_depth,
		.transfer_max = service->transfer_max,
		.net_features = admission->hello.net_features & NET_FEATURES,
		.features = conn->lane->peer->public.features,
		.boot = service->config.boot,
		.incarnation = conn->lane->peer->incarnation,
		.epoch = reply_cache_epoch(conn->lane->reply_cache),
		.session_timeout_ms = service->config.session_timeout_ms,
	};

	handshake_write_welcome(&admission->handshake, &writer, &admission->key, &terms);
	service_admit_end(conn);
	if (send_step(conn, FRAME_WELCOME, &writer, CONN_READY))
		channel_open(&conn->channel);
}

void service_admit_resume(struct service_conn *conn)
{
	struct failure refusal = {"the server refused the session"};
	int error = service_peer_attach(conn, &refusal);

	if (!error)
		welcome(conn);
	else if (error == -EALREADY)
		service_conn_close(conn);
	else if (error != -EAGAIN)
		refuse(conn, refusal.text);
}

static void receive_proof(struct service_conn *conn, struct reader reader)
{
	struct failure refusal = {"the server refused the session"};

	if (check_proof(conn, reader, &refusal)) {
		refuse(conn, refusal.text);
		return;
	}
	service_conn_enter(conn, CONN_PROVED);
	service_admit_resume(conn);
}

void service_admit_receive(struct service_conn *conn, const struct frame *frame)
{
	struct reader reader = reader_of(frame->body, frame->body_length);

	if (conn->state == CONN_ACCEPTED && frame->type == FRAME_HELLO)
		receive_hello(conn, reader);
	else if (conn->state == CONN_CHALLENGED && frame->type == FRAME_PROOF)
		receive_proof(conn, reader);
	else
		service_conn_close(conn);
}
