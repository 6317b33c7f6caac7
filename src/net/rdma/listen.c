/* Listens for RDMA connections. The kernel extends a wildcard to devices that appear later, though
 * librdmacm cannot open one until there is a first device. A listener on one address is lost with
 * its device. In both cases this tries again until it works. */
#include <stdlib.h>

#include "net/rdma/internal.h"
#include "util/log.h"

#define BACKLOG 1024
#define RETRY_NS (500 * NS_PER_MS)
#define FIRST_DEVICE_RETRY_NS (2 * NS_PER_S)

struct binding {
	struct rdma_endpoint endpoint;
	struct rdma_listener *listener;
};

struct rdma_listener {
	struct rdma_transport *transport;
	void (*on_connect)(void *owner, struct connect_request *connect_request);
	void *owner;
	struct url url;
	/* A wildcard has one for each family, since not every iWARP driver lets one serve both. */
	struct binding bindings[2];
	struct timer retry;
};

static bool is_wildcard(const struct rdma_listener *listener)
{
	return address_is_wildcard(&listener->url.addresses[0]);
}

static void close_bindings(struct rdma_listener *listener)
{
	for (size_t i = 0; i < ARRAY_SIZE(listener->bindings); i++)
		rdma_endpoint_close(&listener->bindings[i].endpoint);
}

static void retry_later(struct rdma_listener *listener)
{
	timer_start(listener->transport->base.loop, &listener->retry,
	            is_wildcard(listener) ? FIRST_DEVICE_RETRY_NS : RETRY_NS);
}

static void binding_event(struct rdma_endpoint *endpoint, const struct rdma_event_copy *event)
{
	struct rdma_listener *listener = container_of(endpoint, struct binding, endpoint)->listener;

	if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		struct connect_request *connect_request = rdma_connect_request_new(event);

		if (connect_request)
			listener->on_connect(listener->owner, connect_request);
	} else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
	           event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
		log_warning("not listening on %s until it has an RDMA device again",
		            listener->url.text);
		close_bindings(listener);
		retry_later(listener);
	}
}

static int binding_open(struct binding *binding, union address address, struct failure *failure)
{
	struct rdma_transport *transport = binding->listener->transport;
	struct rdma_endpoint *endpoint = &binding->endpoint;
	int error = rdma_endpoint_open(endpoint, failure), on = 1;

	if (error)
		return error;
	rdma_sweep_start(transport);
	rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on));
	if (rdma_bind_addr(endpoint->id, &address.any) || rdma_listen(endpoint->id, BACKLOG))
		error = errno == ENODEV || errno == EADDRNOTAVAIL
		                ? fail(failure, -ENODEV, "no RDMA device has that address")
		                : fail(failure, -errno, "%s", error_text(errno));
	if (!error)
		error = rdma_memory_check(failure);
	if (!error)
		error = rdma_endpoint_watch(endpoint, transport->base.loop, binding_event, failure);
	if (error)
		rdma_endpoint_close(endpoint);
	return error;
}

static int open_bindings(struct rdma_listener *listener, struct failure *failure)
{
	if (!is_wildcard(listener))
		return binding_open(&listener->bindings[0], listener->url.addresses[0], failure);

	in_port_t port = htons(listener->url.port);
	union address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = port}};
	union address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = port}};
	int error = binding_open(&listener->bindings[0], v4, failure);

	/* Any other error means that IPv6 is off. */
	if (!error && binding_open(&listener->bindings[1], v6, failure) == -EADDRINUSE) {
		close_bindings(listener);
		return -EADDRINUSE;
	}
	return error;
}

static void retry(struct timer *timer)
{
	struct rdma_listener *listener = container_of(timer, struct rdma_listener, retry);
	struct failure failure;

	if (open_bindings(listener, &failure))
		retry_later(listener);
	else
		log_info("listening on %s, now that it has an RDMA device", listener->url.text);
}

int rdma_listener_new(struct transport *transport, const union address *address,
                      void (*on_connect)(void *owner, struct connect_request *connect_request),
                      void *owner, struct listener **out, struct failure *failure)
{
	struct rdma_listener *listener = xcalloc(1, sizeof(*listener));
	struct failure cause;

	listener->transport = container_of(transport, struct rdma_transport, base);
	listener->on_connect = on_connect;
	listener->owner = owner;
	listener->retry.fire = retry;
	listener->bindings[0].listener = listener->bindings[1].listener = listener;
	url_from_address(&listener->url, SCHEME_RDMA, address);

	int error = open_bindings(listener, &cause);

	if (error == -ENODEV && is_wildcard(listener)) {
		retry_later(listener);
	} else if (error) {
		failure_set(failure, "cannot listen on %s: %s", listener->url.text, cause.text);
		free(listener);
		return error;
	}
	*out = (struct listener *)listener;
	return 0;
}

void rdma_listener_free(struct listener *base)
{
	struct rdma_listener *listener = (struct rdma_listener *)base;

	close_bindings(listener);
	timer_stop(listener->transport->base.loop, &listener->retry);
	free(listener);
}
