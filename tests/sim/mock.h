/* One end of a link, worked by hand: a client or a server that need not keep the rules. */
#pragma once

#include "net/wire/handshake.h"
#include "sim/sim.h"

struct mock {
	struct sim *sim;
	struct actor actor;
	struct host host;
	struct transport *transport;
	struct listener *listener;
	struct link *link;
	bool established, hung_up;
	struct list inbox;
	void *last_message;

	struct link_intro intro;
	struct handshake handshake;
	struct hello hello; /* a client's may be changed before mock_say_hello() */
	struct key token;
	uint8_t body[NET_BODY_MAX]; /* of the last handshake message that it sent */
	size_t body_length;
};

/* Connects as lane 0 of the session that this token owns. */
struct mock *mock_dial(struct sim *sim, uint8_t token, const char *target);
/* Waits on rail 0 for the client's first connection. */
struct mock *mock_listen(struct sim *sim);
void mock_free(struct mock *mock);

/* These do nothing once the other end has hung up. */
void mock_send_bytes(struct mock *mock, const void *bytes, size_t length);
void mock_send(struct mock *mock, struct frame frame);
/* Runs the simulator until a frame comes, which is valid until the next. Its type is 0 if the other
 * end hangs up or is silent for a second. */
struct frame mock_receive(struct mock *mock);
/* The text of the next frame, which must be a refusal. Valid until the next call. */
const char *mock_receive_refusal(struct mock *mock);

/* A client's steps. The first reads the challenge too. */
void mock_say_hello(struct mock *mock);
void mock_prove(struct mock *mock, const struct key *key);
/* All the steps, on SIM_TARGET, with a path number of its own choice. */
struct mock *mock_log_in(struct sim *sim, uint8_t token, uint8_t path);

/* A server's steps. The first reads HELLO; the second reads PROOF, and does not check it. */
void mock_challenge(struct mock *mock);
void mock_welcome(struct mock *mock, const struct key *key, const struct welcome *welcome);
extern const struct welcome mock_terms;
