#include "net/wire/handshake.h"

#define INTRO_MAGIC UINT32_C(0x74696c70) /* "plit" */
/* The flags of HELLO, CHALLENGE and WELCOME. */
#define FLAG_ENCRYPTION UINT64_C(1) /* offered by every client, and chosen in CHALLENGE */
#define FLAG_INSISTS UINT64_C(2)

_Static_assert(LINK_INTRO_SIZE == KEY_SIZE && MAC_SIZE == KEY_SIZE, "these stand in for keys");

/* What a code is for, so that none can be passed off as another. */
enum purpose {
	PURPOSE_CLIENT = 'C',
	PURPOSE_SERVER = 'S',
	PURPOSE_TOKEN = 'T',
	PURPOSE_HINT = 'H',
	PURPOSE_TLS = 'P',
};

struct net_id handshake_session_id(const struct key *token, const char *target)
{
	uint8_t mac[MAC_SIZE];
	struct net_id id;

	key_mac(token, target, strlen(target), mac);
	memcpy(id.bytes, mac, sizeof(id.bytes));
	return id;
}

struct link_intro intro_make(const struct net_id *session, unsigned lane)
{
	struct link_intro intro = {0};
	struct writer writer = writer_of(intro.bytes, sizeof(intro.bytes));

	write_u32(&writer, INTRO_MAGIC);
	write_bytes(&writer, session->bytes, NET_ID_SIZE);
	write_u16(&writer, (uint16_t)lane);
	return intro;
}

int intro_parse(const struct link_intro *intro, struct net_id *session, unsigned *lane)
{
	struct reader reader = reader_of(intro->bytes, sizeof(intro->bytes));
	uint32_t magic = read_u32(&reader);

	read_bytes(&reader, session->bytes, NET_ID_SIZE);
	*lane = read_u16(&reader);
	return magic == INTRO_MAGIC && *lane < NET_LANES_MAX ? 0 : -EPROTO;
}

void handshake_init(struct handshake *handshake, const struct link_intro *intro)
{
	memcpy(handshake->transcript.bytes, intro->bytes, KEY_SIZE);
}

static void record(struct handshake *handshake, const void *bytes, size_t length)
{
	struct key before = handshake->transcript;

	key_mac(&before, bytes, length, handshake->transcript.bytes);
}

static void derive(const struct handshake *handshake, const struct key *key, enum purpose purpose,
                   uint8_t code[MAC_SIZE])
{
	uint8_t message[1 + KEY_SIZE] = {(uint8_t)purpose};

	memcpy(message + 1, handshake->transcript.bytes, KEY_SIZE);
	key_mac(key, message, sizeof(message), code);
}

void handshake_hint_key(const struct key *key, const struct hello *hello, uint8_t hint[MAC_SIZE])
{
	uint8_t message[1 + HANDSHAKE_NONCE_SIZE] = {PURPOSE_HINT};

	memcpy(message + 1, hello->nonce, HANDSHAKE_NONCE_SIZE);
	key_mac(key, message, sizeof(message), hint);
}

struct key handshake_tls_key(const struct handshake *handshake, const struct key *key)
{
	struct key shared;

	derive(handshake, key, PURPOSE_TLS, shared.bytes);
	return shared;
}

static bool is_proved(const struct handshake *handshake, const struct key *key,
                      enum purpose purpose, const void *proof)
{
	uint8_t expected[MAC_SIZE];

	derive(handshake, key, purpose, expected);
	return secret_equal(expected, proof, MAC_SIZE);
}

/* A signed body starts with its proof, so that it can grow at the end. */
static void begin_signed(struct writer *writer)
{
	static const uint8_t blank[MAC_SIZE];

	write_bytes(writer, blank, MAC_SIZE);
}

static void end_signed(struct handshake *handshake, struct writer *writer, const struct key *key,
                       enum purpose purpose)
{
	REQUIRE(!writer->failed);
	record(handshake, writer->start + MAC_SIZE, writer->length - MAC_SIZE);
	derive(handshake, key, purpose, writer->start);
}

static const void *read_signed(struct handshake *handshake, struct reader *reader)
{
	const void *proof = read_span(reader, MAC_SIZE);

	record(handshake, reader->at, reader->left);
	return proof;
}

/* Hides the token from anyone without the key, or reveals it again. */
static void mask_token(const struct handshake *handshake, const struct key *key, struct key *token)
{
	uint8_t pad[MAC_SIZE];

	derive(handshake, key, PURPOSE_TOKEN, pad);
	for (size_t i = 0; i < KEY_SIZE; i++)
		token->bytes[i] ^= pad[i];
}

void handshake_write_hello(struct handshake *handshake, struct writer *writer,
                           const struct hello *hello)
{
	write_u16(writer, hello->oldest_version);
	write_u16(writer, hello->newest_version);
	write_u64(writer, FLAG_ENCRYPTION | (hello->insists ? FLAG_INSISTS : 0));
	write_u64(writer, hello->revision);
	write_bytes(writer, hello->nonce, sizeof(hello->nonce));
	write_u8(writer, hello->path);
	write_u64(writer, hello->dial);
	write_text(writer, hello->target);
	write_text(writer, hello->label);
	write_bytes(writer, hello->key_hint, MAC_SIZE);
	record(handshake, writer->start, writer->length);
}

