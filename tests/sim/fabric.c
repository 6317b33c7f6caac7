/* The transport table, and what it checks of its callers. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/wire.h"
#include "util/hash.h"

#define RAIL_NETWORK 0xc6120001u /* 198.18.RAIL.1 */

struct fabric_transport {
	struct transport base;
	struct host *host;
};

static const struct transport_ops fabric_ops;

void fabric_abort(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	printf("%s:%d: ", file, line);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout);
	abort();
}

uint64_t fabric_random(struct fabric *fabric, uint64_t bound)
{
	return hash_number(++fabric->random) % bound;
}

union address fabric_address(unsigned rail)
{
	return (union address){.v4 = {.sin_family = AF_INET,
	                              .sin_port = htons(DEFAULT_TCP_PORT),
	                              .sin_addr.s_addr = htonl(RAIL_NETWORK | rail << 8)}};
}

static struct end *open_end(struct link *link)
{
	struct end *end = container_of(link, struct end, link);

	INSIST(end->state == END_OPEN, "a link was used in state %d", end->state);
	return end;
}

static void room_found(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, room);

	end->link.events->writable(end->link.owner);
}

static bool device_is_slow(struct end *end, struct timer *timer)
{
	struct fabric *fabric = end->wire->fabric;

	if (!end->host->is_product || !fabric->slow_percent ||
	    fabric_random(fabric, 100) >= fabric->slow_percent)
		return false;
	timer_start(end_loop(end), timer, fabric_random(fabric, 5 * NS_PER_MS));
	return true;
}

static void pool_registered(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, registration);

	end->has_pool = true;
	if (end->state == END_OPEN)
		end->link.events->registered(end->link.owner);
}

/* Until now, a device could have written to whatever the link was reading into. */
static void fence_link(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, fencing);

	if (end == &end->wire->ends[SIDE_CLIENT])
		wire_forget_exposures(end->wire, 0);
	for (struct transfer *transfer;
	     (transfer = list_pop(&end->transfers, struct transfer, link));) {
		if (transfer->direction == BULK_TO_SERVER)
			memset(transfer->data, 0xfe, transfer->length);
		transfer->done(transfer, -ECONNABORTED);
	}
	end_mark_closed(end);
	end->fence->done(end->fence);
}

static void fabric_free(struct transport *transport)
{
	free(container_of(transport, struct fabric_transport, base));
}

static struct host *host_of(struct transport *transport)
{
	return container_of(transport, struct fabric_transport, base)->host;
}

/* The address's port says which scheme to listen for. */
static int fabric_listen(struct transport *transport, const union address *address,
                         void (*on_connect)(void *owner, struct connect_request *connect_request),
                         void *owner, struct listener **out, struct failure *failure)
{
	struct host *host = host_of(transport);
	bool rdma = address_port(address) == DEFAULT_RDMA_PORT;
	struct listener **place = &host->listeners[rdma ? SCHEME_RDMA : SCHEME_TCP];

	*out = *place = xmalloc(sizeof(**out));
	**out = (struct listener){place, transport->loop, on_connect, owner, host->fabric};
	return 0;
}

static void fabric_unlisten(struct listener *listener)
{
	list_for_each(wire, &listener->fabric->wires, struct wire, link) {
		struct end *end = &wire->ends[SIDE_SERVER];

		if (end->state == END_UNACCEPTED && !wire->connect_pending &&
		    end->host->listeners[wire->scheme] == listener)
			wire_turn_away(wire);
	}
	*listener->place = NULL;
	free(listener);
}

static void open_link(struct end *end, struct transport *transport,
                      const struct link_events *events, void *owner)
{
	end->transport = transport;
	end->state = END_CONNECTING;
	end->link.ops = &fabric_ops;
	end->link.events = events;
	end->link.owner = owner;
	end->link.window = end->host->window;
	end->link.peer_window = end_opposite(end)->host->window;
}

static void fabric_refuse(struct connect_request *connect_request)
{
	wire_turn_away(container_of(connect_request, struct wire, connect_request));
}

static int fabric_accept(struct transport *transport, struct connect_request *connect_request,
                         const struct link_events *events, void *owner, struct link **link,
                         struct failure *failure)
{
	struct wire *wire = container_of(connect_request, struct wire, connect_request);
	struct end *end = &wire->ends[SIDE_SERVER];

	if (wire->unacceptable) {
		wire_turn_away(wire);
		return fail(failure, -ENOMEM, "no memory for a connection");
	}
	wire->connect_pending = false;
	open_link(end, transport, events, owner);
	list_prepend(&end->inbox, &packet_new(PACKET_ACCEPT, NULL, 0)->link);
	end_schedule(end);
	end_schedule(end_opposite(end));
	end_transmit(end, packet_new(PACKET_ACCEPT, NULL, 0));
	*link = &end->link;
	return 0;
}

