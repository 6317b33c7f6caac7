/* GCM may read the ciphertext twice, once for the tag and once for the bytes. A peer that changed
 * it in between would get a good tag for bad bytes. So OpenSSL only ever sees private copies, made
 * in pieces that stay in the processor's cache. */
#include "net/wire/cipher.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "net/limits.h"
#include "util/cursor.h"

#define NONCE_SIZE 12u
#define PIECE_SIZE (16 * KIB)

_Static_assert(((uint64_t)NET_TRANSFER_MAX << CIPHER_GENERATION_BITS) <= UINT64_C(64) << 30,
               "a key is good for 64 GiB");

static void stream_init(struct cipher_stream *stream, const struct key *secret)
{
	*stream = (struct cipher_stream){*secret, UINT64_MAX, EVP_CIPHER_CTX_new()};
	REQUIRE(stream->context &&
	        EVP_CipherInit_ex2(stream->context, EVP_aes_256_gcm(), NULL, NULL, 1, NULL));
}

struct cipher *cipher_new(const struct key secrets[4], bool is_server)
{
	struct cipher *cipher = xcalloc(1, sizeof(*cipher));
	struct cipher_direction *client = is_server ? &cipher->in : &cipher->out;
	struct cipher_direction *server = is_server ? &cipher->out : &cipher->in;

	stream_init(&client->messages, &secrets[0]);
	stream_init(&client->transfers, &secrets[1]);
	stream_init(&server->messages, &secrets[2]);
	stream_init(&server->transfers, &secrets[3]);
	return cipher;
}

void cipher_free(struct cipher *cipher)
{
	if (!cipher)
		return;
	EVP_CIPHER_CTX_free(cipher->in.messages.context);
	EVP_CIPHER_CTX_free(cipher->in.transfers.context);
	EVP_CIPHER_CTX_free(cipher->out.messages.context);
	EVP_CIPHER_CTX_free(cipher->out.transfers.context);
	explicit_bzero(cipher, sizeof(*cipher));
	free(cipher);
}

/* One block of HKDF-Expand, with the generation as its info. */
static void change_key(struct cipher_stream *stream, uint64_t generation)
{
	uint8_t input[sizeof(generation) + 1], key[MAC_SIZE];
	struct writer writer = writer_of(input, sizeof(input));

	write_u64(&writer, generation);
	write_u8(&writer, 1);
	key_mac_once(&stream->secret, input, sizeof(input), key);
	REQUIRE(EVP_CipherInit_ex2(stream->context, NULL, key, NULL, -1, NULL));
	explicit_bzero(key, sizeof(key));
	stream->generation = generation;
}

static void begin(struct cipher_stream *stream, uint64_t number, bool seals)
{
	uint8_t nonce[NONCE_SIZE] = {0};
	struct writer writer = writer_of(nonce, sizeof(nonce));

	if (number >> CIPHER_GENERATION_BITS != stream->generation)
		change_key(stream, number >> CIPHER_GENERATION_BITS);
	write_u64(&writer, number);
	REQUIRE(EVP_CipherInit_ex2(stream->context, NULL, NULL, nonce, seals, NULL));
}

static void update(struct cipher_stream *stream, const uint8_t *from, uint8_t *to, size_t length)
{
	int written;

	REQUIRE(EVP_CipherUpdate(stream->context, to, &written, from, (int)length));
}

static bool finish(struct cipher_stream *stream)
{
	uint8_t nothing[1];
	int written;

	return EVP_CipherFinal_ex(stream->context, nothing, &written) > 0;
}

void cipher_seal(struct cipher_stream *stream, uint64_t number, const void *from, void *to,
                 size_t length, uint8_t tag[CIPHER_TAG_SIZE])
{
	_Alignas(64) uint8_t piece[PIECE_SIZE];

	begin(stream, number, true);
	if (from == to)
		update(stream, from, to, length);
	for (size_t at = 0; from != to && at < length; at += PIECE_SIZE) {
		size_t size = MIN(length - at, PIECE_SIZE);

		update(stream, (const uint8_t *)from + at, piece, size);
		memcpy((uint8_t *)to + at, piece, size);
	}
	REQUIRE(finish(stream) &&
	        EVP_CIPHER_CTX_ctrl(stream->context, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_SIZE, tag));
}

bool cipher_open(struct cipher_stream *stream, uint64_t number, const void *from, void *to,
                 size_t length, const uint8_t tag[CIPHER_TAG_SIZE])
{
	begin(stream, number, false);
	for (size_t at = 0; at < length; at += PIECE_SIZE) {
		size_t size = MIN(length - at, PIECE_SIZE);
		uint8_t *piece = (uint8_t *)to + at;

		if (from != to)
			memcpy(piece, (const uint8_t *)from + at, size);
		update(stream, piece, piece, size);
	}
	REQUIRE(EVP_CIPHER_CTX_ctrl(stream->context, EVP_CTRL_AEAD_SET_TAG, CIPHER_TAG_SIZE,
	                            (void *)tag));
	return finish(stream);
}
