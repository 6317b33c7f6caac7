#include "util/key.h"

/* OpenSSL 3's replacements for the plain SHA-256 calls allocate and take locks on every use, and a
 * file handle is sealed or checked in nearly every request. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/crypto.h>
#include <openssl/sha.h>

static void hash_under_key(const struct key *key, uint8_t pad, const void *message, size_t length,
                           uint8_t digest[MAC_SIZE])
{
	uint8_t block[SHA256_CBLOCK];
	SHA256_CTX context;

	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = (i < KEY_SIZE ? key->bytes[i] : 0) ^ pad;
	SHA256_Init(&context);
	SHA256_Update(&context, block, sizeof(block));
	SHA256_Update(&context, message, length);
	SHA256_Final(digest, &context);
}

void key_mac(const struct key *key, const void *message, size_t length, uint8_t mac[MAC_SIZE])
{
	uint8_t inner[MAC_SIZE];

	hash_under_key(key, 0x36, message, length, inner);
	hash_under_key(key, 0x5c, inner, sizeof(inner), mac);
}

bool secret_equal(const void *a, const void *b, size_t length)
{
	return CRYPTO_memcmp(a, b, length) == 0;
}