static struct wire *wire_new(struct host *client, const union address *to)
{
	struct fabric *fabric = client->fabric;
	struct wire *wire = xcalloc(1, sizeof(*wire));

	wire->fabric = fabric;
	wire->rail = &fabric->rails[(ntohl(to->v4.sin_addr.s_addr) >> 8) % FABRIC_RAILS];
	wire->scheme = address_port(to) == DEFAULT_RDMA_PORT ? SCHEME_RDMA : SCHEME_TCP;
	wire->connect_request =
		(struct connect_request){.ops = &fabric_ops, .scheme = wire->scheme, .remote = *to};
	list_init(&wire->exposures);
	list_append(&fabric->wires, &wire->link);
	for (struct end *end = wire->ends; end < wire->ends + 2; end++) {
		end->wire = wire;
		end->host = end == wire->ends ? client : wire->rail->server;
		end->link.local = end->link.remote = *to;
		end->delivery.fire = end_deliver;
		end->room.fire = room_found;
		end->registration.fire = pool_registered;
		end->fencing.fire = fence_link;
		list_init(&end->inbox);
		list_init(&end->transfers);
	}
	return wire;
}

static int fabric_dial(struct transport *transport, const union address *to,
                       const union address *from, const struct link_intro *intro,
                       const struct link_events *events, void *owner, struct link **link,
                       struct failure *failure)
{
	struct wire *wire = wire_new(host_of(transport), to);
	struct end *end = &wire->ends[SIDE_CLIENT], *far = end_opposite(end);
	enum dial_fault fault = wire->rail->dial_fault;

	wire->rail->dials++;
	wire->connect_request.intro = *intro;
	wire->unacceptable = fault == DIAL_NOT_ACCEPTED;
	if (fault == DIAL_NO_ADDRESS) {
		end_mark_closed(end);
		end_mark_closed(far);
		return fail(failure, -ENODEV, "no device has that address");
	}
	open_link(end, transport, events, owner);
	*link = &end->link;
	if (fault == DIAL_NO_ROUTE || fault == DIAL_STALE)
		end_raise_error(end, fault == DIAL_STALE ? -EAGAIN : -EHOSTUNREACH);

	/* A request to connect is not repeated, so one that meets a cut is lost for good. */
	if (fault == DIAL_NO_ROUTE || fault == DIAL_STALE || fault == DIAL_NO_ANSWER ||
	    wire->rail->cut || far->host->dead)
		end_mark_closed(far);
	else if (fault == DIAL_REJECTED || !far->host->listeners[wire->scheme])
		wire_turn_away(wire);
	else
		end_transmit(end, packet_new(PACKET_CONNECT, NULL, 0));
	return 0;
}

static void *fabric_reserve(struct link *link)
{
	struct end *end = open_end(link);
	struct fabric *fabric = end->wire->fabric;

	if (end->sent >= (end->host->is_product && end_channel(end)->open ? 0 : 4) &&
	    fabric_random(fabric, 100) < fabric->full_percent)
		timer_start(end_loop(end), &end->room, fabric_random(fabric, 100 * NS_PER_US));
	return timer_is_running(&end->room) ? NULL : fabric->outgoing;
}

static void note_request(struct wire *wire, const struct frame *request)
{
	wire->rail->requests += request->slot != STANDING_SLOT;
	if (request->direction == BULK_NONE)
		return;
	INSIST(!fabric_is_exposed(wire->fabric, request->buffer.address),
	       "a request was sent again before it was fenced");

	struct exposure *exposure = xmalloc(sizeof(*exposure));

	exposure->address = request->buffer.address;
	exposure->sequence = request->sequence;
	list_append(&wire->exposures, &exposure->link);
}

/* Reads the message that is being sent, with the sender's own key if it has one. */
static bool read_outgoing(struct end *end, size_t length, struct frame *frame)
{
	struct cipher *cipher = end->host->is_product ? end_channel(end)->cipher : NULL;
	uint8_t *bytes = end->wire->fabric->outgoing;

	if (cipher) {
		length -= CIPHER_TAG_SIZE;
		INSIST(cipher_open(&cipher->out.messages, cipher->out.message_count - 1, bytes,
		                   bytes, length, bytes + length),
		       "a message left unsealed");
	}
	return !frame_read(frame, bytes, length);
}

