#include "util/address/url.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

const char *scheme_name(enum scheme scheme)
{
	return scheme == SCHEME_RDMA ? "rdma" : "tcp";
}

static uint16_t default_port(enum scheme scheme)
{
	return scheme == SCHEME_RDMA ? DEFAULT_RDMA_PORT : DEFAULT_TCP_PORT;
}

/* Each of these takes its part from the front of *rest, and returns what is wrong, or NULL. */

static const char *take_scheme(struct url *url, const char **rest)
{
	for (enum scheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
		size_t length = strlen(scheme_name(scheme));

		if (!strncasecmp(*rest, scheme_name(scheme), length) &&
		    !strncmp(*rest + length, "://", 3)) {
			url->scheme = scheme;
			*rest += length + 3;
			return NULL;
		}
	}
	return "it must start with rdma:// or tcp://";
}

static const char *take_host(struct url *url, const char **rest)
{
	bool bracketed = **rest == '[';
	const char *host = *rest + bracketed;
	size_t length = bracketed ? strcspn(host, "]") : strspn(host, HOST_CHARACTERS);
	union address numeric;

	if (!bracketed &&
	    memchr(host, ':', strcspn(host, "?")) != memrchr(host, ':', strcspn(host, "?")))
		return "an IPv6 address goes in brackets";
	if (!length)
		return "it has no host";
	if (length >= sizeof(url->host))
		return "its host name is too long";
	memcpy(url->host, host, length);
	if (bracketed && (host[length] != ']' || address_parse(&numeric, url->host)))
		return "the brackets must hold an IPv6 address";
	*rest = host + length + bracketed;
	return NULL;
}

static const char *take_port(struct url *url, const char **rest)
{
	url->port = default_port(url->scheme);
	if (**rest != ':')
		return NULL;

	size_t digits = strspn(++*rest, "0123456789");
	unsigned long port = digits ? strtoul(*rest, NULL, 10) : 0;

	if (port < 1 || port > UINT16_MAX)
		return "its port must be from 1 to 65535";
	url->port = (uint16_t)port;
	*rest += digits;
	return NULL;
}

static const char *take_source(struct url *url, const char **rest)
{
	*rest += **rest == '/';
	if (!**rest)
		return NULL;
	if (strncmp(*rest, "?from=", 6) != 0)
		return "only :PORT and ?from=ADDRESS may follow the host";
	return address_parse(&url->from, *rest + 6) ? "?from= takes a numeric address" : NULL;
}

int url_parse(struct url *url, const char *text, struct failure *failure)
{
	const char *rest = text;

	memset(url, 0, sizeof(*url));

	const char *problem =
		strlen(text) < sizeof(url->text) ? take_scheme(url, &rest) : "it is too long";

	problem = problem ? problem : take_host(url, &rest);
	problem = problem ? problem : take_port(url, &rest);
	problem = problem ? problem : take_source(url, &rest);
	if (problem)
		return fail(failure, -EINVAL, "bad URL '%.200s': %s", text, problem);
	snprintf(url->text, sizeof(url->text), "%s", text);
	return 0;
}

int url_resolve(struct url *url, struct failure *failure)
{
	struct addrinfo hints = {.ai_family = url->from.any.sa_family, .ai_socktype = SOCK_STREAM};
	struct addrinfo *found;
	int error = getaddrinfo(url->host, NULL, &hints, &found);

	if (error)
		return fail(failure, -EHOSTUNREACH, "cannot resolve %s: %s", url->host,
		            gai_strerror(error));
	url->address_count = 0;
	for (struct addrinfo *at = found; at && url->address_count < URL_ADDRESSES_MAX;
	     at = at->ai_next) {
		union address address = {0};
		bool repeated = false;

		memcpy(&address, at->ai_addr, MIN(at->ai_addrlen, sizeof(address)));
		address_set_port(&address, url->port);
		for (unsigned i = 0; i < url->address_count; i++)
			repeated |= address_same_host(&url->addresses[i], &address);
		if (!repeated)
			url->addresses[url->address_count++] = address;
	}
	freeaddrinfo(found);
	return 0;
}

void url_from_address(struct url *url, enum scheme scheme, const union address *address)
{
	bool v6 = address->any.sa_family == AF_INET6;
	char port[8] = "";

	*url = (struct url){.scheme = scheme, .port = address_port(address), .address_count = 1};
	url->addresses[0] = *address;
	address_format(address, url->host);
	if (url->port != default_port(scheme))
		snprintf(port, sizeof(port), ":%u", url->port);
	snprintf(url->text, sizeof(url->text), "%s://%s%s%s%s", scheme_name(scheme), v6 ? "[" : "",
	         url->host, v6 ? "]" : "", port);
}

bool url_equal(const struct url *a, const struct url *b)
{
	if (a->scheme != b->scheme || a->port != b->port || !address_same_host(&a->from, &b->from))
		return false;
	return !strcasecmp(a->host, b->host) ||
	       (a->address_count && b->address_count &&
	        address_same_host(&a->addresses[0], &b->addresses[0]));
}
