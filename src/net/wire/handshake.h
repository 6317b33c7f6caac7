/* The messages that open a connection, and their proofs. No I/O.
 *
 *	client                          server
 *	HELLO      ------------------>
 *	           <------------------  CHALLENGE
 *	TLS        <----------------->  TLS          with encryption, which covers all that follows
 *	PROOF      ------------------>
 *	           <------------------  WELCOME
 *
 * Each end folds the intro and every body into a transcript, and each proof is a code over all of
 * it so far. Readers ignore bytes past the fields that they know, but the proofs cover those too.
 * They return -EPROTO for a malformed body and -EACCES for a wrong proof. */
#pragma once

#include "net/transport.h"
#include "util/cursor.h"
#include "util/key/key.h"

#define NET_VERSION 1u
#define NET_LABEL_MAX 256u
#define HANDSHAKE_NONCE_SIZE 16u

struct handshake {
	struct key transcript;
};

struct hello {
	uint16_t oldest_version, newest_version;
	bool insists;      /* on encryption */
	uint64_t revision; /* of the client's file protocol */
	uint8_t nonce[HANDSHAKE_NONCE_SIZE];
	/* A lane has one connection on each path, so a later dial replaces an earlier one. */
	uint8_t path;
	uint64_t dial;
	char target[NET_TARGET_MAX];
	char label[NET_LABEL_MAX];
	uint8_t key_hint[MAC_SIZE];
};

struct challenge {
	uint16_t version;
	uint8_t nonce[HANDSHAKE_NONCE_SIZE];
	struct net_id server;
	bool encrypts;
};

/* Servers up to release 0.2.0 make only odd incarnations, and later ones only even ones. A mount of
 * 0.2.0 keeps just the low 13 bits of its server's revision, so nothing else in the state that it
 * hands over shows whether its server has been upgraded. */
#define INCARNATION_OF_OLD_SERVER UINT64_C(1)

struct welcome {
	uint32_t queue_depth, transfer_max;
	/* Of the server's file protocol. A mount of release 0.2.0 takes the low 13 bits for
	 * features, so they must all be set while such mounts are admitted. */
	uint64_t revision;
	struct net_id boot;
	uint64_t incarnation;
	uint64_t epoch; /* of the lane's reply cache */
	uint64_t session_timeout_ms;
};

/* A session's id is public. It is derived from a secret token and the target, so that any server
 * process can tell the session's owner from another holder of the key, with nothing stored. */
struct net_id handshake_session_id(const struct key *token, const char *target);

struct link_intro intro_make(const struct net_id *session, unsigned lane);
int intro_parse(const struct link_intro *intro, struct net_id *session, unsigned *lane);

void handshake_init(struct handshake *handshake, const struct link_intro *intro);

/* Tells a holder of the key which key the client has, and others nothing. It proves nothing. */
void handshake_hint_key(const struct key *key, const struct hello *hello, uint8_t hint[MAC_SIZE]);
/* The key for TLS, after CHALLENGE. It depends on all that was offered and agreed. */
struct key handshake_tls_key(const struct handshake *handshake, const struct key *key);

/* Each writer must be empty, and each reader holds one frame's body. */
void handshake_write_hello(struct handshake *handshake, struct writer *writer,
                           const struct hello *hello);
/* The versions and the revision are set even if the rest is malformed. */
int handshake_read_hello(struct handshake *handshake, struct reader reader, struct hello *hello);
void handshake_write_challenge(struct handshake *handshake, struct writer *writer,
                               const struct challenge *challenge);
int handshake_read_challenge(struct handshake *handshake, struct reader reader,
                             struct challenge *challenge);
void handshake_write_proof(struct handshake *handshake, struct writer *writer,
                           const struct key *key, const struct key *token);
/* Returns the index of the key that was proved. */
int handshake_read_proof(struct handshake *handshake, struct reader reader, const struct key *keys,
                         unsigned key_count, struct key *token);
void handshake_write_welcome(struct handshake *handshake, struct writer *writer,
                             const struct key *key, const struct welcome *welcome);
int handshake_read_welcome(struct handshake *handshake, struct reader reader, const struct key *key,
                           struct welcome *welcome);
