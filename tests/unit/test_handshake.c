/* The handshake's messages and proofs. tests/sim/test_access.c has both ends' use of them. */
#include "net/wire/handshake.h"
#include "unit.h"

#define MESSAGES 4

static const struct key key = {{1}}, token = {{2, 3, 4, 5, 6, 7, 8, 9}};
static const struct welcome terms = {
	.queue_depth = 128, .transfer_max = MIB, .revision = 6, .incarnation = 7, .epoch = 8};

/* A whole handshake, in which one byte of one message may be changed on its way. */
struct exchange {
	int damaged_message; /* from 1 */
	size_t damaged_at;
	bool damaged;

	uint8_t bodies[MESSAGES][256];
	struct writer writers[MESSAGES];
	struct hello hello;
	struct key token;
	struct welcome welcome;
};

static struct reader carry(struct exchange *exchange, int index)
{
	struct writer *writer = &exchange->writers[index];

	if (exchange->damaged_message == index + 1 && exchange->damaged_at <= writer->length) {
		/* Just past the end, it is a byte added. */
		writer->length += exchange->damaged_at == writer->length;
		writer->start[exchange->damaged_at] ^= 1;
		exchange->damaged = true;
	}
	return reader_of(writer->start, writer->length);
}

static bool succeeds(struct exchange *exchange, const struct link_intro *server_intro)
{
	static const struct hello hello = {1, 1, .path = 3, .target = "/data", .label = "node"};
	const struct key keys[] = {{{9}}, key};
	struct writer *writers = exchange->writers;
	struct challenge challenge = {.version = NET_VERSION};
	struct handshake client, server;

	for (int i = 0; i < MESSAGES; i++)
		writers[i] = writer_of(exchange->bodies[i], sizeof(exchange->bodies[i]));
	handshake_init(&client, &(struct link_intro){0});
	handshake_init(&server, server_intro);
	handshake_write_hello(&client, &writers[0], &hello);
	if (handshake_read_hello(&server, carry(exchange, 0), &exchange->hello))
		return false;
	handshake_write_challenge(&server, &writers[1], &challenge);
	if (handshake_read_challenge(&client, carry(exchange, 1), &challenge))
		return false;
	handshake_write_proof(&client, &writers[2], &key, &token);
	if (handshake_read_proof(&server, carry(exchange, 2), keys, 2, &exchange->token) != 1)
		return false;
	handshake_write_welcome(&server, &writers[3], &key, &terms);
	return !handshake_read_welcome(&client, carry(exchange, 3), &key, &exchange->welcome);
}

TEST(handshake_carries_the_terms_and_hides_the_token)
{
	static struct exchange exchange;

	ck_assert(succeeds(&exchange, &(struct link_intro){0}));
	ck_assert_str_eq(exchange.hello.target, "/data");
	ck_assert_str_eq(exchange.hello.label, "node");
	ck_assert_mem_eq(&exchange.welcome, &terms, sizeof(terms));
	ck_assert_mem_eq(&exchange.token, &token, sizeof(token));
	ck_assert_ptr_null(memmem(exchange.bodies, sizeof(exchange.bodies), token.bytes, 8));
}

TEST_LOOP(any_byte_changed_or_added_on_the_way_fails_the_handshake, MESSAGES)
{
	for (size_t at = 0;; at++) {
		struct exchange exchange = {.damaged_message = _i + 1, .damaged_at = at};
		bool succeeded = succeeds(&exchange, &(struct link_intro){0});

		ck_assert_msg(succeeded != exchange.damaged, "byte %zu", at);
		if (succeeded)
			break;
	}
}

TEST(proofs_cover_the_intro)
{
	static struct exchange exchange;

	ck_assert(!succeeds(&exchange, &(struct link_intro){.bytes[LINK_INTRO_SIZE - 1] = 1}));
}

TEST(hello_from_a_later_release_may_be_longer)
{
	static struct hello hello = {1, 2, .target = "/data"};
	uint8_t body[256];
	struct writer writer = writer_of(body, sizeof(body));
	struct handshake handshake = {0};

	handshake_write_hello(&handshake, &writer, &hello);
	write_u64(&writer, 42);
	ck_assert_int_eq(handshake_read_hello(&handshake, reader_of(body, writer.length), &hello),
	                 0);
	ck_assert_str_eq(hello.target, "/data");
}

TEST(intro_names_a_session_and_a_lane_that_exists)
{
	struct net_id id = handshake_session_id(&token, "/data"), parsed;
	struct link_intro intro = intro_make(&id, NET_LANES_MAX - 1);
	unsigned lane;

	ck_assert_int_eq(intro_parse(&intro, &parsed, &lane), 0);
	ck_assert(net_id_equal(&parsed, &id) && lane == NET_LANES_MAX - 1);
	intro.bytes[0]++;
	ck_assert_int_eq(intro_parse(&intro, &parsed, &lane), -EPROTO);
	intro = intro_make(&id, NET_LANES_MAX);
	ck_assert_int_eq(intro_parse(&intro, &parsed, &lane), -EPROTO);
}
