/* Listens for RDMA connections. The kernel extends a wildcard to devices that appear later, though
 * librdmacm cannot open one until there is a first device. A listener on one address is lost with
 * its device. In both cases this tries again until it works.
 *
 * One job at a time owns the ids. It opens them, takes their events in batches, or closes them. */
#include <stdlib.h>

#include "net/limits.h"
#include "net/rdma/internal.h"
#include "util/log.h"

/* The kernel keeps requests in order, abandoned ones too, and sheds those that do not fit. Were its
 * queue to outlast a dial, a crowd would keep it full of requests that nobody waits for. */
#define BACKLOG NET_LANES_MAX
#define BATCH 64u
#define RETRY_NS (500 * NS_PER_MS)
#define FIRST_DEVICE_RETRY_NS (2 * NS_PER_S)

struct binding {
	struct rdma_listener *listener;
	struct rdma_cm_id *id;
	struct watch watch;
};

struct rdma_listener {
	struct rdma_transport *transport;
	void (*on_connect)(void *owner, struct connect_request *connect_request);
	void *owner;
	struct url url;
	/* A wildcard has one for each family, since not every iWARP driver lets one serve both. */
	struct binding bindings[2];
	struct timer retry;
	bool is_closed;

	struct rdma_job job;
	struct connect_request *requests[BATCH];
	unsigned request_count;
};

#define for_each_binding(item, listener)                  \
	for (struct binding *item = (listener)->bindings; \
	     item < (listener)->bindings + ARRAY_SIZE((listener)->bindings) && item->id; item++)

static bool is_wildcard(const struct rdma_listener *listener)
{
	return address_is_wildcard(&listener->url.addresses[0]);
}

static void close_bindings(struct rdma_listener *listener)
{
	for_each_binding(binding, listener)
	{
		rdma_id_free(binding->id);
		binding->id = NULL;
	}
}

static int binding_open(struct binding *binding, union address address, struct failure *failure)
{
	struct rdma_cm_id *id = NULL;
	int error = rdma_id_new(&id, binding->listener->transport->base.tos, failure), on = 1;

	if (!error) {
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on));
		if (rdma_bind_addr(id, &address.any) || rdma_listen(id, BACKLOG))
			error = errno == ENODEV || errno == EADDRNOTAVAIL
			                ? fail(failure, -ENODEV, "no RDMA device has that address")
			                : fail(failure, -errno, "%s", error_text(errno));
	}
	if (!error)
		error = rdma_memory_check(failure);
	if (error)
		rdma_id_free(id);
	else
		binding->id = id;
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

/* Returns false if the device has gone. Each binding has its share of the batch. */
static bool take_requests(struct binding *binding)
{
	struct rdma_listener *listener = binding->listener;
	struct rdma_event_copy event;

	for (unsigned i = 0; i < BATCH / 2 && rdma_id_take_event(binding->id, &event); i++) {
		if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST)
			return false;

		struct connect_request *request =
			rdma_connect_request_new(&event, listener->transport->jobs.workers);

		if (request)
			listener->requests[listener->request_count++] = request;
	}
	return true;
}

static void take_events(struct rdma_job *job)
{
	struct rdma_listener *listener = container_of(job, struct rdma_listener, job);

	for_each_binding(binding, listener)
	{
		if (!take_requests(binding)) {
			log_warning("not listening on %s until it has an RDMA device again",
			            listener->url.text);
			close_bindings(listener);
		}
	}
}

static void reopen(struct rdma_job *job)
{
	struct rdma_listener *listener = container_of(job, struct rdma_listener, job);
	struct failure failure;

	if (!open_bindings(listener, &failure))
		log_info("listening on %s, now that it has an RDMA device", listener->url.text);
}

static void close_for_good(struct rdma_job *job)
{
	close_bindings(container_of(job, struct rdma_listener, job));
}

static void start_job(struct rdma_listener *listener, void (*run)(struct rdma_job *job))
{
	struct loop *loop = listener->transport->base.loop;

	timer_stop(loop, &listener->retry);
	for_each_binding(binding, listener) watch_remove(loop, &binding->watch);
	listener->job.run = run;
	rdma_job_start(&listener->transport->jobs, &listener->job);
}

static void binding_ready(struct watch *watch, uint32_t events)
{
	start_job(container_of(watch, struct binding, watch)->listener, take_events);
}

static void retry(struct timer *timer)
{
	struct rdma_listener *listener = container_of(timer, struct rdma_listener, retry);

	start_job(listener, listener->bindings[0].id ? take_events : reopen);
}

static void await_events(struct rdma_listener *listener)
{
	struct loop *loop = listener->transport->base.loop;
	bool is_watched = listener->bindings[0].id;

	for_each_binding(binding, listener)
	{
		binding->watch = (struct watch){binding_ready, binding->id->channel->fd};
		is_watched &= !watch_add(loop, &binding->watch, EPOLLIN);
	}
	if (!is_watched)
		timer_start(loop, &listener->retry,
		            is_wildcard(listener) ? FIRST_DEVICE_RETRY_NS : RETRY_NS);
}

static void job_done(struct rdma_job *job)
{
	struct rdma_listener *listener = container_of(job, struct rdma_listener, job);

	for (unsigned i = 0; i < listener->request_count; i++)
		if (listener->is_closed)
			rdma_connect_request_refuse(listener->requests[i]);
		else
			listener->on_connect(listener->owner, listener->requests[i]);
	listener->request_count = 0;
	if (job->run == close_for_good)
		free(listener);
	else if (listener->is_closed)
		start_job(listener, close_for_good);
	else
		await_events(listener);
}

int rdma_listener_new(struct transport *transport, const union address *address,
                      void (*on_connect)(void *owner, struct connect_request *connect_request),
                      void *owner, struct listener **out, struct failure *failure)
{
	int error = rdma_transport_start(rdma_transport_of(transport), failure);

	if (error)
		return error;

	struct rdma_listener *listener = xcalloc(1, sizeof(*listener));
	struct failure cause;

	listener->transport = rdma_transport_of(transport);
	listener->on_connect = on_connect;
	listener->owner = owner;
	listener->retry.fire = retry;
	listener->job.done = job_done;
	listener->bindings[0].listener = listener->bindings[1].listener = listener;
	url_from_address(&listener->url, SCHEME_RDMA, address);
	error = open_bindings(listener, &cause);
	if (error && !(error == -ENODEV && is_wildcard(listener))) {
		failure_set(failure, "cannot listen on %s: %s", listener->url.text, cause.text);
		free(listener);
		return error;
	}
	await_events(listener);
	*out = (struct listener *)listener;
	return 0;
}

void rdma_listener_free(struct listener *base)
{
	struct rdma_listener *listener = (struct rdma_listener *)base;

	listener->is_closed = true;
	if (!rdma_job_is_running(&listener->job))
		start_job(listener, close_for_good);
}
