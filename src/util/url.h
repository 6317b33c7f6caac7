/* Socket addresses, and URLs of the form rdma://HOST[:PORT][?from=ADDRESS]. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "util/base.h"

#define ADDRESS_TEXT_MAX 72
#define URL_TEXT_MAX 352
#define URL_ADDRESSES_MAX 4
#define DEFAULT_TCP_PORT 7621
#define DEFAULT_RDMA_PORT 7622

enum scheme {
	SCHEME_TCP,
	SCHEME_RDMA,
	SCHEME_COUNT
};

/* All zeros is no address. */
union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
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

/* A numeric address, in brackets or not. */
int address_parse(union address *address, const char *text);
/* The host part, numeric and without brackets. Returns `text`. */
char *address_format(const union address *address, char text[ADDRESS_TEXT_MAX]);
socklen_t address_length(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);
/* Turns an IPv4-mapped IPv6 address into plain IPv4. */
void address_unmap(union address *address);
bool address_same_host(const union address *a, const union address *b);
bool address_is_loopback(const union address *address);
bool address_is_wildcard(const union address *address);
