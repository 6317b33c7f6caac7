/* A link's life after connecting, and the order of its steps.
 *
 * Closing takes two. The first destroys the queue pair, which is the fence. The second frees the
 * rest, which requests that are moving to another path need not wait for. */
#include <stdlib.h>

#include "net/rdma/internal.h"

static void stop_working(struct rdma_link *link, enum rdma_state next)
{
	if (link->is_watched) {
		watch_remove(link->transport->base.loop, &link->watch);
		rdma_device_unwatch(link->device);
	}
	link->is_watched = false;
	link->state = next;
	task_cancel(&link->flush);
	list_remove(&link->queue.busy_link);
}

void rdma_link_fail(struct rdma_link *link, int error, const char *reason)
{
	if (link->state >= RDMA_LINK_FAILED)
		return;
	stop_working(link, RDMA_LINK_FAILED);
	link->base.events->failed(link->base.owner, error, reason);
}

/* The peer's final message may still be in the completion queue. */
static void drain_and_fail(struct rdma_link *link, int error, const char *reason)
{
	link->queue.is_draining = true;
	while (link->state == RDMA_LINK_OPEN && rdma_queue_poll(link))
		;
	rdma_link_fail(link, error, reason);
}

static void alarm_raised(struct rdma_job *job)
{
	struct rdma_link *link = container_of(job, struct rdma_link, alarm.job);
	const char *device = link->base.device;
	struct failure failure;
	int error;

	if (link->alarm.type == IBV_EVENT_PORT_ERR)
		error = fail(&failure, -ENETDOWN, "port %u of %s went down", link->alarm.port,
		             device);
	else if (link->alarm.type == IBV_EVENT_DEVICE_FATAL)
		error = fail(&failure, -ENODEV, "the RDMA device %s failed or was removed", device);
	else
		error = fail(&failure, -EIO, "%s reports: %s", device,
		             ibv_event_type_str(link->alarm.type));
	drain_and_fail(link, error, failure.text);
}

static void event_arrived(struct watch *watch, uint32_t events)
{
	struct rdma_link *link = container_of(watch, struct rdma_link, watch);

	link->has_event = true;
	rdma_link_advance(link);
}

static int take_event(struct rdma_link *link)
{
	while (rdma_id_take_event(link->id, &link->event))
		if (link->event.type != RDMA_CM_EVENT_ESTABLISHED)
			return rdma_link_explain_event(link);
	return 0;
}

static void await_next_event(struct rdma_link *link)
{
	link->has_event = false;
	if (link->is_watched)
		watch_change(link->transport->base.loop, &link->watch, EPOLLIN | EPOLLONESHOT);
}

void rdma_link_establish(struct rdma_link *link)
{
	struct loop *loop = link->transport->base.loop;

	if (link->state != RDMA_LINK_CONNECTING)
		return;
	link->watch = (struct watch){event_arrived, link->id->channel->fd};

	int error = watch_add(loop, &link->watch, EPOLLIN | EPOLLONESHOT);

	if (!error && (error = rdma_device_watch(link->device)))
		watch_remove(loop, &link->watch);
	if (error) {
		failure_set(&link->failure, "cannot watch for RDMA events: %s", error_text(error));
		rdma_link_fail(link, error, link->failure.text);
		return;
	}
	link->is_watched = true;
	link->state = RDMA_LINK_OPEN;
	rdma_queue_wake(link);
	link->base.events->established(link->base.owner);
}

static int destroy_queue_pair(struct rdma_link *link)
{
	rdma_queue_fence(link);
	return 0;
}

static void report_fence(struct rdma_link *link)
{
	struct fence *fence = link->fence;

	link->fence = NULL;
	rdma_send_cancel(&link->queue);
	fence->done(fence);
}

/* The id goes last, since librdmacm may close the device with it. */
static void release(struct rdma_job *job)
{
	struct rdma_link *link = container_of(job, struct rdma_link, job);

	rdma_queue_close(&link->queue);
	rdma_monitor_remove(link);
	rdma_device_put(link);
	rdma_id_free(link->id);
}

static void link_free(struct rdma_job *job)
{
	free(container_of(job, struct rdma_link, job));
}

static void run_step(struct rdma_job *job)
{
	struct rdma_link *link = container_of(job, struct rdma_link, job);

	link->error = link->step->run(link);
}

static void step_done(struct rdma_job *job)
{
	struct rdma_link *link = container_of(job, struct rdma_link, job);

	if (link->error)
		drain_and_fail(link, link->error, link->failure.text);
	else
		link->step->done(link);
	link->step = NULL;
	rdma_link_advance(link);
}

void rdma_link_start_step(struct rdma_link *link, const struct rdma_step *step)
{
	link->step = step;
	rdma_job_start(&link->transport->jobs, &link->job);
}

void rdma_link_advance(struct rdma_link *link)
{
	static const struct rdma_step fencing = {destroy_queue_pair, report_fence};
	static const struct rdma_step listening = {take_event, await_next_event};
	const struct rdma_step *step;

	if (link->step)
		return;
	if (link->fence)
		step = &fencing;
	else if (link->has_event && link->state == RDMA_LINK_OPEN)
		step = &listening;
	else
		step = rdma_regions_next_step(link);

	if (step) {
		rdma_link_start_step(link, step);
	} else if (link->state == RDMA_LINK_CLOSED) {
		link->job = (struct rdma_job){.run = release, .done = link_free};
		rdma_job_start(&link->transport->jobs, &link->job);
	}
}

void rdma_link_close(struct link *base, struct fence *fence)
{
	struct rdma_link *link = rdma_link_of(base);

	stop_working(link, RDMA_LINK_CLOSED);
	link->fence = fence;
	rdma_job_cancel(&link->job);
	rdma_link_advance(link);
}

struct rdma_link *rdma_link_new(struct rdma_transport *transport, const struct link_events *events,
                                void *owner)
{
	struct rdma_link *link = xcalloc(1, sizeof(*link));

	link->base = (struct link){.ops = &rdma_ops, .events = events, .owner = owner};
	link->transport = transport;
	link->job = (struct rdma_job){.run = run_step, .done = step_done};
	link->alarm.job.done = alarm_raised;
	link->flush.run = rdma_send_flush;
	list_init(&link->registrations);
	list_init(&link->queue.writes.transfers);
	list_init(&link->queue.reads.transfers);
	return link;
}
