/* A TLS 1.3 handshake with a pre-shared key and X25519, run in memory. It only makes the cipher's
 * secrets: TLS carries no data. */
#pragma once

#include "net/wire/cipher.h"
#include "util/cursor.h"

#define TLS_FLIGHT_MAX 1024u /* that we send */

struct tls;

struct tls *tls_new(const struct key *shared, bool is_server);
void tls_free(struct tls *tls);
/* Takes the peer's whole flight, which is empty at the client's first step, and writes ours. Sets
 * *cipher at the last step. Returns -EBADMSG for anything but the right flight. */
int tls_step(struct tls *tls, struct reader flight, struct writer *answer, struct cipher **cipher);
