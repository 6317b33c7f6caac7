/* What a link holds on its device, beside its queues.
 *
 * A peer can reach every registration in its link's protection domain that allows remote access,
 * whatever keys it was told. So a link that needs such a registration has a domain of its own. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/rdma/internal.h"
#include "util/log.h"

#define QUIET_ATTEMPTS 3u
#define PAUSE_DOUBLINGS 10u

/* Otherwise libibverbs leaks whatever it is asked to destroy on a device that has gone. It reads
 * this once, and setenv() is safe only before there are threads. */
__attribute__((constructor)) static void allow_destroying_on_removed_devices(void)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

bool rdma_must_repeat(const struct rdma_attempts *attempts, const char *what, int error)
{
	if (!error)
		return false;
	if (attempts->count == QUIET_ATTEMPTS)
		log_error(
			"%s keeps failing on %s: %s; waiting until it works or the device is reset",
			what, ibv_get_device_name(attempts->verbs->device), error_text(error));
	usleep(1000u << MIN(attempts->count, PAUSE_DOUBLINGS));
	return true;
}

/* Relaxed ordering is safe because no byte is read before a completion that follows it. Kernels
 * and devices that lack it ignore the flag. */
struct ibv_mr *rdma_register(struct ibv_pd *domain, void *memory, size_t size, unsigned access)
{
	return ibv_reg_mr_iova2(domain, memory, size, (uintptr_t)memory,
	                        access | IBV_ACCESS_RELAXED_ORDERING);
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
	rdma_queue_wake(link);
}

int rdma_device_watch(struct rdma_device *device)
{
	int error = device->open_count
	                    ? 0
	                    : watch_add(device->transport->base.loop, &device->watch, EPOLLIN);

	device->open_count += !error;
	return error;
}

void rdma_device_unwatch(struct rdma_device *device)
{
	if (!--device->open_count)
		watch_remove(device->transport->base.loop, &device->watch);
}

static int open_channel(struct rdma_device *device, struct failure *failure)
{
	struct ibv_context *verbs = device->verbs;
	int error = -ibv_query_device(verbs, &device->limits);

	if (error)
		return rdma_fail_on(verbs, "query the limits", error, failure);
	device->channel = ibv_create_comp_channel(verbs);
	if (!device->channel)
		return rdma_fail_on(verbs, "create a completion channel", -errno, failure);
	device->watch = (struct watch){channel_ready, device->channel->fd};
	fcntl(device->watch.fd, F_SETFL, O_NONBLOCK);
	return 0;
}

static int open_domain(struct ibv_pd **domain, struct rdma_link *link)
{
	if (!*domain && !(*domain = ibv_alloc_pd(link->id->verbs)))
		return rdma_fail_on(link->id->verbs, "create a protection domain", -errno,
		                    &link->failure);
	link->domain = *domain;
	return 0;
}

static int join_shared_domain(struct rdma_link *link)
{
	struct rdma_device *device = link->device;
	struct pool *pool = link->transport->base.pool;
	int error = open_domain(&device->domain, link);

	if (error)
		return error;
	if (!device->pool_region)
		device->pool_region = rdma_register(device->domain, pool_base(pool),
		                                    pool_size(pool), IBV_ACCESS_LOCAL_WRITE);
	if (!device->pool_region)
		return rdma_fail_on(device->verbs, "register the buffer pool", -errno,
		                    &link->failure);
	link->pool_region = device->pool_region;
	return 0;
}

static struct rdma_device *find_or_add(struct rdma_transport *transport, struct ibv_context *verbs)
{
	list_for_each(device, &transport->devices, struct rdma_device, link)
		if (device->verbs == verbs)
			return device;

	struct rdma_device *device = xcalloc(1, sizeof(*device));

	device->transport = transport;
	device->verbs = verbs;
	list_append(&transport->devices, &device->link);
	return device;
}

int rdma_device_get(struct rdma_link *link)
{
	struct rdma_transport *transport = link->transport;
	bool shares = !link->dialled && !rdma_link_is_staged(link);

	pthread_mutex_lock(&transport->devices_lock);
	link->device = find_or_add(transport, link->id->verbs);
	link->device->link_count++;

	int error = link->device->channel ? 0 : open_channel(link->device, &link->failure);

	if (!error && shares)
		error = join_shared_domain(link);
	pthread_mutex_unlock(&transport->devices_lock);
	return error || shares ? error : open_domain(&link->domain, link);
}

void rdma_device_put(struct rdma_link *link)
{
	struct rdma_device *device = link->device;

	if (!device)
		return;
	if (link->dialled || rdma_link_is_staged(link)) {
		rdma_destroy(ibv_dereg_mr, link->pool_region);
		rdma_destroy(ibv_dealloc_pd, link->domain);
	}
	pthread_mutex_lock(&link->transport->devices_lock);
	if (!--device->link_count) {
		/* Under the lock, or the pool could count twice against the locked-memory limit. */
		rdma_destroy(ibv_dereg_mr, device->pool_region);
		rdma_destroy(ibv_dealloc_pd, device->domain);
		rdma_destroy(ibv_destroy_comp_channel, device->channel);
		list_remove(&device->link);
		free(device);
	}
	pthread_mutex_unlock(&link->transport->devices_lock);
}