int handshake_read_hello(struct handshake *handshake, struct reader reader, struct hello *hello)
{
	record(handshake, reader.at, reader.left);
	hello->oldest_version = read_u16(&reader);
	hello->newest_version = read_u16(&reader);
	hello->insists = read_u64(&reader) & FLAG_INSISTS;
	hello->revision = read_u64(&reader);
	read_bytes(&reader, hello->nonce, sizeof(hello->nonce));
	hello->path = read_u8(&reader);
	hello->dial = read_u64(&reader);
	read_text(&reader, hello->target, sizeof(hello->target));
	read_text(&reader, hello->label, sizeof(hello->label));
	read_bytes(&reader, hello->key_hint, MAC_SIZE);
	return reader.failed || hello->path >= NET_PATHS_MAX ? -EPROTO : 0;
}

void handshake_write_challenge(struct handshake *handshake, struct writer *writer,
                               const struct challenge *challenge)
{
	write_u16(writer, challenge->version);
	write_bytes(writer, challenge->nonce, sizeof(challenge->nonce));
	write_bytes(writer, challenge->server.bytes, NET_ID_SIZE);
	if (challenge->encrypts)
		write_u64(writer, FLAG_ENCRYPTION);
	record(handshake, writer->start, writer->length);
}

int handshake_read_challenge(struct handshake *handshake, struct reader reader,
                             struct challenge *challenge)
{
	record(handshake, reader.at, reader.left);
	challenge->version = read_u16(&reader);
	read_bytes(&reader, challenge->nonce, sizeof(challenge->nonce));
	read_bytes(&reader, challenge->server.bytes, NET_ID_SIZE);
	challenge->encrypts =
		reader.left >= sizeof(uint64_t) && read_u64(&reader) & FLAG_ENCRYPTION;
	return reader.failed || challenge->version != NET_VERSION ? -EPROTO : 0;
}

void handshake_write_proof(struct handshake *handshake, struct writer *writer,
                           const struct key *key, const struct key *token)
{
	struct key masked = *token;

	mask_token(handshake, key, &masked);
	begin_signed(writer);
	write_bytes(writer, masked.bytes, KEY_SIZE);
	end_signed(handshake, writer, key, PURPOSE_CLIENT);
}

int handshake_read_proof(struct handshake *handshake, struct reader reader, const struct key *keys,
                         unsigned key_count, struct key *token)
{
	const struct handshake challenged = *handshake;
	const void *proof = read_signed(handshake, &reader);

	read_bytes(&reader, token->bytes, KEY_SIZE);
	if (reader.failed)
		return -EPROTO;
	for (unsigned i = 0; i < key_count; i++) {
		if (is_proved(handshake, &keys[i], PURPOSE_CLIENT, proof)) {
			mask_token(&challenged, &keys[i], token);
			return (int)i;
		}
	}
	return -EACCES;
}

void handshake_write_welcome(struct handshake *handshake, struct writer *writer,
                             const struct key *key, const struct welcome *welcome)
{
	begin_signed(writer);
	write_u32(writer, welcome->queue_depth);
	write_u32(writer, welcome->transfer_max);
	write_u64(writer, FLAG_ENCRYPTION);
	write_u64(writer, welcome->revision);
	write_bytes(writer, welcome->boot.bytes, NET_ID_SIZE);
	write_u64(writer, welcome->incarnation);
	write_u64(writer, welcome->epoch);
	write_u64(writer, welcome->session_timeout_ms);
	end_signed(handshake, writer, key, PURPOSE_SERVER);
}

int handshake_read_welcome(struct handshake *handshake, struct reader reader, const struct key *key,
                           struct welcome *welcome)
{
	const void *proof = read_signed(handshake, &reader);

	if (!proof)
		return -EPROTO;
	if (!is_proved(handshake, key, PURPOSE_SERVER, proof))
		return -EACCES;
	welcome->queue_depth = read_u32(&reader);
	welcome->transfer_max = read_u32(&reader);
	read_u64(&reader); /* The flags say nothing that CHALLENGE has not. */
	welcome->revision = read_u64(&reader);
	read_bytes(&reader, welcome->boot.bytes, NET_ID_SIZE);
	welcome->incarnation = read_u64(&reader);
	welcome->epoch = read_u64(&reader);
	welcome->session_timeout_ms = read_u64(&reader);
	if (reader.failed || !welcome->queue_depth || welcome->queue_depth > NET_QUEUE_DEPTH_MAX ||
	    welcome->transfer_max < NET_TRANSFER_MIN || !welcome->incarnation || !welcome->epoch)
		return -EPROTO;
	welcome->transfer_max = MIN(welcome->transfer_max, NET_TRANSFER_MAX) & ~(POOL_UNIT - 1);
	return 0;
}
