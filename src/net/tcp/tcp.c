/* The TCP transport's table, and a link's life: connecting, open, perhaps failed, closed. */
#include "net/tcp/tcp.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "net/tcp/internal.h"

/* What a closed socket may still deliver, and for how long: enough for a refusal. */
#define LINGER_BYTES ((int)TCP_MESSAGE_FRAME_MAX)
#define LINGER_MS 500

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

int tcp_socket(const struct transport *transport, int family)
{
	int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	/* An IPv6 socket takes the first for an IPv4 peer. */
	set_option(fd, IPPROTO_IP, IP_TOS, transport->tos);
	set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, transport->tos);
	return fd;
}

void tcp_link_get(struct tcp_link *link)
{
	link->holds++;
}

void tcp_link_put(struct tcp_link *link)
{
	if (--link->holds)
		return;
	free(link->out.bytes);
	free(link);
}

static void link_silence(struct tcp_link *link, enum tcp_state next)
{
	if (link->state < TCP_LINK_FAILED)
		watch_remove(link->transport->base.loop, &link->watch);
	task_cancel(&link->flush);
	link->state = next;
}

void tcp_link_fail(struct tcp_link *link, int error, const char *reason)
{
	if (link->state >= TCP_LINK_FAILED)
		return;
	link_silence(link, TCP_LINK_FAILED);
	link->base.events->failed(link->base.owner, error, reason);
}

static const char *socket_error_text(int error)
{
	switch (error) {
	case -ECONNREFUSED:
		return "connection refused: nothing listens on that port";
	case -ECONNRESET:
	case -EPIPE:
		return "connection reset by the peer";
	case -ETIMEDOUT:
		return "connection timed out";
	case -EHOSTUNREACH:
		return "no route to the host";
	case -ENETUNREACH:
		return "network is unreachable";
	default:
		return error_text(error);
	}
}

void tcp_link_fail_socket(struct tcp_link *link, int error)
{
	tcp_link_fail(link, error, socket_error_text(error));
}

uint8_t *tcp_link_locate(struct tcp_link *link, const struct tcp_frame *frame)
{
	enum bulk_direction direction =
		frame->kind == TCP_FRAME_PUSH ? BULK_TO_CLIENT : BULK_TO_SERVER;
	uint8_t *memory = link->base.events->locate(link->base.owner, frame->tag, frame->offset,
	                                            frame->length, direction);

	if (!memory)
		tcp_link_fail(link, -EPROTO, "the peer named a buffer that it has no right to");
	return memory;
}

static void link_connected(struct tcp_link *link)
{
	struct link *base = &link->base;
	int error = 0;
	socklen_t size = sizeof(error);

	getsockopt(link->watch.fd, SOL_SOCKET, SO_ERROR, &error, &size);
	size = sizeof(base->local);
	getsockname(link->watch.fd, &base->local.any, &size);
	address_unmap(&base->local);
	/* Dialling a free local port can be given that port, and then connects to itself. */
	if (!error && address_same_host(&base->local, &base->remote) &&
	    address_port(&base->local) == address_port(&base->remote))
		error = ECONNREFUSED;
	if (error) {
		tcp_link_fail_socket(link, -error);
		return;
	}
	link->state = TCP_LINK_OPEN;
	loop_defer(link->transport->base.loop, &link->flush);
	base->events->established(base->owner);
}

static void link_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *link = container_of(watch, struct tcp_link, watch);

	tcp_link_get(link);
	if (link->state == TCP_LINK_CONNECTING)
		link_connected(link);
	else if (events & ~EPOLLOUT)
		tcp_input_ready(link);
	if (link->state == TCP_LINK_OPEN && events & EPOLLOUT)
		tcp_output_ready(link);
	tcp_link_put(link);
}

/* Takes the socket, on an error too. */
static int link_new(struct transport *transport, int fd, const union address *remote,
                    const struct link_intro *intro, const struct link_events *events, void *owner,
                    struct link **out, struct failure *failure)
{
	struct tcp_link *link = xcalloc(1, sizeof(*link));

	link->watch = (struct watch){link_ready, fd};

	int error = watch_add(transport->loop, &link->watch, EPOLLIN | EPOLLOUT);

