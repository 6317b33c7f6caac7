/* Making a connection. The dialler resolves the address, then the route, then creates its queue
 * pair and connects; the other end creates its own and accepts. Each step is started by the handler
 * of the previous one's event, on the link's loop. An error fails the link and destroys nothing:
 * only close() does that. */
#include <stdio.h>
#include <stdlib.h>

#include "net/rdma/internal.h"

#define RESOLVE_TIMEOUT_MS 2000
/* 4.096 us << 16 is 268 ms, so that a lost packet is sent again before a path counts as silent. */
#define ACK_TIMEOUT 16
#define RETRY_COUNT 7
/* InfiniBand's reason for rejecting a connection to a port that nobody has. */
#define IB_REJECTION_NO_SERVICE 8

static bool window_is_legal(const struct rdma_greeting *greeting)
{
	return greeting->valid && greeting->window >= LINK_WINDOW_MIN &&
	       greeting->window <= LINK_WINDOW_MAX;
}

/* Creates the queue pair, and fills in what connecting and accepting both say. */
static int link_prepare(struct rdma_link *link, struct rdma_conn_param *offer,
                        uint8_t greeting[RDMA_GREETING_SIZE], struct failure *failure)
{
	struct rdma_cm_id *id = link->endpoint.id;
	uint8_t timeout = ACK_TIMEOUT;

	snprintf(link->base.device, sizeof(link->base.device), "%s",
	         ibv_get_device_name(id->verbs->device));
	link->base.local = rdma_address_of(rdma_get_local_addr(id));

	int error = rdma_device_get(link, failure);

	if (!error)
		error = rdma_queue_open(link, failure);
	if (error)
		return error;
	/* iWARP has no such option, and needs none. */
	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout));
	rdma_greeting_encode(greeting, link->base.window, &link->intro);
	*offer = (struct rdma_conn_param){
		.private_data = greeting,
		.private_data_len = RDMA_GREETING_SIZE,
		.retry_count = RETRY_COUNT,
		.rnr_retry_count = 0, /* Credits promise a receive, so a miss is a bug. */
		/* Only the server reads, but some iWARP devices start with an empty READ. */
		.initiator_depth = 1,
		.responder_resources = 1,
	};
	return 0;
}

static int link_connect(struct rdma_link *link, struct failure *failure)
{
	struct rdma_conn_param offer;
	uint8_t greeting[RDMA_GREETING_SIZE];
	int error = link_prepare(link, &offer, greeting, failure);

	if (error)
		return error;
	offer.responder_resources = (uint8_t)link->device->read_depth;
	if (rdma_connect(link->endpoint.id, &offer))
		return rdma_fail_on(link->device->verbs, "connect", -errno, failure);
	return 0;
}

static int explain_address(const struct rdma_link *link, int error, struct failure *failure)
{
	char text[ADDRESS_TEXT_MAX];

	address_format(&link->base.remote, text);
	if (error == -ENODEV || error == -EADDRNOTAVAIL || error == -ENOENT)
		return fail(failure, -ENODEV, "no RDMA device here has a route to %s", text);
	if (error == -ETIMEDOUT)
		return fail(failure, error, "nothing answers at %s", text);
	return fail(failure, error < 0 ? error : -EHOSTUNREACH, "cannot reach %s over RDMA: %s",
	            text, error_text(error < 0 ? error : EHOSTUNREACH));
}

static int explain_rejection(const struct rdma_event_copy *event, struct failure *failure)
{
	switch (event->greeting.valid ? event->greeting.intro.bytes[0] : 0) {
	case RDMA_REJECTION_REFUSED:
		return fail(failure, -ECONNREFUSED, "the server refused the connection");
	case RDMA_REJECTION_PROTOCOL:
		return fail(failure, -EPROTO, "the server speaks another version of the protocol");
	case RDMA_REJECTION_MEMORY:
		return fail(failure, -ECONNREFUSED,
		            "the server has reached its locked-memory limit (RLIMIT_MEMLOCK)");
	case RDMA_REJECTION_DEVICE:
		return fail(failure, -ECONNREFUSED, "the server cannot use its RDMA device");
	}
	if (event->status == IB_REJECTION_NO_SERVICE || event->status == -ECONNREFUSED)
		return fail(failure, -ECONNREFUSED,
		            "connection refused: nothing listens for RDMA on that port");
	return fail(failure, -ECONNREFUSED, "the peer rejected the connection (reason %d)",
	            event->status);
}

static int link_established(struct rdma_link *link, const struct rdma_event_copy *event,
                            struct failure *failure)
{
	if (link->dialled) {
		if (!window_is_legal(&event->greeting))
			return fail(failure, -EPROTO,
			            "the peer does not speak the plaitfs protocol");
		link->base.peer_window = event->greeting.window;
	}
	link->state = RDMA_LINK_OPEN;
	rdma_queue_wake(link);
	link->base.events->established(link->base.owner);
	return 0;
}

