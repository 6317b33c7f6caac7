/* Listeners, and a knock's way from one to its lane's thread.
 *
 * Accepting can take a device milliseconds, and a restart brings every client at once. So a thread
 * accepts a few and then pauses, in which handshakes finish and heartbeats are answered. The newest
 * go first, since the diallers of the oldest may have given up. */
#include <stdlib.h>

#include "net/service/internal.h"

#define ACCEPTS_PER_PAUSE 8u
#define PAUSE_NS NS_PER_MS
#define ARRIVALS_MAX 1024u

struct svc_listener {
	struct list link;
	const struct transport_ops *ops;
	struct listener *listener;
};

struct arrival {
	struct post post;
	struct list link;
	struct svc_thread *thread;
	struct knock *knock;
};

static void accept_some(struct svc_thread *thread)
{
	struct service *service = thread->service;
	struct arrival *arrival;

	while (thread->accepted < ACCEPTS_PER_PAUSE &&
	       (arrival = list_pop(&thread->arrivals, struct arrival, link))) {
		if (!thread->accepted++)
			timer_start(thread->loop, &thread->accept_pause, PAUSE_NS);
		if (service->stopping)
			arrival->knock->ops->refuse(arrival->knock);
		else
			svc_conn_accept(thread, arrival->knock);
		free(arrival);
		service->arrivals--;
		service_release(service);
	}
}

static void pause_is_over(struct timer *timer)
{
	struct svc_thread *thread = container_of(timer, struct svc_thread, accept_pause);

	thread->accepted = 0;
	accept_some(thread);
}

static void arrived(struct post *post)
{
	struct arrival *arrival = container_of(post, struct arrival, post);
	struct svc_thread *thread = arrival->thread;

	thread->accept_pause.fire = pause_is_over;
	list_prepend(&thread->arrivals, &arrival->link);
	accept_some(thread);
}

static void knocked(void *owner, struct knock *knock)
{
	struct service *service = owner;
	struct net_id session;
	unsigned lane;

	if (intro_parse(&knock->intro, &session, &lane) || service->arrivals >= ARRIVALS_MAX) {
		knock->ops->refuse(knock);
		return;
	}

	uint64_t place = (service_hash_id(&session) >> 32) + lane;
	struct arrival *arrival = xcalloc(1, sizeof(*arrival));

	arrival->post.run = arrived;
	arrival->thread = &service->threads[place % service->config.thread_count];
	arrival->knock = knock;
	service->arrivals++;
	service->holds++;
	loop_post(arrival->thread->loop, &arrival->post);
}

int service_listen(struct service *service, enum scheme scheme, const union address *address,
                   struct failure *failure)
{
	struct transport *transport = service->listen_transports[scheme];
	struct listener *listener;

	if (!transport)
		return fail(failure, -ENODEV, "%s is not available", scheme_name(scheme));

	int error =
		transport->ops->listen(transport, address, knocked, service, &listener, failure);

	if (error)
		return error;

	struct svc_listener *entry = xcalloc(1, sizeof(*entry));

	entry->ops = transport->ops;
	entry->listener = listener;
	list_append(&service->listeners, &entry->link);
	return 0;
}

void svc_stop_listening(struct service *service)
{
	list_for_each(entry, &service->listeners, struct svc_listener, link) {
		entry->ops->unlisten(entry->listener);
		free(entry);
	}
	list_init(&service->listeners);
}