	if (error) {
		close(fd);
		free(link);
		return fail(failure, error, "cannot watch a socket: %s", error_text(error));
	}
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	link->base = (struct link){
		.ops = &tcp_ops,
		.events = events,
		.owner = owner,
		.window = LINK_WINDOW_MAX,
		.peer_window = LINK_WINDOW_MAX,
		.remote = *remote,
	};
	link->transport = container_of(transport, struct tcp_transport, base);
	link->dialled = intro != NULL;
	link->holds = 1;
	tcp_output_init(link, intro);
	*out = &link->base;
	return 0;
}

static int bind_source(int fd, const union address *from, struct failure *failure)
{
	char text[ADDRESS_TEXT_MAX];

	set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	if (bind(fd, &from->any, address_length(from)) == 0)
		return 0;

	int error = -errno;

	return fail(failure, error, "cannot send from %s: %s", address_format(from, text),
	            error == -EADDRNOTAVAIL ? "it is not an address of this machine"
	                                    : error_text(error));
}

static int tcp_dial(struct transport *transport, const union address *to, const union address *from,
                    const struct link_intro *intro, const struct link_events *events, void *owner,
                    struct link **link, struct failure *failure)
{
	int fd = tcp_socket(transport, to->any.sa_family);

	if (fd < 0)
		return fail(failure, fd, "cannot open a socket: %s", error_text(fd));

	int error = from->any.sa_family ? bind_source(fd, from, failure) : 0;

	if (!error && connect(fd, &to->any, address_length(to)) && errno != EINPROGRESS)
		error = fail(failure, -errno, "%s", socket_error_text(-errno));
	if (error) {
		close(fd);
		return error;
	}
	return link_new(transport, fd, to, intro, events, owner, link, failure);
}

static int tcp_accept(struct transport *transport, struct connect_request *base,
                      const struct link_events *events, void *owner, struct link **link,
                      struct failure *failure)
{
	struct tcp_connect_request *connect_request =
		container_of(base, struct tcp_connect_request, base);
	int error = link_new(transport, connect_request->fd, &base->remote, NULL, events, owner,
	                     link, failure);

	free(connect_request);
	return error;
}

static void tcp_refuse(struct connect_request *base)
{
	struct tcp_connect_request *connect_request =
		container_of(base, struct tcp_connect_request, base);

	close(connect_request->fd);
	free(connect_request);
}

/* The peer reaches only what `locate` gives it. */
static int tcp_expose_pool(struct link *link, struct pool *pool)
{
	return 0;
}

static int tcp_expose(struct link *link, struct region *region, void *data, uint32_t tag,
                      struct remote_buffer *remote, struct failure *failure)
{
	*remote = (struct remote_buffer){.key = tag};
	return 0;
}

/* Left alone, the kernel would go on sending for minutes, and deliver stale requests when a cable
 * is mended. Only a server has a final message. */
static void close_socket(int fd, bool dialled)
{
	struct linger reset = {.l_onoff = 1};
	int unacknowledged = 0;

	ioctl(fd, SIOCOUTQ, &unacknowledged);
	if (unacknowledged > (dialled ? 0 : LINGER_BYTES))
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	else
		set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, LINGER_MS);
	close(fd);
}

static void tcp_close(struct link *base, struct fence *fence)
{
	struct tcp_link *link = tcp_link_of(base);

	if (link->state != TCP_LINK_OPEN)
		link->out.error = -ENOTCONN;
	link_silence(link, TCP_LINK_CLOSED);
	tcp_output_close(link);
	close_socket(link->watch.fd, link->dialled);
	tcp_link_put(link);
	fence->done(fence);
}

static void tcp_free(struct transport *base)
{
	struct tcp_transport *transport = container_of(base, struct tcp_transport, base);

	free(transport->staging);
	free(transport);
}

const struct transport_ops tcp_ops = {
	.free = tcp_free,
	.listen = tcp_listen,
	.unlisten = tcp_unlisten,
	.accept = tcp_accept,
	.refuse = tcp_refuse,
	.dial = tcp_dial,
	.reserve = tcp_reserve,
	.send = tcp_send,
	.expose_pool = tcp_expose_pool,
	.expose = tcp_expose,
	.transfer = tcp_transfer,
	.close = tcp_close,
};

struct transport *transport_tcp_new(void *context, struct loop *loop, struct pool *pool)
{
	struct tcp_transport *transport = xcalloc(1, sizeof(*transport));

	transport->base = (struct transport){.ops = &tcp_ops, .loop = loop, .pool = pool};
	transport->staging = pool ? xmalloc(TCP_STAGING_SIZE) : NULL;
	return &transport->base;
}