/* Takes the next step, or returns why there is none. */
static int link_advance(struct rdma_link *link, const struct rdma_event_copy *event,
                        struct failure *failure)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (rdma_resolve_route(link->endpoint.id, RESOLVE_TIMEOUT_MS))
			return explain_address(link, -errno, failure);
		return 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return link_connect(link, failure);
	case RDMA_CM_EVENT_ESTABLISHED:
		return link_established(link, event, failure);
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return explain_address(link, event->status, failure);
	case RDMA_CM_EVENT_REJECTED:
		return explain_rejection(event, failure);
	case RDMA_CM_EVENT_UNREACHABLE:
		return fail(failure, -ETIMEDOUT, "the peer does not answer over RDMA");
	case RDMA_CM_EVENT_DISCONNECTED:
		/* Its final message may still be in the completion queue. */
		while (link->state == RDMA_LINK_OPEN && rdma_queue_poll(link))
			;
		return fail(failure, -ECONNRESET, "the peer closed the connection");
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return fail(failure, -ENODEV, "the RDMA device %s%swas removed", link->base.device,
		            link->base.device[0] ? " " : "");
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return fail(failure, -ENETRESET, "the local address moved to another RDMA port");
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		return 0;
	default:
		return fail(failure, -ECONNABORTED, "the RDMA connection failed (%s, status %d)",
		            rdma_event_str(event->type), event->status);
	}
}

static void link_event(struct rdma_endpoint *endpoint, const struct rdma_event_copy *event)
{
	struct rdma_link *link = container_of(endpoint, struct rdma_link, endpoint);
	struct failure failure;

	if (link->state == RDMA_LINK_FAILED)
		return;
	rdma_link_get(link);

	int error = link_advance(link, event, &failure);

	if (error)
		rdma_link_fail(link, error, failure.text);
	rdma_link_put(link);
}

static int link_resolve(struct rdma_link *link, const union address *from, struct failure *failure)
{
	struct rdma_cm_id *id = link->endpoint.id;
	union address source = *from;
	char text[ADDRESS_TEXT_MAX];

	if (source.any.sa_family && rdma_bind_addr(id, &source.any))
		return fail(failure, -ENODEV,
		            "cannot send from %s: no RDMA device has that address",
		            address_format(from, text));
	if (rdma_resolve_addr(id, source.any.sa_family ? &source.any : NULL, &link->base.remote.any,
	                      RESOLVE_TIMEOUT_MS))
		return explain_address(link, -errno, failure);
	return 0;
}

int rdma_link_dial(struct transport *transport, const union address *to, const union address *from,
                   const struct link_intro *intro, const struct link_events *events, void *owner,
                   struct link **out, struct failure *failure)
{
	struct rdma_link *link = rdma_link_new(transport, events, owner);
	int error = rdma_endpoint_open(&link->endpoint, failure);

	link->dialled = true;
	link->intro = *intro;
	link->base.remote = *to;
	if (!error) {
		rdma_sweep_start(link->transport);
		error = rdma_memory_check(failure);
	}
	if (!error)
		error = rdma_endpoint_watch(&link->endpoint, transport->loop, link_event, failure);
	if (!error)
		error = link_resolve(link, from, failure);
	if (error)
		rdma_link_close(&link->base);
	else
		*out = &link->base;
	return error;
}

static int link_answer(struct rdma_link *link, unsigned peer_read_depth, struct failure *failure)
{
	struct rdma_conn_param offer;
	uint8_t greeting[RDMA_GREETING_SIZE];
	int error = link_prepare(link, &offer, greeting, failure);

	if (!error)
		error = rdma_endpoint_watch(&link->endpoint, link->transport->base.loop, link_event,
		                            failure);
	if (error)
		return error;
	rdma_queue_arm(link);
	link->queue.read_depth = MIN(link->device->read_depth, peer_read_depth);
	offer.initiator_depth = (uint8_t)link->queue.read_depth;
	if (rdma_accept(link->endpoint.id, &offer))
		return rdma_fail_on(link->device->verbs, "accept a connection", -errno, failure);
	return 0;
}

int rdma_link_accept(struct transport *transport, struct connect_request *base,
                     const struct link_events *events, void *owner, struct link **out,
                     struct failure *failure)
{
	struct rdma_connect_request *connect_request =
		container_of(base, struct rdma_connect_request, base);
	struct rdma_link *link = rdma_link_new(transport, events, owner);

	link->endpoint = connect_request->endpoint;
	link->base.remote = base->remote;
	link->base.peer_window = connect_request->window;

	int error = link_answer(link, connect_request->read_depth, failure);

	free(connect_request);
	if (error) {
		rdma_reject_with(link->endpoint.id,
		                 error == -ENOMEM ? RDMA_REJECTION_MEMORY : RDMA_REJECTION_DEVICE);
		rdma_link_close(&link->base);
		return error;
	}
	*out = &link->base;
	return 0;
}

void rdma_connect_request_refuse(struct connect_request *base)
{
	struct rdma_connect_request *connect_request =
		container_of(base, struct rdma_connect_request, base);

	rdma_reject_with(connect_request->endpoint.id, RDMA_REJECTION_REFUSED);
	rdma_endpoint_close(&connect_request->endpoint);
	free(connect_request);
}

struct connect_request *rdma_connect_request_new(const struct rdma_event_copy *request)
{
	struct rdma_endpoint endpoint = {0};
	bool legal = window_is_legal(&request->greeting) && request->read_depth;

	if (!legal || rdma_endpoint_adopt(&endpoint, request->id)) {
		rdma_reject_with(request->id,
		                 legal ? RDMA_REJECTION_REFUSED : RDMA_REJECTION_PROTOCOL);
		rdma_destroy_id(request->id);
		return NULL;
	}

	struct rdma_connect_request *connect_request = xmalloc(sizeof(*connect_request));

	*connect_request = (struct rdma_connect_request){
		.base = {.ops = &rdma_ops,
	                 .scheme = SCHEME_RDMA,
	                 .intro = request->greeting.intro,
	                 .remote = rdma_address_of(rdma_get_peer_addr(request->id))},
		.endpoint = endpoint,
		.window = request->greeting.window,
		.read_depth = request->read_depth,
	};
	return &connect_request->base;
}
