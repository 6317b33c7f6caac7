/* Watches every key and nonce on its way to OpenSSL. */
#include <openssl/evp.h>
#include <search.h>
#include <stdlib.h>

#include "sim/sim.h"

#define NONCE_SIZE 12u

struct use {
	struct key key;
	uint8_t nonce[NONCE_SIZE];
};

struct keyed_context {
	const EVP_CIPHER_CTX *context;
	struct key key;
};

static void *contexts, *uses, *keys;
static size_t use_count, key_count;

static int compare_contexts(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct keyed_context, key));
}

static int compare_uses(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct use));
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct key));
}

/* Returns the tree's own copy, and counts it if it is new. */
static void *intern(void **tree, const void *item, size_t size,
                    int (*compare)(const void *, const void *), size_t *count)
{
	void **found = tfind(item, tree, compare);

	*count += !found;
	return *(found ? found : (void **)tsearch(xmemdup(item, size), tree, compare));
}

__typeof__(EVP_CipherInit_ex2) __real_EVP_CipherInit_ex2, __wrap_EVP_CipherInit_ex2;

int __wrap_EVP_CipherInit_ex2(EVP_CIPHER_CTX *context, const EVP_CIPHER *cipher,
                              const unsigned char *key, const unsigned char *nonce, int seals,
                              const OSSL_PARAM params[])
{
	size_t ignored = 0, before = use_count;
	struct keyed_context *known = intern(&contexts, &(struct keyed_context){.context = context},
	                                     sizeof(*known), compare_contexts, &ignored);

	if (key)
		memcpy(&known->key, key, KEY_SIZE);
	if (nonce && seals) {
		struct use use = {.key = known->key};

		memcpy(use.nonce, nonce, NONCE_SIZE);
		intern(&keys, &use.key, sizeof(use.key), compare_keys, &key_count);
		intern(&uses, &use, sizeof(use), compare_uses, &use_count);
		INSIST(use_count > before, "a nonce was used twice");
	}
	return __real_EVP_CipherInit_ex2(context, cipher, key, nonce, seals, params);
}

size_t nonces_forget(size_t *keys_seen)
{
	size_t seen = use_count;

	*keys_seen = key_count;
	tdestroy(contexts, free);
	tdestroy(uses, free);
	tdestroy(keys, free);
	contexts = uses = keys = NULL;
	use_count = key_count = 0;
	return seen;
}
