#include "util/address/subnet.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "util/text/units.h"

#define MAPPED_PREFIX_LENGTH 96

int subnet_parse(struct subnet *subnet, const char *text, struct failure *failure)
{
	size_t length = strcspn(text, "/");
	bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
	union address *address = &subnet->address;
	char host[ADDRESS_TEXT_MAX];

	*subnet = (struct subnet){0};
	snprintf(host, sizeof(host), "%.*s", (int)length - 2 * bracketed, text + bracketed);
	/* Not address_parse(), which would take "10.1" for 10.0.0.1. */
	if (inet_pton(AF_INET, host, &address->v4.sin_addr) == 1)
		address->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1)
		address->any.sa_family = AF_INET6;
	else
		return fail(failure, -EINVAL,
		            "'%.80s' is not a numeric address or a subnet such as 198.18.0.0/15",
		            text);

	unsigned most = address->any.sa_family == AF_INET ? 32 : 128;
	uint64_t bits = most;

	if (text[length] && (parse_count(text + length + 1, &bits) || bits > most))
		return fail(failure, -EINVAL, "in '%.80s', the prefix length must be from 0 to %u",
		            text, most);
	if (bits >= MAPPED_PREFIX_LENGTH && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
		address_unmap(address);
		bits -= MAPPED_PREFIX_LENGTH;
	}
	subnet->prefix_length = (unsigned)bits;
	return 0;
}

bool subnet_contains(const struct subnet *subnet, const union address *address)
{
	unsigned whole = subnet->prefix_length / 8, rest = subnet->prefix_length % 8;
	union address plain = *address;

	address_unmap(&plain);

	const uint8_t *a = address_bytes(&subnet->address), *b = address_bytes(&plain);

	return plain.any.sa_family == subnet->address.any.sa_family && !memcmp(a, b, whole) &&
	       (!rest || (a[whole] ^ b[whole]) >> (8 - rest) == 0);
}
