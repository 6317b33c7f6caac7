/* Listeners, and a connect request's way from one to its lane's thread.
 *
 * Accepting can take a device milliseconds, and a restart brings every client at once. So a thread
 * accepts a few at a time and then pauses, in which handshakes finish. The others wait without a
 * deadline. The newest go first, since the diallers of the oldest may have given up. */
#include <stdlib.h>

#include "net/service/internal.h"

#define ACCEPTING_MAX 8u
#define PAUSE_NS NS_PER_MS
#define PENDING_MAX 1024u

struct service_listener {
	struct list link;
	const struct transport_ops *ops;
	struct listener *listener;
};

struct pending_accept {
	struct post post;
	struct list link;
	struct service_thread *thread;
	struct connect_request *connect_request;
};

static void pause_is_over(struct timer *timer);

static void start_pause(struct service_thread *thread)
{
	thread->accept_pause.fire = pause_is_over;
	if (!timer_is_running(&thread->accept_pause))
		timer_start(thread->loop, &thread->accept_pause, PAUSE_NS);
}

static void accept_some(struct service_thread *thread)
{
	struct service *service = thread->service;
	struct pending_accept *pending;

	while (MAX(thread->accepting, thread->accepted) < ACCEPTING_MAX &&
	       (pending = list_pop(&thread->pending_accepts, struct pending_accept, link))) {
		thread->accepted++;
		start_pause(thread);
		if (service->stopping)
			pending->connect_request->ops->refuse(pending->connect_request);
		else
			service_conn_accept(thread, pending->connect_request);
		free(pending);
		service->pending_accepts--;
		service_release(service);
	}
}

static void pause_is_over(struct timer *timer)
{
	struct service_thread *thread = container_of(timer, struct service_thread, accept_pause);

	thread->accepted = 0;
	accept_some(thread);
}

void service_end_accepting(struct service_thread *thread)
{
	thread->accepting--;
	start_pause(thread);
}

static void queue_accept(struct post *post)
{
	struct pending_accept *pending = container_of(post, struct pending_accept, post);
	struct service_thread *thread = pending->thread;

	list_prepend(&thread->pending_accepts, &pending->link);
	accept_some(thread);
}

static void on_connect(void *owner, struct connect_request *connect_request)
{
	struct service *service = owner;
	struct net_id session;
	unsigned lane;

	if (intro_parse(&connect_request->intro, &session, &lane) ||
	    service->pending_accepts >= PENDING_MAX) {
		connect_request->ops->refuse(connect_request);
		return;
	}

	uint64_t place = (hash_bytes_stable(0, session.bytes, NET_ID_SIZE) >> 32) + lane;
	struct pending_accept *pending = xcalloc(1, sizeof(*pending));

	pending->post.run = queue_accept;
	pending->thread = &service->threads[place % service->config.thread_count];
	pending->connect_request = connect_request;
	service->pending_accepts++;
	service->holds++;
	loop_post(pending->thread->loop, &pending->post);
}

int service_listen(struct service *service, enum scheme scheme, const union address *address,
                   struct failure *failure)
{
	struct transport *transport = service->listen_transports[scheme];
	struct listener *listener;

	if (!transport)
		return fail(failure, -ENODEV, "%s is not available", scheme_name(scheme));

	int error =
		transport->ops->listen(transport, address, on_connect, service, &listener, failure);

	if (error)
		return error;

	struct service_listener *entry = xcalloc(1, sizeof(*entry));

	entry->ops = transport->ops;
	entry->listener = listener;
	list_append(&service->listeners, &entry->link);
	return 0;
}

void service_stop_listening(struct service *service)
{
	list_for_each(entry, &service->listeners, struct service_listener, link) {
		entry->ops->unlisten(entry->listener);
		free(entry);
	}
	list_init(&service->listeners);
}
