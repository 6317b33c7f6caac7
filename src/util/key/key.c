/* A file handle is sealed or checked in nearly every request, and setting up a context and its key
 * costs OpenSSL several times as much as the code itself. So each thread keeps one context, and
 * gives it a key only when that differs from the last. */
#include "util/key/key.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct hmac {
	EVP_MAC_CTX *context;
	struct key key; /* the one that the context has */
};

static EVP_MAC *algorithm;
static pthread_key_t thread_hmac;

static void hmac_free(void *value)
{
	struct hmac *hmac = value;

	EVP_MAC_CTX_free(hmac->context);
	OPENSSL_cleanse(&hmac->key, sizeof(hmac->key));
	free(hmac);
}

/* This may run on a loop, which must not wait for openssl.cnf to be read. And other threads may
 * still be using OpenSSL when the process exits. */
static void init_once(void)
{
	REQUIRE(OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL));
	algorithm = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
	REQUIRE(algorithm && !pthread_key_create(&thread_hmac, hmac_free));
}

static struct hmac *hmac_of_thread(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init_once);

	struct hmac *hmac = pthread_getspecific(thread_hmac);

	if (hmac)
		return hmac;

	char digest[] = OSSL_DIGEST_NAME_SHA2_256;
	OSSL_PARAM params[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
	                       OSSL_PARAM_construct_end()};

	hmac = xcalloc(1, sizeof(*hmac));
	hmac->context = EVP_MAC_CTX_new(algorithm);
	REQUIRE(hmac->context && EVP_MAC_init(hmac->context, hmac->key.bytes, KEY_SIZE, params));
	REQUIRE(!pthread_setspecific(thread_hmac, hmac));
	return hmac;
}

static void set_key(struct hmac *hmac, const struct key *key)
{
	REQUIRE(EVP_MAC_init(hmac->context, key->bytes, KEY_SIZE, NULL));
	hmac->key = *key;
}

void key_mac(const struct key *key, const void *message, size_t length, uint8_t mac[MAC_SIZE])
{
	struct hmac *hmac = hmac_of_thread();
	size_t mac_length;

	if (secret_equal(key, &hmac->key, sizeof(*key)))
		REQUIRE(EVP_MAC_init(hmac->context, NULL, 0, NULL));
	else
		set_key(hmac, key);
	REQUIRE(EVP_MAC_update(hmac->context, message, length));
	REQUIRE(EVP_MAC_final(hmac->context, mac, &mac_length, MAC_SIZE));
}

void key_mac_once(const struct key *key, const void *message, size_t length, uint8_t mac[MAC_SIZE])
{
	key_mac(key, message, length, mac);
	set_key(hmac_of_thread(), &(struct key){0});
}

bool secret_equal(const void *a, const void *b, size_t length)
{
	return CRYPTO_memcmp(a, b, length) == 0;
}

struct fingerprint key_fingerprint(const struct key *key)
{
	static const char purpose[] = "plaitfs fingerprint";
	struct fingerprint fingerprint;
	uint8_t mac[MAC_SIZE];

	key_mac_once(key, purpose, strlen(purpose), mac);
	for (size_t i = 0; i < sizeof(fingerprint.text) / 2; i++)
		snprintf(&fingerprint.text[2 * i], 3, "%02x", mac[i]);
	return fingerprint;
}