static void fabric_send(struct link *link, size_t length)
{
	struct end *end = open_end(link), *to = end_opposite(end);
	struct fabric *fabric = end->wire->fabric;
	struct packet *packet = packet_new(PACKET_MESSAGE, fabric->outgoing, (uint32_t)length);
	struct frame frame;
	bool is_frame = read_outgoing(end, length, &frame);

	packet->answers = is_frame && frame.type == FRAME_REPLY ? frame.sequence : 0;
	end->sent++;
	to->messages_coming++;
	if (end->host->is_product) {
		INSIST(is_frame, "a malformed frame was sent");
		INSIST(!to->host->is_product || end->wire->tampered ||
		               to->messages_coming <= link->peer_window,
		       "a message would meet no posted receive");
		packet->paid = frame.type >= FRAME_REFUSE && frame.type != FRAME_TLS;
		packet->credits = frame.credits;
		to->paid_coming += packet->paid;
		to->credits_coming += packet->credits;
		if (frame.type == FRAME_REQUEST)
			note_request(end->wire, &frame);
		if (fabric->tap)
			fabric->tap(fabric->tap_context, end->wire, &frame);
	}
	end_transmit_data(end, packet);
}

static int fabric_expose_pool(struct link *link, struct pool *pool)
{
	struct end *end = open_end(link);

	INSIST((pool == end->transport->pool) == !end_channel(end)->cipher,
	       "an encrypted link exposed plain text, or the other way round");
	end->exposed_pool = pool;
	if (!end->has_pool && device_is_slow(end, &end->registration))
		return -EINPROGRESS;
	end->has_pool = true;
	return 0;
}

static int fabric_expose(struct link *link, struct region *region, void *data, uint32_t tag,
                         struct remote_buffer *remote, struct failure *failure)
{
	struct end *end = open_end(link);

	INSIST(end->has_pool, "a buffer was named before the pool was exposed");
	INSIST(region ? !end_channel(end)->cipher
	              : (uintptr_t)data - (uintptr_t)pool_base(end->exposed_pool) <
	                        pool_size(end->exposed_pool),
	       "a buffer was named that the peer must not reach");
	*remote = (struct remote_buffer){.address = (uintptr_t)data, .key = tag};
	return 0;
}

static void fabric_transfer(struct link *link, struct transfer *transfer)
{
	struct end *end = open_end(link);
	bool write = transfer->direction == BULK_TO_CLIENT;
	struct packet *packet = packet_new(write ? PACKET_WRITE : PACKET_READ,
	                                   write ? transfer->data : NULL, transfer->length);

	packet->remote = transfer->remote;
	list_append(&end->transfers, &transfer->link);
	(write ? end_transmit_data : end_transmit)(end, packet);
}

static void fabric_close(struct link *link, struct fence *fence)
{
	struct end *end = container_of(link, struct end, link);

	INSIST(!end->fence, "a link was closed twice");
	timer_stop(end_loop(end), &end->room);
	timer_stop(end_loop(end), &end->registration);
	timer_stop(end_loop(end), &end->delivery);
	end_transmit(end, packet_new(PACKET_HANG_UP, NULL, 0));
	end->state = END_FAILED;
	end->fence = fence;
	if (!device_is_slow(end, &end->fencing))
		fence_link(&end->fencing);
}

static const struct transport_ops fabric_ops = {
	.free = fabric_free,
	.listen = fabric_listen,
	.unlisten = fabric_unlisten,
	.accept = fabric_accept,
	.refuse = fabric_refuse,
	.dial = fabric_dial,
	.reserve = fabric_reserve,
	.send = fabric_send,
	.expose_pool = fabric_expose_pool,
	.expose = fabric_expose,
	.transfer = fabric_transfer,
	.close = fabric_close,
};

struct transport *fabric_transport_new(void *host, struct loop *loop, struct pool *pool)
{
	struct fabric_transport *transport = xmalloc(sizeof(*transport));

	*transport =
		(struct fabric_transport){{.ops = &fabric_ops, .loop = loop, .pool = pool}, host};
	return &transport->base;
}

void fabric_init(struct fabric *fabric, uint64_t seed)
{
	*fabric = (struct fabric){.now_ns = NS_PER_S, .random = hash_number(seed)};
	list_init(&fabric->wires);
	list_init(&fabric->retired);
	fabric->nobody = (struct host){.fabric = fabric, .dead = true};
	for (unsigned i = 0; i < FABRIC_RAILS; i++)
		fabric->rails[i] = (struct rail){&fabric->nobody, .latency_ns = 20 * NS_PER_US};
}

void fabric_fini(struct fabric *fabric)
{
	INSIST(list_is_empty(&fabric->wires), "a link was left open");
	free(fabric->last_transfer);
	list_for_each(wire, &fabric->retired, struct wire, link)
		free(wire);
}
