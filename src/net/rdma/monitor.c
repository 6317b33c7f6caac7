/* Reads a device's asynchronous events, so that a dead port or a failed queue ends its links at
 * once. librdmacm opens each device once for the process, so one thread reads for every loop. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/rdma/internal.h"
#include "util/loop/thread.h"

struct rdma_monitor {
	struct list link;
	struct ibv_context *verbs;
	struct list alarms;
	pthread_t thread;
	int stop_fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list monitors = {&monitors, &monitors};

/* An event may have waited since before the port came back. */
static bool port_is_down(struct ibv_context *verbs, int port)
{
	struct ibv_port_attr state;

	return ibv_query_port(verbs, (uint8_t)port, &state) || state.state != IBV_PORT_ACTIVE;
}

static bool concerns(const struct ibv_async_event *event, const struct rdma_link *link)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		return true;
	case IBV_EVENT_PORT_ERR:
		return event->element.port_num == link->alarm.port;
	case IBV_EVENT_CQ_ERR:
		return event->element.cq->cq_context == link;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		return event->element.qp->qp_context == link;
	default:
		return false;
	}
}

static void raise_alarms(struct rdma_monitor *monitor, const struct ibv_async_event *event)
{
	if (event->event_type == IBV_EVENT_PORT_ERR &&
	    !port_is_down(monitor->verbs, event->element.port_num))
		return;
	pthread_mutex_lock(&lock);
	list_for_each(link, &monitor->alarms, struct rdma_link, alarm.link) {
		if (link->alarm.is_raised || !concerns(event, link))
			continue;
		link->alarm.is_raised = true;
		link->alarm.type = event->event_type;
		rdma_job_finish(&link->transport->jobs, &link->alarm.job);
	}
	pthread_mutex_unlock(&lock);
}

static void *monitor_main(void *context)
{
	struct rdma_monitor *monitor = context;
	struct pollfd ready[] = {{.fd = monitor->stop_fd, .events = POLLIN},
	                         {.fd = monitor->verbs->async_fd, .events = POLLIN}};
	struct ibv_async_event event;

	while (poll(ready, ARRAY_SIZE(ready), -1) < 0 || !ready[0].revents) {
		if (ibv_get_async_event(monitor->verbs, &event) == 0) {
			raise_alarms(monitor, &event);
			ibv_ack_async_event(&event);
		} else if (errno != EAGAIN) {
			raise_alarms(monitor, &(struct ibv_async_event){
						      .event_type = IBV_EVENT_DEVICE_FATAL});
			break;
		}
	}
	return NULL;
}

static int find_or_start(struct ibv_context *verbs, struct rdma_monitor **out)
{
	list_for_each(known, &monitors, struct rdma_monitor, link) {
		if (known->verbs == verbs) {
			*out = known;
			return 0;
		}
	}

	struct rdma_monitor *monitor = xcalloc(1, sizeof(*monitor));

	monitor->verbs = verbs;
	list_init(&monitor->alarms);
	fcntl(verbs->async_fd, F_SETFL, O_NONBLOCK);
	monitor->stop_fd = eventfd(0, EFD_CLOEXEC);

	int error = monitor->stop_fd < 0
	                    ? -errno
	                    : thread_start(&monitor->thread, "rdma-events", monitor_main, monitor);

	if (error) {
		if (monitor->stop_fd >= 0)
			close(monitor->stop_fd);
		free(monitor);
		return error;
	}
	list_append(&monitors, &monitor->link);
	*out = monitor;
	return 0;
}

int rdma_monitor_add(struct rdma_link *link)
{
	struct rdma_alarm *alarm = &link->alarm;

	pthread_mutex_lock(&lock);

	int error = find_or_start(link->id->verbs, &alarm->monitor);

	alarm->port = link->id->port_num;
	if (!error)
		list_append(&alarm->monitor->alarms, &alarm->link);
	pthread_mutex_unlock(&lock);
	return error ? fail(&link->failure, error, "cannot watch %s for events: %s",
	                    link->base.device, error_text(error))
	             : 0;
}

void rdma_monitor_remove(struct rdma_link *link)
{
	struct rdma_monitor *monitor = link->alarm.monitor;

	if (!monitor)
		return;
	pthread_mutex_lock(&lock);
	list_remove(&link->alarm.link);

	bool was_last = list_is_empty(&monitor->alarms);

	if (was_last)
		list_remove(&monitor->link);
	pthread_mutex_unlock(&lock);
	if (!was_last)
		return;
	eventfd_write(monitor->stop_fd, 1);
	pthread_join(monitor->thread, NULL);
	close(monitor->stop_fd);
	free(monitor);
}
