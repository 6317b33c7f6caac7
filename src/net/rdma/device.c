/* What a transport holds on each device: a protection domain, the pool's registration and a
 * completion channel.
 *
 * When a device is removed, each id on it gets an event. Links fail and are closed, the monitor
 * retires the device, and whichever comes last frees it. A device that returns is a new one. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "net/rdma/internal.h"

#define READ_DEPTH_MAX 16
#define SWEEP_NS NS_PER_S

/* Otherwise libibverbs leaks whatever it is asked to destroy on a device that has gone. It reads
 * this once, and setenv() is safe only before there are threads. */
__attribute__((constructor)) static void allow_destroying_on_removed_devices(void)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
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
static void sweep(struct timer *timer)
{
	struct rdma_transport *transport = container_of(timer, struct rdma_transport, sweep);
	struct timespec known = transport->devices_changed, now = nodes_changed();

	if (now.tv_sec != known.tv_sec || now.tv_nsec != known.tv_nsec) {
		struct ibv_context **devices = rdma_get_devices(NULL);

		if (devices)
			rdma_free_devices(devices);
	}
	transport->devices_changed = now;
	timer_start(transport->base.loop, timer, SWEEP_NS);
}

void rdma_sweep_start(struct rdma_transport *transport)
{
	if (timer_is_running(&transport->sweep))
		return;
	transport->devices_changed = nodes_changed();
	transport->sweep.fire = sweep;
	timer_start(transport->base.loop, &transport->sweep, SWEEP_NS);
}

static void channel_ready(struct watch *watch, uint32_t events)
{
	struct rdma_device *device = container_of(watch, struct rdma_device, watch);
	struct ibv_cq *completions;
	void *context;

	/* The device has gone, and the links are about to hear so. */
	if (events & (EPOLLHUP | EPOLLERR)) {
		watch_remove(device->transport->base.loop, watch);
		return;
	}
	/* One at a time: asking for a second would mostly waste a system call. */
	if (ibv_get_cq_event(device->channel, &completions, &context))
		return;

	struct rdma_link *link = context;

	ibv_ack_cq_events(completions, 1);
	rdma_count(device->transport, RDMA_COUNT_WAKEUPS, 1);
	link->queue.armed = false;
	/* The first message has overtaken the dialler's confirmation, which may have been lost and
	 * would be asked for again only after seconds. */
	if (link->state == RDMA_LINK_CONNECTING)
		rdma_notify(link->endpoint.id, IBV_EVENT_COMM_EST);
	rdma_queue_wake(link);
}

static int pool_access(const struct rdma_device *device)
{
	if (device->dialling)
		return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	/* On iWARP, the data of an RDMA READ arrives as a remote write. */
	if (device->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	return IBV_ACCESS_LOCAL_WRITE;
}

static int device_prepare(struct rdma_device *device, struct failure *failure)
{
	struct transport *transport = &device->transport->base;
	struct ibv_context *verbs = device->verbs;
	struct ibv_device_attr limits;
	int error = -ibv_query_device(verbs, &limits);

	if (error)
		return rdma_fail_on(verbs, "query the limits", error, failure);
	device->read_depth =
		(unsigned)MIN(device->dialling ? limits.max_qp_rd_atom : limits.max_qp_init_rd_atom,
	                      READ_DEPTH_MAX);
	device->domain = ibv_alloc_pd(verbs);
	if (!device->domain)
		return rdma_fail_on(verbs, "create a protection domain", -errno, failure);
	device->pool_region = ibv_reg_mr(device->domain, pool_base(transport->pool),
	                                 pool_size(transport->pool), (unsigned)pool_access(device));
	if (!device->pool_region)
		return rdma_fail_on(verbs, "register the buffer pool", -errno, failure);
	device->channel = ibv_create_comp_channel(verbs);
	if (!device->channel)
		return rdma_fail_on(verbs, "create a completion channel", -errno, failure);
	device->watch = (struct watch){channel_ready, device->channel->fd};
	fcntl(device->watch.fd, F_SETFL, O_NONBLOCK);
	error = watch_add(transport->loop, &device->watch, EPOLLIN);
	return error ? rdma_fail_on(verbs, "watch for completions", error, failure) : 0;
}

static void device_unprepare(struct rdma_device *device)
{
	rdma_device_forget_regions(device);
	if (device->channel) {
		watch_remove(device->transport->base.loop, &device->watch);
		ibv_destroy_comp_channel(device->channel);
	}
	if (device->pool_region)
		ibv_dereg_mr(device->pool_region);
	if (device->domain)
		ibv_dealloc_pd(device->domain);
	device->channel = NULL;
	device->pool_region = NULL;
	device->domain = NULL;
}

static void device_free_if_unused(struct rdma_device *device)
{
	if (device->link_count || device->monitor.id)
		return;
	device_unprepare(device);
	list_remove(&device->link);
	free(device);
}

void rdma_device_put(struct rdma_device *device)
{
	device->link_count--;
	device_free_if_unused(device);
}

void rdma_device_retire(struct rdma_device *device)
{
	if (!device->link_count)
		device_unprepare(device);
	rdma_endpoint_close(&device->monitor);
	device_free_if_unused(device);
}

static void monitor_event(struct rdma_endpoint *monitor, const struct rdma_event_copy *event)
{
	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
		rdma_device_retire(container_of(monitor, struct rdma_device, monitor));
}

/* Without a monitor the device still works, and goes with its last link. */
static void monitor_open(struct rdma_device *device, struct rdma_cm_id *beside)
{
	struct rdma_endpoint *monitor = &device->monitor;
	union address local = rdma_address_of(rdma_get_local_addr(beside));
	struct failure ignored;

	address_set_port(&local, 0);
	if (rdma_endpoint_open(monitor, &ignored) || rdma_bind_addr(monitor->id, &local.any) ||
	    monitor->id->verbs != device->verbs ||
	    rdma_endpoint_watch(monitor, device->transport->base.loop, monitor_event, &ignored))
		rdma_endpoint_close(monitor);
}

int rdma_device_get(struct rdma_link *link, struct failure *failure)
{
	struct rdma_transport *transport = link->transport;
	struct rdma_cm_id *id = link->endpoint.id;

	list_for_each(device, &transport->devices, struct rdma_device, link)
		if (device->verbs == id->verbs && device->dialling == link->dialled)
			link->device = device;
	if (!link->device) {
		link->device = xcalloc(1, sizeof(*link->device));
		*link->device = (struct rdma_device){
			.transport = transport, .verbs = id->verbs, .dialling = link->dialled};
		list_init(&link->device->registrations);
		list_append(&transport->devices, &link->device->link);
		monitor_open(link->device, id);
	}
	link->device->link_count++;
	if (link->device->channel)
		return 0;

	int error = device_prepare(link->device, failure);

	if (error)
		device_unprepare(link->device);
	return error;
}
