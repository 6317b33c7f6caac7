#include "net/wire/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>

#define IDENTITY "plaitfs"
#define EXPORTER_LABEL "EXPORTER-plaitfs"

struct tls {
	SSL *ssl;
	struct key shared;
};

static SSL_CTX *context;

static SSL_SESSION *session_of(SSL *ssl)
{
	static const uint8_t aes_256_gcm_sha384[] = {0x13, 0x02};
	const struct tls *tls = SSL_get_app_data(ssl);
	SSL_SESSION *session = SSL_SESSION_new();

	REQUIRE(session && SSL_SESSION_set1_master_key(session, tls->shared.bytes, KEY_SIZE) &&
	        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_256_gcm_sha384)) &&
	        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION));
	return session;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *length,
                     SSL_SESSION **session)
{
	*identity = (const unsigned char *)IDENTITY;
	*length = strlen(IDENTITY);
	*session = session_of(ssl);
	return 1;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **session)
{
	*session = session_of(ssl);
	return 1;
}

/* As in util/key/key.c, openssl.cnf is not read, so it cannot weaken this. No certificate is
 * trusted.
 */
static void init_once(void)
{
	REQUIRE(OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL));
	context = SSL_CTX_new(TLS_method());
	REQUIRE(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
	        SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384") &&
	        SSL_CTX_set1_groups_list(context, "X25519") && SSL_CTX_set_num_tickets(context, 0));
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_psk_use_session_callback(context, offer_key);
	SSL_CTX_set_psk_find_session_callback(context, find_key);
}

struct tls *tls_new(const struct key *shared, bool is_server)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init_once);

	struct tls *tls = xmalloc(sizeof(*tls));
	BIO *input = BIO_new(BIO_s_mem()), *output = BIO_new(BIO_s_mem());

	*tls = (struct tls){SSL_new(context), *shared};
	REQUIRE(tls->ssl && input && output && SSL_set_app_data(tls->ssl, tls));
	SSL_set_bio(tls->ssl, input, output);
	SSL_set_verify(tls->ssl, is_server ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
	if (is_server)
		SSL_set_accept_state(tls->ssl);
	else
		SSL_set_connect_state(tls->ssl);
	return tls;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	explicit_bzero(tls, sizeof(*tls));
	free(tls);
}

static int export_cipher(SSL *ssl, struct cipher **cipher)
{
	struct key secrets[4];

	if (!SSL_session_reused(ssl)) /* which is how OpenSSL says that the key was used */
		return -EBADMSG;
	REQUIRE(SSL_export_keying_material(ssl, (unsigned char *)secrets, sizeof(secrets),
	                                   EXPORTER_LABEL, strlen(EXPORTER_LABEL), NULL, 0,
	                                   0) == 1);
	*cipher = cipher_new(secrets, SSL_is_server(ssl));
	explicit_bzero(secrets, sizeof(secrets));
	return 0;
}

int tls_step(struct tls *tls, struct reader flight, struct writer *answer, struct cipher **cipher)
{
	BIO *input = SSL_get_rbio(tls->ssl), *output = SSL_get_wbio(tls->ssl);
	char *bytes;

	if (flight.left)
		REQUIRE(BIO_write(input, flight.at, (int)flight.left) > 0);
	ERR_clear_error();

	int state = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));
	long length = BIO_get_mem_data(output, &bytes);

	ERR_clear_error();
	write_bytes(answer, bytes, (size_t)length);
	(void)BIO_reset(output);
	if (answer->failed || BIO_pending(input))
		return -EBADMSG;
	if (state == SSL_ERROR_NONE)
		return export_cipher(tls->ssl, cipher);
	return state == SSL_ERROR_WANT_READ && length ? 0 : -EBADMSG;
}
