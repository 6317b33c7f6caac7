#include "server/config/addresses.h"

#include "net/rdma/rdma.h"
#include "util/log.h"

static bool has_rdma_device(void)
{
	struct rdma_port_info port;

	return transport_rdma_ports(&port, 1) > 0;
}

static void wildcard_url(struct url *url, enum scheme scheme, uint16_t port)
{
	union address any = {.v4.sin_family = AF_INET};

	address_set_port(&any, port);
	url_from_address(url, scheme, &any);
}

/* A name may stand for addresses that this machine does not have, so one is enough. */
static int listen_on(struct addresses *addresses, struct service *service, const struct url *url,
                     struct failure *failure)
{
	struct url *bound = &addresses->urls[addresses->count];
	int error = -EADDRNOTAVAIL;

	*bound = *url;
	bound->address_count = 0;
	for (unsigned i = 0; i < url->address_count; i++) {
		error = service_listen(service, url->scheme, &url->addresses[i], failure);
		if (!error)
			bound->addresses[bound->address_count++] = url->addresses[i];
		else if (error == -EADDRINUSE)
			return error;
	}
	if (!bound->address_count)
		return error;
	addresses->count++;
	log_info("listening on %s", url->text);
	return 0;
}

static int listen_as_configured(struct addresses *addresses, struct service *service,
                                const struct settings *settings, struct failure *failure)
{
	bool has_tcp = false;

	for (unsigned i = 0; i < settings->listen_count; i++)
		has_tcp |= settings->listen[i].scheme == SCHEME_TCP;
	for (unsigned i = 0; i < settings->listen_count; i++) {
		const struct url *url = &settings->listen[i];
		int error = listen_on(addresses, service, url, failure);

		/* Too little locked memory. */
		if (error == -ENOMEM && url->scheme == SCHEME_RDMA && has_tcp)
			log_warning("%s", failure->text);
		else if (error)
			return error;
		else if (url->scheme == SCHEME_RDMA && !has_rdma_device())
			return fail(failure, -ENODEV,
			            "cannot listen on %s: no RDMA device; load its driver, or "
			            "listen on TCP",
			            url->text);
	}
	return 0;
}

int addresses_listen(struct addresses *addresses, struct service *service,
                     const struct settings *settings, struct failure *failure)
{
	struct url url;

	if (settings->listen_count)
		return listen_as_configured(addresses, service, settings, failure);
	wildcard_url(&url, SCHEME_TCP, DEFAULT_TCP_PORT);

	int error = listen_on(addresses, service, &url, failure);

	if (error)
		return error;
	wildcard_url(&url, SCHEME_RDMA, DEFAULT_RDMA_PORT);
	if (listen_on(addresses, service, &url, failure))
		log_warning("serving over TCP alone: %s", failure->text);
	else if (!has_rdma_device())
		log_info("there is no RDMA device, so only TCP is served until one appears");
	return 0;
}

static void advertise(struct writer *writer, const char *mark, enum scheme scheme,
                      const union address *address)
{
	struct writer attempt = *writer;
	struct url url;

	url_from_address(&url, scheme, address);
	write_bytes(&attempt, mark, strlen(mark));
	write_bytes(&attempt, url.text, strlen(url.text));
	write_u8(&attempt, '\n');
	if (!attempt.failed)
		*writer = attempt;
}

/* A port's further addresses are marked: a client takes one, or it would have two paths on one
 * cable. */
static void advertise_rdma_ports(struct writer *writer, uint16_t port_number)
{
	struct rdma_port_info ports[RDMA_PORTS_MAX];
	unsigned count = transport_rdma_ports(ports, RDMA_PORTS_MAX);

	for (unsigned i = 0; i < count; i++) {
		for (unsigned j = 0; j < ports[i].address_count; j++) {
			union address *address = &ports[i].addresses[j].address;

			address_set_port(address, port_number);
			advertise(writer, j ? "+" : "", SCHEME_RDMA, address);
		}
	}
}

void addresses_advertise(const struct addresses *addresses, struct writer *writer)
{
	for (unsigned i = 0; i < addresses->count; i++) {
		const struct url *url = &addresses->urls[i];

		for (unsigned j = 0; j < url->address_count; j++) {
			if (!address_is_wildcard(&url->addresses[j]))
				advertise(writer, "", url->scheme, &url->addresses[j]);
			else if (url->scheme == SCHEME_RDMA)
				advertise_rdma_ports(writer, address_port(&url->addresses[j]));
		}
	}
}
