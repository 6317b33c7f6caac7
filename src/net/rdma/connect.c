/* Making a connection, which is a link's first step. The dialler resolves the address and the
 * route, creates its queue pair, connects, and waits for the answer. The other end creates its own
 * and accepts, and does not wait: the dialler speaks first. An error destroys nothing; closing
 * does. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/rdma/internal.h"

#define RESOLVE_TIMEOUT_MS 2000
#define PEER_SLOWNESS 4
/* 4.096 us << 16 is 268 ms, so that a lost packet is sent again before a path counts as silent. */
#define ACK_TIMEOUT 16
#define RETRY_COUNT 7
#define READ_DEPTH_MAX 16
/* InfiniBand's reasons for a rejection: nobody has that port, or the peer still knows an earlier
 * connection with our queue pair's number, which it now ends. */
#define IB_REJECTION_NO_SERVICE 8
#define IB_REJECTION_STALE 10

static bool window_is_legal(const struct rdma_greeting *greeting)
{
	return greeting->valid && greeting->window >= LINK_WINDOW_MIN &&
	       greeting->window <= LINK_WINDOW_MAX;
}

/* Creates the queue pair, and fills in what connecting and accepting both say. */
static int prepare(struct rdma_link *link, struct rdma_conn_param *offer,
                   uint8_t greeting[RDMA_GREETING_SIZE])
{
	struct rdma_cm_id *id = link->id;
	uint8_t timeout = ACK_TIMEOUT;
	int error;

	snprintf(link->base.device, sizeof(link->base.device), "%s",
	         ibv_get_device_name(id->verbs->device));
	link->base.local = rdma_address_of(rdma_get_local_addr(id));
	if ((error = rdma_monitor_add(link)) || (error = rdma_device_get(link)) ||
	    (error = rdma_queue_open(link)))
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

static int explain_address(const struct rdma_link *link, int error, struct failure *failure)
{
	char text[ADDRESS_TEXT_MAX];

	address_format(&link->base.remote, text);
	if (error == -ENODEV || error == -EADDRNOTAVAIL || error == -ENOENT || error == -EINVAL)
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
		return fail(failure, -EAGAIN, "the server cannot use its RDMA device");
	}
	if (event->status == IB_REJECTION_STALE)
		return fail(failure, -EAGAIN, "the server still had an earlier connection");
	if (event->status == IB_REJECTION_NO_SERVICE || event->status == -ECONNREFUSED)
		return fail(failure, -ECONNREFUSED,
		            "connection refused: nothing listens for RDMA on that port");
	/* iWARP's answer to a request that does not fit in the backlog. Other fabrics give none. */
	if (event->status == -ECONNRESET && !event->greeting.valid)
		return fail(failure, -ETIMEDOUT, "the peer is too busy to take a connection");
	return fail(failure, -ECONNREFUSED, "the peer rejected the connection (reason %d)",
	            event->status);
}

int rdma_link_explain_event(struct rdma_link *link)
{
	const struct rdma_event_copy *event = &link->event;
	struct failure *failure = &link->failure;

	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return explain_address(link, event->status, failure);
	case RDMA_CM_EVENT_REJECTED:
		return explain_rejection(event, failure);
	case RDMA_CM_EVENT_UNREACHABLE:
		return fail(failure, -ETIMEDOUT, "the peer does not answer over RDMA");
	case RDMA_CM_EVENT_DISCONNECTED:
		return fail(failure, -ECONNRESET, "the peer closed the connection");
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return fail(failure, -ENODEV, "the RDMA device %s%swas removed", link->base.device,
		            link->base.device[0] ? " " : "");
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return fail(failure, -ENETRESET, "the local address moved to another RDMA port");
	default:
		return fail(failure, -EAGAIN, "the RDMA connection failed (%s, status %d)",
		            rdma_event_str(event->type), event->status);
	}
}

static int await_event(struct rdma_link *link, enum rdma_cm_event_type wanted)
{
	while (!link->job.is_canceled) {
		if (rdma_id_take_event(link->id, &link->event))
			return link->event.type == wanted ? 0 : rdma_link_explain_event(link);
		rdma_job_allow_interrupts(&link->job, true);
		poll(&(struct pollfd){.fd = link->id->channel->fd, .events = POLLIN}, 1, -1);
		rdma_job_allow_interrupts(&link->job, false);
	}
	return -ECANCELED;
}

