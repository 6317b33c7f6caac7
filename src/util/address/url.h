/* URLs of the form rdma://HOST[:PORT][?from=ADDRESS]. */
#pragma once

#include "util/address/address.h"

#define URL_TEXT_MAX 352
#define URL_ADDRESSES_MAX 4
#define DEFAULT_TCP_PORT 7621
#define DEFAULT_RDMA_PORT 7622

enum scheme {
	SCHEME_TCP,
	SCHEME_RDMA,
	SCHEME_COUNT
};

struct url {
	char text[URL_TEXT_MAX]; /* as it was given */
	enum scheme scheme;
	char host[256]; /* without brackets */
	uint16_t port;
	union address from;
	/* Filled in by url_resolve(), each with the port. */
	union address addresses[URL_ADDRESSES_MAX];
	unsigned address_count;
};

const char *scheme_name(enum scheme scheme);

int url_parse(struct url *url, const char *text, struct failure *failure);
/* Asks DNS, so never on a loop. */
int url_resolve(struct url *url, struct failure *failure);
/* A resolved URL for this address, with the address's port. */
void url_from_address(struct url *url, enum scheme scheme, const union address *address);
/* Whether both name one route, however they spell it. */
bool url_equal(const struct url *a, const struct url *b);
