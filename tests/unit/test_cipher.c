#include "net/wire/cipher.h"
#include "unit/unit.h"

/* The example in docs/protocol.md, which another program computed from that page. */
TEST(sealing_is_as_specified)
{
	static const struct key secrets[4];
	static const char wanted[] = "\x32\x2c\x98\x04\x08\x71\x37\x46\xa8\x58\xdb\xb6\xac\x6a\x1f"
				     "\xba\x2f\x80\x9c\xf6\x52\x56\x0e";
	struct cipher *cipher = cipher_new(secrets, false);
	uint8_t sealed[7 + CIPHER_TAG_SIZE];

	cipher_seal(&cipher->out.messages, 65537, "plaitfs", sealed, 7, sealed + 7);
	ck_assert_mem_eq(sealed, wanted, sizeof(sealed));
	cipher_free(cipher);
}

TEST(data_opens_only_in_its_own_stream_and_under_its_own_number)
{
	static const struct key secrets[4] = {{{1}}, {{2}}, {{3}}, {{4}}};
	static uint8_t plain[50001] = {1, [50000] = 2}, sealed[sizeof(plain)], out[sizeof(plain)];
	struct cipher *client = cipher_new(secrets, false), *server = cipher_new(secrets, true);
	uint8_t tag[CIPHER_TAG_SIZE];

	cipher_seal(&client->out.transfers, 5, plain, sealed, sizeof(plain), tag);
	ck_assert(!cipher_open(&server->in.transfers, 6, sealed, out, sizeof(out), tag));
	ck_assert(!cipher_open(&server->in.transfers, 5 + 65536, sealed, out, sizeof(out), tag));
	ck_assert(!cipher_open(&server->in.transfers, 5, sealed, out, sizeof(out) - 1, tag));
	ck_assert(!cipher_open(&server->in.messages, 5, sealed, out, sizeof(out), tag));
	ck_assert(!cipher_open(&client->in.transfers, 5, sealed, out, sizeof(out), tag));
	ck_assert(cipher_open(&server->in.transfers, 5, sealed, out, sizeof(out), tag));
	ck_assert_mem_eq(out, plain, sizeof(plain));
	cipher_free(client);
	cipher_free(server);
}
