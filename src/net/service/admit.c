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

static int refuse_key(struct failure *refusal, const char *target)
{
	return fail(refusal, -EACCES,
	            "wrong key for %.100s: the client needs a copy of the server's key file",
	            target);
}

static int find_hinted_key(struct service_conn *conn, struct key *key, struct failure *refusal)
{
	const struct service_config *config = &conn->thread->service->config;
	const struct hello *hello = &conn->admission->hello;
	struct key keys[NET_KEYS_MAX];
	int count = config->ops->keys(config->owner, hello->target, &conn->address.remote, keys,
	                              refusal);
	bool found = false;

	if (count < 0)
		return count;
	for (int i = 0; i < count && !found; i++) {
		uint8_t hint[MAC_SIZE];

		*key = keys[i];
		handshake_hint_key(key, hello, hint);
		found = secret_equal(hint, hello->key_hint, MAC_SIZE);
	}
	explicit_bzero(keys, (size_t)count * sizeof(*keys));
	return found ? 0 : refuse_key(refusal, hello->target);
}

static int must_encrypt(const struct service_conn *conn, const char *target, const struct key *key)
{
	const struct service_config *config = &conn->thread->service->config;

	return config->ops->must_encrypt(config->owner, target, &conn->address.remote, key);
}

/* The hint only saves the client a second dial. What it has proved is checked afterwards. */
static bool chooses_encryption(struct service_conn *conn)
{
	struct failure ignored;
	struct key key;
	bool encrypts =
		conn->insists || (!find_hinted_key(conn, &key, &ignored) &&
	                          must_encrypt(conn, conn->admission->hello.target, &key) > 0);

	explicit_bzero(&key, sizeof(key));
	return encrypts;
}

static void receive_hello(struct service_conn *conn, struct reader reader)
{
	const struct service_config *config = &conn->thread->service->config;
	struct service_admission *admission = conn->admission;
	struct hello *hello = &admission->hello;
	struct challenge challenge = {NET_VERSION, .server = config->server};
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
	} else if (hello->newest_version >= NET_VERSION &&
	           hello->revision < config->oldest_revision) {
		refuse(conn,
		       "the client's plaitfs is too old for this server: upgrade it on the client, "
		       "then unmount and mount again");
	} else if (error || hello->newest_version < NET_VERSION) {
		service_conn_close(conn);
	} else {
		conn->insists = hello->insists;
		challenge.encrypts = chooses_encryption(conn);
		loop_random(conn->thread->loop, challenge.nonce, sizeof(challenge.nonce));
		handshake_write_challenge(&admission->handshake, &writer, &challenge);
		send_step(conn, FRAME_CHALLENGE, &writer,
		          challenge.encrypts ? CONN_SECURING : CONN_CHALLENGED);
	}
}

static int start_tls(struct service_conn *conn, struct failure *refusal)
{
	struct key key;
	int error = find_hinted_key(conn, &key, refusal);

	if (!error) {
		key = handshake_tls_key(&conn->admission->handshake, &key);
		conn->channel.tls = tls_new(&key, true);
	}
	explicit_bzero(&key, sizeof(key));
	return error;
}

static void receive_tls(struct service_conn *conn, struct reader flight)
{
	struct failure refusal;

	if (!conn->channel.tls && start_tls(conn, &refusal))
		refuse(conn, refusal.text);
	else if (!channel_step_tls(&conn->channel, flight))
		service_conn_drop(conn, channel_damage);
	else if (conn->channel.cipher)
		service_conn_enter(conn, CONN_CHALLENGED);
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
		conn->key = keys[proved];
	explicit_bzero(keys, (size_t)count * sizeof(*keys));
	if (proved < 0)
		return refuse_key(refusal, target);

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
		.revision = service->config.revision,
		.boot = service->config.boot,
		.incarnation = conn->lane->peer->incarnation,
		.epoch = reply_cache_epoch(conn->lane->reply_cache),
		.session_timeout_ms = service->config.session_timeout_ms,
	};

	handshake_write_welcome(&admission->handshake, &writer, &conn->key, &terms);
	service_admit_end(conn);
	if (send_step(conn, FRAME_WELCOME, &writer, CONN_READY))
		channel_open(&conn->channel);
}

/* Returns false, having told the client to dial again. */
static bool check_encryption(struct service_conn *conn, const char *target)
{
	int wanted = conn->insists ? 1 : must_encrypt(conn, target, &conn->key);

	/* A key that has gone is refused or evicted for that. */
	if (wanted < 0 || wanted == (conn->channel.cipher != NULL))
		return true;
	service_calls_orphan(conn);
	service_conn_refuse(conn, "");
	return false;
}

void service_admit_review_encryption(struct service_conn *conn)
{
	const struct service_peer *peer = conn->lane->peer;

	/* Its session lives on under another key. */
	if (peer->state == PEER_LIVE && must_encrypt(conn, peer->target, &conn->key) < 0)
		service_conn_close(conn);
	else
		check_encryption(conn, peer->target);
}

void service_admit_resume(struct service_conn *conn)
{
	if (!check_encryption(conn, conn->admission->hello.target))
		return;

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
	else if (conn->state == CONN_SECURING && frame->type == FRAME_TLS)
		receive_tls(conn, reader);
	else if (conn->state == CONN_CHALLENGED && frame->type == FRAME_PROOF)
		receive_proof(conn, reader);
	else
		service_conn_close(conn);
}
