/* Socket addresses, IPv4 and IPv6. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "util/base.h"

#define ADDRESS_TEXT_MAX 72

/* All zeros is no address. */
union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* A numeric address, in brackets or not. */
int address_parse(union address *address, const char *text);
/* The host part, numeric and without brackets. Returns `text`. */
char *address_format(const union address *address, char text[ADDRESS_TEXT_MAX]);
socklen_t address_length(const union address *address);
/* The host part as it is on the wire: 4 or 16 bytes. */
const uint8_t *address_bytes(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);
/* Turns an IPv4-mapped IPv6 address into plain IPv4. */
void address_unmap(union address *address);
bool address_same_host(const union address *a, const union address *b);
bool address_is_loopback(const union address *address);
bool address_is_wildcard(const union address *address);
