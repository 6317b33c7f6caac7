#include "util/address/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

socklen_t address_length(const union address *address)
{
	return address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
}

const uint8_t *address_bytes(const union address *address)
{
	return address->any.sa_family == AF_INET ? (const uint8_t *)&address->v4.sin_addr
	                                         : address->v6.sin6_addr.s6_addr;
}

uint16_t address_port(const union address *address)
{
	return ntohs(address->v4.sin_port); /* Both families keep it in the same place. */
}

void address_set_port(union address *address, uint16_t port)
{
	address->v4.sin_port = htons(port);
}

void address_unmap(union address *address)
{
	if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return;

	struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = address->v6.sin6_port};

	memcpy(&v4.sin_addr, &address->v6.sin6_addr.s6_addr[12], sizeof(v4.sin_addr));
	memset(address, 0, sizeof(*address));
	address->v4 = v4;
}

bool address_same_host(const union address *a, const union address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET6)
		return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr) &&
		       a->v6.sin6_scope_id == b->v6.sin6_scope_id;
	return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

bool address_is_loopback(const union address *address)
{
	union address plain = *address;

	address_unmap(&plain);
	if (plain.any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&plain.v6.sin6_addr);
	return ntohl(plain.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool address_is_wildcard(const union address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
	return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

int address_parse(union address *address, const char *text)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
	size_t length = strlen(text);
	char bare[ADDRESS_TEXT_MAX];

	if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
		text++;
		length -= 2;
	}
	if (length >= sizeof(bare))
		return -EINVAL;
	snprintf(bare, sizeof(bare), "%.*s", (int)length, text);
	if (getaddrinfo(bare, NULL, &hints, &found))
		return -EINVAL;
	memset(address, 0, sizeof(*address));
	memcpy(address, found->ai_addr, MIN(found->ai_addrlen, sizeof(*address)));
	freeaddrinfo(found);
	return 0;
}

char *address_format(const union address *address, char text[ADDRESS_TEXT_MAX])
{
	if (getnameinfo(&address->any, address_length(address), text, ADDRESS_TEXT_MAX, NULL, 0,
	                NI_NUMERICHOST))
		snprintf(text, ADDRESS_TEXT_MAX, "unknown");
	return text;
}
