#include "sim/mock.h"

#include <stdio.h>
#include <stdlib.h>

struct letter {
	struct list link;
	size_t length;
	uint8_t bytes[];
};

const struct welcome mock_terms = {
	.queue_depth = 8, .transfer_max = NET_TRANSFER_MIN, .incarnation = 1, .epoch = 1};

static void established(void *owner)
{
	((struct mock *)owner)->established = true;
}

static void received(void *owner, const void *message, size_t length)
{
	struct mock *mock = owner;
	struct letter *letter = xmalloc(sizeof(*letter) + length);

	letter->length = length;
	memcpy(letter->bytes, message, length);
	list_append(&mock->inbox, &letter->link);
}

static void failed(void *owner, int error, const char *reason)
{
	((struct mock *)owner)->hung_up = true;
}

static const struct link_events events = {
	.established = established, .received = received, .failed = failed};

static struct mock *mock_new(struct sim *sim)
{
	struct mock *mock = xcalloc(1, sizeof(*mock));

	mock->sim = sim;
	mock->host = (struct host){.fabric = &sim->fabric, .window = LINK_WINDOW_MIN};
	list_init(&mock->inbox);
	sim_add_actor(sim, &mock->actor);
	mock->transport = fabric_transport_new(&mock->host, mock->actor.loop, NULL);
	return mock;
}

struct mock *mock_dial(struct sim *sim, uint8_t token, const char *target)
{
	struct mock *mock = mock_new(sim);
	struct url url = sim_url(0);
	struct failure failure;

	mock->token.bytes[0] = token;
	mock->hello = (struct hello){NET_VERSION, NET_VERSION, .dial = sim_now_ns(sim)};
	snprintf(mock->hello.target, sizeof(mock->hello.target), "%s", target);

	struct net_id session = handshake_session_id(&mock->token, target);

	mock->intro = intro_make(&session, 0);
	handshake_init(&mock->handshake, &mock->intro);
	INSIST(!mock->transport->ops->dial(mock->transport, url.addresses, &url.from, &mock->intro,
	                                   &events, mock, &mock->link, &failure),
	       "%s", failure.text);
	SIM_AWAIT(sim, mock->established || mock->hung_up, MS(1000));
	return mock;
}

static void on_connect(void *owner, struct connect_request *connect_request)
{
	struct mock *mock = owner;
	struct failure failure;

	if (mock->link) {
		connect_request->ops->refuse(connect_request);
		return;
	}
	handshake_init(&mock->handshake, &connect_request->intro);
	connect_request->ops->accept(mock->transport, connect_request, &events, mock, &mock->link,
	                             &failure);
}

struct mock *mock_listen(struct sim *sim)
{
	struct mock *mock = mock_new(sim);
	struct url url = sim_url(0);
	struct failure failure;

	sim->fabric.rails[0].server = &mock->host;
	mock->transport->ops->listen(mock->transport, url.addresses, on_connect, mock,
	                             &mock->listener, &failure);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, mock->established, MS(1000));
	return mock;
}

static void fenced(struct fence *fence)
{
}

void mock_free(struct mock *mock)
{
	const struct transport_ops *ops = mock->transport->ops;

	ops->close(mock->link, &(struct fence){fenced});
	if (mock->listener)
		ops->unlisten(mock->listener);
	list_for_each(letter, &mock->inbox, struct letter, link)
		free(letter);
	free(mock->last_message);
	ops->free(mock->transport);
	sim_remove_actor(&mock->actor);
	fabric_forget_host(&mock->host);
	free(mock);
}

void mock_send_bytes(struct mock *mock, const void *bytes, size_t length)
{
	if (mock->hung_up)
		return;
	memcpy(mock->link->ops->reserve(mock->link), bytes, length);
	mock->link->ops->send(mock->link, length);
}

void mock_send(struct mock *mock, struct frame frame)
{
	uint8_t message[NET_MESSAGE_MAX];
	struct writer writer = writer_of(message, sizeof(message));

	frame_write(&writer, &frame);
	mock_send_bytes(mock, message, writer.length);
}

struct frame mock_receive(struct mock *mock)
{
	uint64_t deadline_ns = sim_now_ns(mock->sim) + MS(1000);
	struct frame frame = {0};

	while (list_is_empty(&mock->inbox) && !mock->hung_up && sim_step(mock->sim, deadline_ns))
		;

	struct letter *letter = list_pop(&mock->inbox, struct letter, link);

	free(mock->last_message);
	mock->last_message = letter;
	if (letter)
		INSIST(!frame_read(&frame, letter->bytes, letter->length), "a malformed frame");
	return frame;
}

static struct reader expect(struct mock *mock, enum frame_type type)
{
	struct frame frame = mock_receive(mock);

	INSIST(frame.type == type, "got %d, not %d", frame.type, type);
	return reader_of(frame.body, frame.body_length);
}

const char *mock_receive_refusal(struct mock *mock)
{
	static char text[512];
	struct reader body = expect(mock, FRAME_REFUSE);

	snprintf(text, sizeof(text), "%.*s", (int)body.left, (const char *)body.at);
	return text;
}

static void send_body(struct mock *mock, enum frame_type type, const struct writer *writer)
{
	mock->body_length = writer->length;
	mock_send(mock, (struct frame){type, .body = mock->body, .body_length = writer->length});
}

void mock_say_hello(struct mock *mock)
{
	struct writer writer = writer_of(mock->body, sizeof(mock->body));
	struct challenge challenge;

	handshake_write_hello(&mock->handshake, &writer, &mock->hello);
	send_body(mock, FRAME_HELLO, &writer);
	if (mock->hello.oldest_version == NET_VERSION)
		handshake_read_challenge(&mock->handshake, expect(mock, FRAME_CHALLENGE),
		                         &challenge);
}

void mock_prove(struct mock *mock, const struct key *key)
{
	struct writer writer = writer_of(mock->body, sizeof(mock->body));

	handshake_write_proof(&mock->handshake, &writer, key, &mock->token);
	send_body(mock, FRAME_PROOF, &writer);
}

struct mock *mock_log_in(struct sim *sim, uint8_t token, uint8_t path)
{
	struct mock *mock = mock_dial(sim, token, SIM_TARGET);

	mock->hello.path = path;
	mock_say_hello(mock);
	mock_prove(mock, &sim_key);
	expect(mock, FRAME_WELCOME);
	return mock;
}

void mock_challenge(struct mock *mock)
{
	struct writer writer = writer_of(mock->body, sizeof(mock->body));

	handshake_read_hello(&mock->handshake, expect(mock, FRAME_HELLO), &mock->hello);
	handshake_write_challenge(&mock->handshake, &writer,
	                          &(struct challenge){.version = NET_VERSION});
	send_body(mock, FRAME_CHALLENGE, &writer);
}

void mock_welcome(struct mock *mock, const struct key *key, const struct welcome *welcome)
{
	struct writer writer = writer_of(mock->body, sizeof(mock->body));

	handshake_read_proof(&mock->handshake, expect(mock, FRAME_PROOF), NULL, 0, &mock->token);
	handshake_write_welcome(&mock->handshake, &writer, key, welcome);
	send_body(mock, FRAME_WELCOME, &writer);
}
