/* Codes must never change: peers check them, and handles outlive a server's upgrade. The expected
 * values here were computed by release 0.1.0, and the proofs by 0.2.0. */
#include <pthread.h>
#include <stdio.h>

#include "net/wire/handshake.h"
#include "unit.h"

static const struct key key = {{1}}, token = {{2, 3, 4, 5, 6, 7, 8, 9}};

/* Of the bytes 0, 1, 2... The lengths lie around SHA-256's block and padding boundaries. */
static const struct {
	size_t length;
	const char *mac;
} known[] = {
	{0, "2f8738164025afdddbc18665c6e8f37de9498db7fd194873c61ee30c22192a9a"},
	{18, "d8e9f54fd52400a272f10318a4ee7ca0d1ce59c910bab5ab21b5918531e83009"},
	{55, "eaf69de4463e7be2f4bcb5ceb407a79d7975125e32d5bd50d12e397230da50a0"},
	{56, "e384a45df8aa57ad28cd9f0ead6d0f4961186d1e0264ff1cc9fb05bf23e955fe"},
	{64, "24e774165bd9dd903c44e4c0550467e75dae453d95d3c412af81892667975b32"},
	{5000, "dcc3dc7cdce599270840838ea9574ccc9a92354350f0738104b1e4d2f1d7cd5e"},
};

static void assert_hex(const uint8_t *bytes, size_t length, const char *expected)
{
	char digits[256];

	for (size_t i = 0; i < length; i++)
		snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
	ck_assert_str_eq(digits, expected);
}

static void assert_known(size_t row)
{
	uint8_t message[5000], mac[MAC_SIZE];

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (uint8_t)i;
	key_mac(&key, message, known[row].length, mac);
	assert_hex(mac, MAC_SIZE, known[row].mac);
}

TEST_LOOP(code_does_not_depend_on_the_key_used_before, ARRAY_SIZE(known))
{
	uint8_t mac[MAC_SIZE];

	assert_known(_i);
	assert_known(_i);
	key_mac(&token, "other", 5, mac);
	assert_known(_i);
}

TEST(key_of_zeros_works_as_the_first)
{
	uint8_t mac[MAC_SIZE];

	key_mac(&(struct key){0}, "", 0, mac);
	assert_hex(mac, MAC_SIZE,
	           "b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad");
}

/* Replaces the key by its own code, again and again. */
static void *chain(void *context)
{
	struct key *last = context;

	for (int i = 0; i < 10000; i++) {
		struct key before = *last;

		key_mac(&before, "link", 4, last->bytes);
	}
	return NULL;
}

TEST(threads_do_not_disturb_each_other)
{
	struct key expected = key, results[4];
	pthread_t threads[ARRAY_SIZE(results)];

	for (size_t i = 0; i < ARRAY_SIZE(results); i++) {
		results[i] = key;
		ck_assert_int_eq(pthread_create(&threads[i], NULL, chain, &results[i]), 0);
	}
	chain(&expected);
	for (size_t i = 0; i < ARRAY_SIZE(results); i++) {
		pthread_join(threads[i], NULL);
		ck_assert_mem_eq(&results[i], &expected, sizeof(expected));
	}
}

TEST(seal_of_a_handle_is_that_of_the_first_release)
{
	/* A regular file with inode 2 and stamp 3. */
	static const uint8_t handle[17] = {8, 2, [9] = 3};
	uint8_t mac[MAC_SIZE];

	key_mac(&key, handle, sizeof(handle), mac);
	assert_hex(mac, 12, "369421b53a5cfd6308c4941b");
}

TEST(proofs_are_those_of_the_last_release)
{
	struct net_id id = handshake_session_id(&token, "/data");
	struct link_intro intro = intro_make(&id, 1);
	struct handshake handshake;
	uint8_t body[256];
	struct writer writer = writer_of(body, sizeof(body));

	assert_hex(id.bytes, NET_ID_SIZE, "daace7e871a941049efa998bb3485928");
	handshake_init(&handshake, &intro);
	handshake_write_hello(
		&handshake, &writer,
		&(struct hello){1, 1, .revision = 0x1fff, .target = "/data", .label = "node"});
	writer = writer_of(body, sizeof(body));
	handshake_write_challenge(&handshake, &writer, &(struct challenge){.version = 1});
	writer = writer_of(body, sizeof(body));
	handshake_write_proof(&handshake, &writer, &key, &token);
	assert_hex(body, writer.length,
	           "d7ece4c8251ff7f0f95090c67a3135c8831d208ac712601c2ecaa11df3631fb5"
	           "27947d2c9a7a6e2f63dd66eb83cb6045720cef4afa4d4e857f7a82482aaa3332");
	writer = writer_of(body, sizeof(body));
	handshake_write_welcome(
		&handshake, &writer, &key,
		&(struct welcome){.queue_depth = 128, .transfer_max = MIB, .revision = 0x1fff});
	assert_hex(body, MAC_SIZE,
	           "10680c9e8a333c0d42bed85d19584a74234ba90910c979d7796b233026a0bbb8");
}
