/* The RDMA transport's table, its poller, and its watch for removed devices. */
#include "net/rdma/rdma.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "net/rdma/internal.h"

#define SWEEP_NS NS_PER_S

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

static struct timespec nodes_changed(void)
{
	struct stat nodes = {0};

	stat("/dev/infiniband", &nodes);
	return nodes.st_mtim;
}

/* librdmacm keeps a device open until it lists them again and finds it gone. Drivers that cannot
 * take a device from a process, such as Soft-RoCE, hold up its removal until then. (librdmacm
 * ignores an empty list, so a machine's last such device is held until another appears.) */
static void list_devices(struct rdma_job *job)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	if (devices)
		rdma_free_devices(devices);
}

static void sweep_later(struct rdma_job *job)
{
	struct rdma_transport *transport = container_of(job, struct rdma_transport, sweep_job);

	timer_start(transport->base.loop, &transport->sweep, SWEEP_NS);
}

static void sweep(struct timer *timer)
{
	struct rdma_transport *transport = container_of(timer, struct rdma_transport, sweep);
	struct timespec known = transport->devices_changed, now = nodes_changed();

	transport->devices_changed = now;
	if (now.tv_sec != known.tv_sec || now.tv_nsec != known.tv_nsec)
		rdma_job_start(&transport->jobs, &transport->sweep_job);
	else
		sweep_later(&transport->sweep_job);
}

int rdma_transport_start(struct rdma_transport *transport, struct failure *failure)
{
	if (transport->jobs.workers)
		return 0;

	int error = rdma_jobs_open(&transport->jobs, transport->base.loop, failure);

	if (error)
		return error;
	transport->devices_changed = nodes_changed();
	sweep_later(&transport->sweep_job);
	return 0;
}

static bool transport_poll(struct poller *poller)
{
	struct rdma_transport *transport = container_of(poller, struct rdma_transport, poller);
	struct list due;
	bool worked = false;

	/* An event may close any link. */
	list_init(&due);
	list_splice(&due, &transport->busy_links);
	for (struct rdma_link *link; (link = list_pop(&due, struct rdma_link, queue.busy_link));) {
		bool found = rdma_queue_poll(link);

		if (found || !link->queue.armed)
			rdma_queue_wake(link);
		worked |= found;
	}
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
	struct rdma_transport *transport = rdma_transport_of(base);

	rdma_jobs_close(&transport->jobs);
	timer_stop(base->loop, &transport->sweep);
	poller_remove(base->loop, &transport->poller);
	pthread_mutex_destroy(&transport->devices_lock);
	free(transport);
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
	.expose_pool = rdma_link_expose_pool,
	.expose = rdma_link_expose,
	.forget_region = rdma_region_forget,
	.transfer = rdma_link_transfer,
	.close = rdma_link_close,
};

struct transport *transport_rdma_new(void *context, struct loop *loop, struct pool *pool)
{
	static atomic_uint made;
	struct rdma_transport *transport = xcalloc(1, sizeof(*transport));

	*transport = (struct rdma_transport){
		.base = {.ops = &rdma_ops, .loop = loop, .pool = pool},
		.sweep.fire = sweep,
		.sweep_job = {.run = list_devices, .done = sweep_later},
		.poller = {.poll = transport_poll, .arm = transport_arm},
		.counts = stripes[made++ % ARRAY_SIZE(stripes)].counts,
	};
	pthread_mutex_init(&transport->devices_lock, NULL);
	list_init(&transport->devices);
	list_init(&transport->busy_links);
	poller_add(loop, &transport->poller);
	return &transport->base;
}