/* These calls are not interrupted: librdmacm would take ibacm's late answer for the next one. */
static int resolve(struct rdma_link *link)
{
	union address source = link->base.local;
	struct sockaddr *from = source.any.sa_family ? &source.any : NULL;
	char text[ADDRESS_TEXT_MAX];

	if (from && rdma_bind_addr(link->id, from))
		return fail(&link->failure, -ENODEV,
		            "cannot send from %s: no RDMA device has that address",
		            address_format(&source, text));
	if (rdma_resolve_addr(link->id, from, &link->base.remote.any, RESOLVE_TIMEOUT_MS))
		return explain_address(link, -errno, &link->failure);

	int error = await_event(link, RDMA_CM_EVENT_ADDR_RESOLVED);

	if (error)
		return error;
	if (rdma_resolve_route(link->id, RESOLVE_TIMEOUT_MS))
		return explain_address(link, -errno, &link->failure);
	return await_event(link, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/* Soft-iWARP makes its TCP connection inside this call, and so reports TCP's errors. */
static int send_request(struct rdma_link *link, struct rdma_conn_param *offer)
{
	rdma_job_allow_interrupts(&link->job, true);

	int error = rdma_connect(link->id, offer) ? -errno : 0;

	rdma_job_allow_interrupts(&link->job, false);
	if (error == -ECONNREFUSED)
		return explain_rejection(&(struct rdma_event_copy){.status = error},
		                         &link->failure);
	if (error == -ETIMEDOUT || error == -EHOSTUNREACH || error == -ENETUNREACH)
		return explain_address(link, error, &link->failure);
	return error ? rdma_fail_on(link->id->verbs, "connect", error, &link->failure) : 0;
}

static int dial(struct rdma_link *link)
{
	struct rdma_conn_param offer;
	uint8_t greeting[RDMA_GREETING_SIZE];
	int error;

	if ((error = rdma_id_new(&link->id, link->transport->base.tos, &link->failure)) ||
	    (error = rdma_memory_check(&link->failure)) || (error = resolve(link)))
		return error;

	uint64_t began_ns = monotonic_ns();

	if ((error = prepare(link, &offer, greeting)))
		return error;
	/* Where that was slow, as it is when many dial at once, the peer's part will be too. */
	link->base.asked_ns = began_ns + PEER_SLOWNESS * (monotonic_ns() - began_ns);
	offer.responder_resources =
		(uint8_t)MIN(link->device->limits.max_qp_rd_atom, READ_DEPTH_MAX);
	if ((error = send_request(link, &offer)) ||
	    (error = await_event(link, RDMA_CM_EVENT_ESTABLISHED)))
		return error;
	if (!window_is_legal(&link->event.greeting))
		return fail(&link->failure, -EPROTO,
		            "the peer does not speak the plaitfs protocol");
	link->base.peer_window = link->event.greeting.window;
	return 0;
}

int rdma_link_dial(struct transport *transport, const union address *to, const union address *from,
                   const struct link_intro *intro, const struct link_events *events, void *owner,
                   struct link **out, struct failure *failure)
{
	static const struct rdma_step dialling = {dial, rdma_link_establish};
	int error = rdma_transport_start(rdma_transport_of(transport), failure);

	if (error)
		return error;

	struct rdma_link *link = rdma_link_new(rdma_transport_of(transport), events, owner);

	link->dialled = true;
	link->base.asked_ns = UINT64_MAX;
	link->intro = *intro;
	link->base.local = *from;
	link->base.remote = *to;
	rdma_link_start_step(link, &dialling);
	*out = &link->base;
	return 0;
}

static int answer(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	struct rdma_conn_param offer;
	uint8_t greeting[RDMA_GREETING_SIZE];
	int error = prepare(link, &offer, greeting);

	if (!error) {
		queue->read_depth =
			MIN(queue->read_depth, (unsigned)link->device->limits.max_qp_init_rd_atom);
		offer.initiator_depth = (uint8_t)queue->read_depth;
		if (rdma_accept(link->id, &offer))
			error = rdma_fail_on(link->id->verbs, "accept a connection", -errno,
			                     &link->failure);
	}
	if (error)
		rdma_reject_with(link->id,
		                 error == -ENOMEM ? RDMA_REJECTION_MEMORY : RDMA_REJECTION_DEVICE);
	return error;
}

int rdma_link_accept(struct transport *transport, struct connect_request *base,
                     const struct link_events *events, void *owner, struct link **out,
                     struct failure *failure)
{
	static const struct rdma_step answering = {answer, rdma_link_establish};
	struct rdma_connect_request *connect_request =
		container_of(base, struct rdma_connect_request, base);
	int error = rdma_transport_start(rdma_transport_of(transport), failure);

	if (error) {
		rdma_connect_request_refuse(base);
		return error;
	}

	struct rdma_link *link = rdma_link_new(rdma_transport_of(transport), events, owner);

	link->id = connect_request->id;
	link->base.remote = base->remote;
	link->base.peer_window = connect_request->window;
	link->queue.read_depth = MIN(connect_request->read_depth, READ_DEPTH_MAX);
	free(connect_request);
	rdma_link_start_step(link, &answering);
	*out = &link->base;
	return 0;
}

static void refuse(struct work *work)
{
	struct rdma_connect_request *connect_request =
		container_of(work, struct rdma_connect_request, refusal);

	rdma_reject_with(connect_request->id, RDMA_REJECTION_REFUSED);
	rdma_id_free(connect_request->id);
	free(connect_request);
}

void rdma_connect_request_refuse(struct connect_request *base)
{
	struct rdma_connect_request *connect_request =
		container_of(base, struct rdma_connect_request, base);

	workers_submit(connect_request->workers, &connect_request->refusal);
}

struct connect_request *rdma_connect_request_new(const struct rdma_event_copy *request,
                                                 struct workers *workers)
{
	bool legal = window_is_legal(&request->greeting) && request->read_depth;

	if (!legal || rdma_id_adopt(request->id)) {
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
		.id = request->id,
		.window = request->greeting.window,
		.read_depth = request->read_depth,
		.workers = workers,
		.refusal = {.run = refuse, .slow = true},
	};
	return &connect_request->base;
}
