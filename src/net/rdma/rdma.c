/* The RDMA transport's table, its poller, and the end of a link's life. */
#include "net/rdma/rdma.h"

#include <stdalign.h>
#include <stdlib.h>

#include "net/rdma/internal.h"

/* Transports take these in turn, so that threads seldom share a cache line. */
static struct {
	alignas(64) _Atomic uint64_t counts[RDMA_COUNT_KINDS];
} stripes[16];

static uint64_t total(enum rdma_count kind)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stripes); i++)
		sum += stripes[i].counts[kind];
	return sum;
}

void transport_rdma_counts(struct rdma_counts *counts)
{
	*counts = (struct rdma_counts){
		.sends = total(RDMA_COUNT_SENDS),
		.reads = total(RDMA_COUNT_READS),
		.writes = total(RDMA_COUNT_WRITES),
		.inline_sends = total(RDMA_COUNT_INLINE_SENDS),
		.receives = total(RDMA_COUNT_RECEIVES),
		.doorbells = total(RDMA_COUNT_DOORBELLS),
		.completions = total(RDMA_COUNT_COMPLETIONS),
		.wakeups = total(RDMA_COUNT_WAKEUPS),
	};
}

static void transport_put(struct rdma_transport *transport)
{
	if (!--transport->holds)
		free(transport);
}

struct rdma_link *rdma_link_new(struct transport *transport, const struct link_events *events,
                                void *owner)
{
	struct rdma_link *link = xcalloc(1, sizeof(*link));

	link->base = (struct link){.ops = &rdma_ops, .events = events, .owner = owner};
	link->transport = container_of(transport, struct rdma_transport, base);
	link->transport->holds++;
	link->holds = 1;
	link->flush.run = rdma_send_flush;
	list_init(&link->queue.waiting_writes);
	list_init(&link->queue.waiting_reads);
	return link;
}

void rdma_link_get(struct rdma_link *link)
{
	link->holds++;
}

void rdma_link_put(struct rdma_link *link)
{
	if (--link->holds)
		return;
	rdma_queue_free(&link->queue);
	transport_put(link->transport);
	free(link);
}

static void link_silence(struct rdma_link *link, enum rdma_state next)
{
	link->state = next;
	task_cancel(&link->flush);
	list_remove(&link->queue.busy_link);
}

void rdma_link_fail(struct rdma_link *link, int error, const char *reason)
{
	if (link->state >= RDMA_LINK_FAILED)
		return;
	link_silence(link, RDMA_LINK_FAILED);
	link->base.events->failed(link->base.owner, error, reason);
}

/* Nothing here waits for a completion or an event: with a dead peer, none need come. */
void rdma_link_close(struct link *base)
{
	struct rdma_link *link = rdma_link_of(base);

	if (link->state == RDMA_LINK_CLOSED)
		return;
	link_silence(link, RDMA_LINK_CLOSED);
	rdma_queue_close(link);
	/* The id goes last, since librdmacm may close the device with it. */
	if (link->device)
		rdma_device_put(link->device);
	rdma_endpoint_close(&link->endpoint);
	rdma_send_cancel(&link->queue);
	rdma_link_put(link);
}

static struct remote_buffer link_expose(struct link *link, void *data, uint32_t tag)
{
	return (struct remote_buffer){(uintptr_t)data,
	                              rdma_link_of(link)->device->pool_region->rkey};
}

static bool transport_poll(struct poller *poller)
{
	struct rdma_transport *transport = container_of(poller, struct rdma_transport, poller);
	struct list due;
	bool worked = false;

	/* An event may close any link, or even free the transport. */
	list_init(&due);
	list_splice(&due, &transport->busy_links);
	transport->holds++;
	for (struct rdma_link *link; (link = list_pop(&due, struct rdma_link, queue.busy_link));) {
		rdma_link_get(link);

		bool found = rdma_queue_poll(link);

		if (found || !link->queue.armed)
			rdma_queue_wake(link);
		rdma_link_put(link);
		worked |= found;
	}
	transport_put(transport);
	return worked;
}

static void transport_arm(struct poller *poller)
{
	struct rdma_transport *transport = container_of(poller, struct rdma_transport, poller);

	list_for_each(link, &transport->busy_links, struct rdma_link, queue.busy_link)
		rdma_queue_arm(link);
}

static void transport_free(struct transport *base)
{
	struct rdma_transport *transport = container_of(base, struct rdma_transport, base);

	list_for_each(device, &transport->devices, struct rdma_device, link)
		rdma_device_retire(device);
	timer_stop(base->loop, &transport->sweep);
	poller_remove(base->loop, &transport->poller);
	transport_put(transport);
}

const struct transport_ops rdma_ops = {
	.free = transport_free,
	.listen = rdma_listener_new,
	.unlisten = rdma_listener_free,
	.accept = rdma_link_accept,
	.refuse = rdma_connect_request_refuse,
	.dial = rdma_link_dial,
	.reserve = rdma_link_reserve,
	.send = rdma_link_send,
	.expose = link_expose,
	.expose_region = rdma_region_expose,
	.forget_region = rdma_region_forget,
	.transfer = rdma_link_transfer,
	.close = rdma_link_close,
};

struct transport *transport_rdma_new(void *context, struct loop *loop, struct pool *pool)
{
	static atomic_uint made;
	struct rdma_transport *transport = xcalloc(1, sizeof(*transport));

	*transport = (struct rdma_transport){
		.base = {&rdma_ops, loop, pool},
		.holds = 1,
		.poller = {.poll = transport_poll, .arm = transport_arm},
		.counts = stripes[made++ % ARRAY_SIZE(stripes)].counts,
	};
	list_init(&transport->devices);
	list_init(&transport->busy_links);
	poller_add(loop, &transport->poller);
	return &transport->base;
}
