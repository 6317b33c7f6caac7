/* AES-256-GCM for one connection, as docs/protocol.md specifies it.
 *
 * Each direction has a stream of messages and a stream of transfers, with a secret each. A message
 * is numbered by its place, and a transfer takes its request's number. The number is the nonce, and
 * its upper bits choose the key, so both ends change keys without a word. */
#pragma once

#include <openssl/types.h>

#include "util/key/key.h"

#define CIPHER_NAME "AES-256-GCM"
#define CIPHER_TAG_SIZE 16u
#define CIPHER_GENERATION_BITS 16u /* so many transfers of 1 MiB are 64 GiB */

struct cipher_stream {
	struct key secret;
	uint64_t generation; /* of the context's key */
	EVP_CIPHER_CTX *context;
};

struct cipher_direction {
	struct cipher_stream messages, transfers;
	uint64_t message_count;
};

struct cipher {
	struct cipher_direction out, in;
};

/* The client's secrets for messages and for transfers, then the server's. */
struct cipher *cipher_new(const struct key secrets[4], bool is_server);
void cipher_free(struct cipher *cipher);

/* No number may be sealed twice in one stream. `from` and `to` are the same private memory, or else
 * `to` may be memory that a peer can read and change meanwhile. */
void cipher_seal(struct cipher_stream *stream, uint64_t number, const void *from, void *to,
                 size_t length, uint8_t tag[CIPHER_TAG_SIZE]);
/* `to` is private memory. `from` is the same, or memory that a peer can change meanwhile. Unless it
 * returns true, nobody may see what it wrote. */
bool cipher_open(struct cipher_stream *stream, uint64_t number, const void *from, void *to,
                 size_t length, const uint8_t tag[CIPHER_TAG_SIZE]);
