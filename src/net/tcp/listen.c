/* Accepts TCP connections and reads their preambles. A socket that is slow about it, or sends
 * anything else, is closed without a word. So is the oldest one, when too many wait or descriptors
 * run out: a real client's preamble is a moment behind its connection, so a flood cannot block it.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/tcp/internal.h"
#include "util/log.h"

#define CALLERS_MAX 128u
#define CALLER_TIMEOUT_NS (5 * NS_PER_S)
#define ACCEPTS_PER_TURN 16
#define PAUSE_NS (100 * NS_PER_MS)

struct tcp_listener {
	struct loop *loop;
	void (*on_connect)(void *owner, struct connect_request *connect_request);
	void *owner;
	struct watch watch;
	struct timer resume;
	bool exhausted;
	struct list callers; /* oldest first */
	unsigned caller_count;
};

/* A socket whose preamble has not all come. */
struct caller {
	struct tcp_listener *listener;
	struct list link;
	struct watch watch;
	struct timer deadline;
	union address remote;
	size_t length;
	uint8_t preamble[TCP_PREAMBLE_SIZE];
};

/* Returns its socket. */
static int caller_free(struct caller *caller)
{
	struct tcp_listener *listener = caller->listener;
	int fd = caller->watch.fd;

	watch_remove(listener->loop, &caller->watch);
	timer_stop(listener->loop, &caller->deadline);
	list_remove(&caller->link);
	listener->caller_count--;
	free(caller);
	return fd;
}

static void drop_oldest(struct tcp_listener *listener)
{
	close(caller_free(list_first(&listener->callers, struct caller, link)));
}

static void caller_expired(struct timer *timer)
{
	close(caller_free(container_of(timer, struct caller, deadline)));
}

static void caller_connect_request(struct caller *caller)
{
	struct tcp_listener *listener = caller->listener;
	struct tcp_connect_request *connect_request = xcalloc(1, sizeof(*connect_request));

	connect_request->base = (struct connect_request){
		.ops = &tcp_ops, .scheme = SCHEME_TCP, .remote = caller->remote};
	memcpy(connect_request->base.intro.bytes, caller->preamble + TCP_MAGIC_SIZE,
	       LINK_INTRO_SIZE);
	connect_request->fd = caller_free(caller);
	listener->on_connect(listener->owner, &connect_request->base);
}

static void caller_ready(struct watch *watch, uint32_t events)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	ssize_t length = recv(watch->fd, caller->preamble + caller->length,
	                      TCP_PREAMBLE_SIZE - caller->length, 0);

	if (length < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	caller->length += (size_t)MAX(length, 0);
	if (length <= 0 || memcmp(caller->preamble, TCP_MAGIC, MIN(caller->length, TCP_MAGIC_SIZE)))
		close(caller_free(caller));
	else if (caller->length == TCP_PREAMBLE_SIZE)
		caller_connect_request(caller);
}

static void caller_add(struct tcp_listener *listener, int fd, const union address *remote)
{
	struct caller *caller = xcalloc(1, sizeof(*caller));

	caller->listener = listener;
	caller->watch = (struct watch){caller_ready, fd};
	caller->deadline.fire = caller_expired;
	caller->remote = *remote;
	address_unmap(&caller->remote);
	list_append(&listener->callers, &caller->link);
	timer_start(listener->loop, &caller->deadline, CALLER_TIMEOUT_NS);
	if (++listener->caller_count > CALLERS_MAX)
		drop_oldest(listener);
	if (watch_add(listener->loop, &caller->watch, EPOLLIN))
		close(caller_free(caller));
}

static void listener_resume(struct timer *timer)
{
	struct tcp_listener *listener = container_of(timer, struct tcp_listener, resume);

	watch_change(listener->loop, &listener->watch, EPOLLIN);
}

/* The connection stays in the backlog, where it would wake the loop without end. */
static void listener_pause(struct tcp_listener *listener, int error)
{
	if (!listener->exhausted)
		log_warning("cannot accept TCP connections for now: %s", error_text(error));
	listener->exhausted = true;
	watch_change(listener->loop, &listener->watch, 0);
	timer_start(listener->loop, &listener->resume, PAUSE_NS);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct tcp_listener *listener = container_of(watch, struct tcp_listener, watch);

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		union address remote = {0};
		socklen_t size = sizeof(remote);
		int fd = accept4(watch->fd, &remote.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			listener->exhausted = false;
			caller_add(listener, fd, &remote);
			continue;
		}
		/* Descriptors run out before the backlog is looked at, so only the first failure
		 * means that someone waits. */
		if (i ||
		    (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM))
			return;
		if (listener->caller_count)
			drop_oldest(listener);
		else
			listener_pause(listener, errno);
		return;
	}
}

/* Returns the socket, or -errno. */
static int open_socket(const struct transport *transport, const union address *address)
{
	int family = address->any.sa_family, on = 1, off = 0;
	int fd = tcp_socket(transport, family);

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (bind(fd, &address->any, address_length(address)) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;

	int error = -errno;

	close(fd);
	return error;
}

static int open_wildcard(const struct transport *transport, uint16_t port)
{
	union address both = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
	union address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
	int fd = open_socket(transport, &both);

	return fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL ? open_socket(transport, &v4) : fd;
}

int tcp_listen(struct transport *transport, const union address *address,
               void (*on_connect)(void *owner, struct connect_request *connect_request),
               void *owner, struct listener **out, struct failure *failure)
{
	int fd = address_is_wildcard(address) ? open_wildcard(transport, address_port(address))
	                                      : open_socket(transport, address);
	struct tcp_listener *listener = xcalloc(1, sizeof(*listener));

	*listener = (struct tcp_listener){
		.loop = transport->loop,
		.on_connect = on_connect,
		.owner = owner,
		.watch = {listener_ready, fd},
		.resume.fire = listener_resume,
	};
	list_init(&listener->callers);

	int error = fd < 0 ? fd : watch_add(listener->loop, &listener->watch, EPOLLIN);
	struct url url;

	if (!error) {
		*out = (struct listener *)listener;
		return 0;
	}
	if (fd >= 0)
		close(fd);
	free(listener);
	url_from_address(&url, SCHEME_TCP, address);
	return fail(failure, error, "cannot listen on %s: %s", url.text,
	            error == -EADDRNOTAVAIL ? "it is not an address of this machine"
	                                    : error_text(error));
}

void tcp_unlisten(struct listener *base)
{
	struct tcp_listener *listener = (struct tcp_listener *)base;

	while (listener->caller_count)
		drop_oldest(listener);
	timer_stop(listener->loop, &listener->resume);
	watch_remove(listener->loop, &listener->watch);
	close(listener->watch.fd);
	free(listener);
}
