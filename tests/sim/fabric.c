#include "sim/fabric.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/hash.h"

#define RAIL_NETWORK 0xc6120001u /* 198.18.RAIL.1 */

enum packet_kind {
	PACKET_CONNECT,
	PACKET_ACCEPT,
	PACKET_MESSAGE,
	PACKET_WRITE,
	PACKET_READ,
	PACKET_COMPLETE, /* of the oldest transfer, with a read's bytes */
	PACKET_HANG_UP,
	PACKET_ERROR, /* local, so no fault holds it back */
};

struct packet {
	struct list link;
	enum packet_kind kind;
	uint64_t due_ns;
	struct remote_buffer remote;
	int error;
	bool paid;
	unsigned credits;
	uint32_t length;
	uint8_t bytes[];
};

/* A buffer that a request has named, until the reply arrives or the client closes the link. */
struct exposure {
	struct list link;
	uint64_t address, sequence;
};

struct listener {
	struct listener **place;
	struct loop *loop;
	void (*knocked)(void *owner, struct knock *knock);
	void *owner;
	struct fabric *fabric;
};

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

static struct end *other(struct end *end)
{
	return &end->wire->ends[end == &end->wire->ends[SIDE_CLIENT]];
}

static struct end *open_end(struct link *link)
{
	struct end *end = container_of(link, struct end, link);

	INSIST(end->state == END_OPEN, "a link was used in state %d", end->state);
	return end;
}

/* An end that has not been accepted yet is served by its listener's loop. */
static struct loop *loop_of(const struct end *end)
{
	const struct listener *listener = end->host->listeners[end->wire->scheme];

	return end->transport ? end->transport->loop : listener ? listener->loop : NULL;
}

static void schedule(struct end *end)
{
	const struct packet *packet = list_first(&end->inbox, struct packet, link);
	uint64_t now_ns = end->wire->fabric->now_ns;

	if (!packet || end->wire->knocking || end->state >= END_FAILED)
		return;
	if (packet->kind == PACKET_ERROR)
		timer_start(loop_of(end), &end->delivery, 0);
	else if (!end->wire->rail->cut)
		timer_start(loop_of(end), &end->delivery,
		            MAX(MAX(packet->due_ns, end->held_until_ns), now_ns) - now_ns);
}

static struct packet *packet_new(enum packet_kind kind, const void *bytes, uint32_t length)
{
	struct packet *packet = xmalloc(sizeof(*packet) + (bytes ? length : 0));

	*packet = (struct packet){.kind = kind, .length = length};
	if (bytes)
		memcpy(packet->bytes, bytes, length);
	return packet;
}

static void transmit(struct end *from, struct packet *packet)
{
	struct wire *wire = from->wire;
	struct end *to = other(from);

	if (wire->severed || from->host->dead || to->state >= END_FAILED) {
		free(packet);
		return;
	}
	packet->due_ns = wire->fabric->now_ns + wire->rail->latency_ns +
	                 fabric_random(wire->fabric, wire->rail->jitter_ns + 1);
	list_append(&to->inbox, &packet->link);
	schedule(to);
}

static void empty_inbox(struct end *end)
{
	list_for_each(packet, &end->inbox, struct packet, link)
		free(packet);
	list_init(&end->inbox);
	if (timer_is_running(&end->delivery))
		timer_stop(loop_of(end), &end->delivery);
}

static void retire_if_closed(struct wire *wire)
{
	if (wire->ends[0].state != END_CLOSED || wire->ends[1].state != END_CLOSED)
		return;
	/* It is kept to the end, so that a late use is caught and not just undefined. */
	list_remove(&wire->link);
	list_append(&wire->fabric->retired, &wire->link);
}

static void bury(struct end *end)
{
	empty_inbox(end);
	end->state = END_CLOSED;
	retire_if_closed(end->wire);
}

static void raise_error(struct end *end, int error)
{
	struct packet *packet;

	if (end->state >= END_FAILED)
		return;
	if (end->state == END_UNBORN) {
		if (!end->wire->knocking)
			bury(end);
		return;
	}
	empty_inbox(end);
	packet = packet_new(PACKET_ERROR, NULL, 0);
	packet->error = error;
	list_append(&end->inbox, &packet->link);
	timer_start(loop_of(end), &end->delivery, 0);
}

void wire_break_late(struct wire *wire, enum side side, uint64_t late_ns)
{
	wire->severed = true;
	wire_hold(wire, !side, late_ns);
	raise_error(&wire->ends[side], -ECONNRESET);
}

void wire_break(struct wire *wire, enum side side)
{
	wire_break_late(wire, side, UINT64_MAX / 4);
}

void wire_reset(struct wire *wire)
{
	wire->severed = true;
	raise_error(&wire->ends[SIDE_CLIENT], -ECONNRESET);
	raise_error(&wire->ends[SIDE_SERVER], -ECONNRESET);
}

void wire_hold(struct wire *wire, enum side side, uint64_t duration_ns)
{
	struct end *end = &wire->ends[side];

	end->held_until_ns = MAX(end->held_until_ns, wire->fabric->now_ns + duration_ns);
	schedule(end);
}

void fabric_mend(struct fabric *fabric, unsigned rail)
{
	fabric->rails[rail].cut = false;
	list_for_each(wire, &fabric->wires, struct wire, link) {
		schedule(&wire->ends[SIDE_CLIENT]);
		schedule(&wire->ends[SIDE_SERVER]);
	}
}

void fabric_reset(struct fabric *fabric, unsigned rail)
{
	list_for_each(wire, &fabric->wires, struct wire, link)
		if (wire->rail == &fabric->rails[rail])
			wire_reset(wire);
}

static void turn_away(struct wire *wire)
{
	struct packet *packet = packet_new(PACKET_HANG_UP, NULL, 0);

	packet->error = -ECONNREFUSED;
	wire->knocking = false;
	transmit(&wire->ends[SIDE_SERVER], packet);
	bury(&wire->ends[SIDE_SERVER]);
	schedule(&wire->ends[SIDE_CLIENT]);
}

void fabric_kill(struct host *host, bool silently)
{
	list_for_each(wire, &host->fabric->wires, struct wire, link) {
		for (struct end *end = wire->ends; end < wire->ends + 2; end++) {
			if (end->host != host || end->state == END_CLOSED)
				continue;
			if (!silently)
				transmit(end, packet_new(PACKET_HANG_UP, NULL, 0));
			wire->severed = true;
			raise_error(end, -ECONNRESET);
		}
	}
	host->dead = true;
}

void fabric_forget_host(struct host *host)
{
	struct fabric *fabric = host->fabric;

	list_for_each(wire, &fabric->wires, struct wire, link)
		for (struct end *end = wire->ends; end < wire->ends + 2; end++)
			if (end->host == host)
				end->host = &fabric->nobody;
	for (unsigned i = 0; i < FABRIC_RAILS; i++)
		if (fabric->rails[i].server == host)
			fabric->rails[i].server = &fabric->nobody;
}

static bool is_exposed(const struct fabric *fabric, uint64_t address)
{
	list_for_each(wire, &fabric->wires, struct wire, link)
		list_for_each(exposure, &wire->exposures, struct exposure, link)
			if (exposure->address == address)
				return true;
	return false;
}

bool fabric_can_reach(const struct fabric *fabric, const void *buffer)
{
	return is_exposed(fabric, (uintptr_t)buffer);
}

static void forget_exposures(struct wire *wire, const struct frame *reply)
{
	list_for_each(exposure, &wire->exposures, struct exposure, link) {
		if (!reply || exposure->sequence == reply->sequence) {
			list_remove(&exposure->link);
			free(exposure);
		}
	}
}

static void fail_end(struct end *end, int error)
{
	end->state = END_FAILED;
	timer_stop(loop_of(end), &end->room);
	end->link.events->failed(end->link.owner, error, error_text(error));
}

/* The client's memory for a remote access. A mock client has none. */
static void *reach(struct end *end, const struct packet *packet, enum bulk_direction direction)
{
	void *memory = (void *)(uintptr_t)packet->remote.address;

	if (!end->host->is_product)
		return NULL;
	INSIST(is_exposed(end->wire->fabric, packet->remote.address),
	       "an access reached a buffer that no request names");
	if (end->wire->scheme == SCHEME_TCP)
		INSIST(end->link.events->locate(end->link.owner, packet->remote.key, 0,
		                                packet->length, direction) == memory,
		       "a client refused an access that it had asked for");
	return memory;
}

static void serve_access(struct end *end, const struct packet *packet)
{
	bool write = packet->kind == PACKET_WRITE;
	void *memory = reach(end, packet, write ? BULK_TO_CLIENT : BULK_TO_SERVER);

	if (!memory)
		return; /* A mock client lets every transfer stall. */
	if (write)
		memcpy(memory, packet->bytes, packet->length);
	transmit(end, packet_new(PACKET_COMPLETE, write ? NULL : memory, packet->length));
	if (write && end->wire->scheme == SCHEME_TCP)
		end->link.events->progressed(end->link.owner);
}

static void complete_transfer(struct end *end, const struct packet *packet)
{
	struct transfer *transfer = list_pop(&end->transfers, struct transfer, link);

	if (transfer->direction == BULK_TO_SERVER)
		memcpy(transfer->data, packet->bytes, transfer->length);
	transfer->done(transfer, 0);
}

static void receive_message(struct end *end, const struct packet *packet)
{
	struct frame frame;

	end->messages_coming--;
	end->paid_coming -= packet->paid;
	end->credits_coming -= packet->credits;
	if (!frame_read(&frame, packet->bytes, packet->length) && frame.type == FRAME_REPLY)
		forget_exposures(end->wire, &frame);
	end->link.events->received(end->link.owner, packet->bytes, packet->length);
}

static void knock_on_door(struct wire *wire)
{
	struct listener *listener = wire->ends[SIDE_SERVER].host->listeners[wire->scheme];

	wire->knocking = true;
	listener->knocked(listener->owner, &wire->knock);
}

static void deliver(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, delivery);
	struct packet *packet = list_first(&end->inbox, struct packet, link);

	if (end->wire->rail->cut && packet->kind != PACKET_ERROR)
		return;
	list_remove(&packet->link);
	if (packet->kind != PACKET_CONNECT)
		schedule(end);
	switch (packet->kind) {
	case PACKET_CONNECT:
		knock_on_door(end->wire);
		break;
	case PACKET_ACCEPT:
		end->state = END_OPEN;
		end->link.events->established(end->link.owner);
		break;
	case PACKET_MESSAGE:
		receive_message(end, packet);
		break;
	case PACKET_WRITE:
	case PACKET_READ:
		serve_access(end, packet);
		break;
	case PACKET_COMPLETE:
		complete_transfer(end, packet);
		break;
	case PACKET_HANG_UP:
	case PACKET_ERROR:
		empty_inbox(end);
		fail_end(end, packet->error ? packet->error : -ECONNRESET);
		break;
	}
	free(packet);
}

static void room_found(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, room);

	end->link.events->writable(end->link.owner);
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
                         void (*knocked)(void *owner, struct knock *knock), void *owner,
                         struct listener **out, struct failure *failure)
{
	struct host *host = host_of(transport);
	bool rdma = address_port(address) == DEFAULT_RDMA_PORT;
	struct listener **place = &host->listeners[rdma ? SCHEME_RDMA : SCHEME_TCP];

	*out = *place = xmalloc(sizeof(**out));
	**out = (struct listener){place, transport->loop, knocked, owner, host->fabric};
	return 0;
}

static void fabric_unlisten(struct listener *listener)
{
	list_for_each(wire, &listener->fabric->wires, struct wire, link) {
		struct end *end = &wire->ends[SIDE_SERVER];

		if (end->state == END_UNBORN && !wire->knocking &&
		    end->host->listeners[wire->scheme] == listener)
			turn_away(wire);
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
	end->link.peer_window = other(end)->host->window;
}

static void fabric_refuse(struct knock *knock)
{
	turn_away(container_of(knock, struct wire, knock));
}

static int fabric_accept(struct transport *transport, struct knock *knock,
                         const struct link_events *events, void *owner, struct link **link,
                         struct failure *failure)
{
	struct wire *wire = container_of(knock, struct wire, knock);
	struct end *end = &wire->ends[SIDE_SERVER];

	if (wire->unacceptable) {
		turn_away(wire);
		return fail(failure, -ENOMEM, "no memory for a connection");
	}
	wire->knocking = false;
	open_link(end, transport, events, owner);
	list_prepend(&end->inbox, &packet_new(PACKET_ACCEPT, NULL, 0)->link);
	schedule(end);
	schedule(other(end));
	transmit(end, packet_new(PACKET_ACCEPT, NULL, 0));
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
	wire->knock = (struct knock){.ops = &fabric_ops, .scheme = wire->scheme, .remote = *to};
	list_init(&wire->exposures);
	list_append(&fabric->wires, &wire->link);
	for (struct end *end = wire->ends; end < wire->ends + 2; end++) {
		end->wire = wire;
		end->host = end == wire->ends ? client : wire->rail->server;
		end->link.local = end->link.remote = *to;
		end->delivery.fire = deliver;
		end->room.fire = room_found;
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
	struct end *end = &wire->ends[SIDE_CLIENT], *far = other(end);
	enum dial_fault fault = wire->rail->dial_fault;

	wire->rail->dials++;
	wire->knock.intro = *intro;
	wire->unacceptable = fault == DIAL_NOT_ACCEPTED;
	if (fault == DIAL_NO_ADDRESS) {
		bury(end);
		bury(far);
		return fail(failure, -ENODEV, "no device has that address");
	}
	open_link(end, transport, events, owner);
	*link = &end->link;
	if (fault == DIAL_NO_ROUTE)
		raise_error(end, -EHOSTUNREACH);

	/* A request to connect is not repeated, so one that meets a cut is lost for good. */
	if (fault == DIAL_NO_ROUTE || fault == DIAL_NO_ANSWER || wire->rail->cut || far->host->dead)
		bury(far);
	else if (fault == DIAL_REJECTED || !far->host->listeners[wire->scheme])
		turn_away(wire);
	else
		transmit(end, packet_new(PACKET_CONNECT, NULL, 0));
	return 0;
}

static void *fabric_reserve(struct link *link)
{
	struct end *end = open_end(link);
	struct fabric *fabric = end->wire->fabric;

	if (end->sent >= 2 && fabric_random(fabric, 100) < fabric->full_percent)
		timer_start(loop_of(end), &end->room, fabric_random(fabric, 100 * NS_PER_US));
	return timer_is_running(&end->room) ? NULL : fabric->outgoing;
}

static void note_request(struct wire *wire, const struct frame *request)
{
	wire->rail->requests += request->slot != STANDING_SLOT;
	if (request->direction == BULK_NONE)
		return;
	INSIST(!is_exposed(wire->fabric, request->buffer.address),
	       "a request was sent again before it was fenced");

	struct exposure *exposure = xmalloc(sizeof(*exposure));

	exposure->address = request->buffer.address;
	exposure->sequence = request->sequence;
	list_append(&wire->exposures, &exposure->link);
}

static void fabric_send(struct link *link, size_t length)
{
	struct end *end = open_end(link), *to = other(end);
	struct fabric *fabric = end->wire->fabric;
	struct packet *packet = packet_new(PACKET_MESSAGE, fabric->outgoing, (uint32_t)length);
	struct frame frame;

	end->sent++;
	to->messages_coming++;
	if (end->host->is_product) {
		INSIST(!frame_read(&frame, packet->bytes, length), "a malformed frame was sent");
		INSIST(!to->host->is_product || to->messages_coming <= link->peer_window,
		       "a message would meet no posted receive");
		packet->paid = frame.type >= FRAME_REFUSE;
		packet->credits = frame.credits;
		to->paid_coming += packet->paid;
		to->credits_coming += packet->credits;
		if (frame.type == FRAME_REQUEST)
			note_request(end->wire, &frame);
		if (fabric->tap)
			fabric->tap(fabric->tap_context, end->wire, &frame);
	}
	transmit(end, packet);
}

static struct remote_buffer fabric_expose(struct link *link, void *data, uint32_t tag)
{
	open_end(link);
	return (struct remote_buffer){.address = (uintptr_t)data, .key = tag};
}

static void fabric_transfer(struct link *link, struct transfer *transfer)
{
	struct end *end = open_end(link);
	bool write = transfer->direction == BULK_TO_CLIENT;
	struct packet *packet = packet_new(write ? PACKET_WRITE : PACKET_READ,
	                                   write ? transfer->data : NULL, transfer->length);

	packet->remote = transfer->remote;
	list_append(&end->transfers, &transfer->link);
	transmit(end, packet);
}

static void fabric_close(struct link *link)
{
	struct end *end = container_of(link, struct end, link);
	struct wire *wire = end->wire;

	INSIST(end->state != END_CLOSED, "a link was closed twice");
	timer_stop(loop_of(end), &end->room);
	transmit(end, packet_new(PACKET_HANG_UP, NULL, 0));
	if (end == &wire->ends[SIDE_CLIENT])
		forget_exposures(wire, NULL);
	bury(end);
	for (struct transfer *transfer;
	     (transfer = list_pop(&end->transfers, struct transfer, link));)
		transfer->done(transfer, -ECONNABORTED);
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
	.expose = fabric_expose,
	.transfer = fabric_transfer,
	.close = fabric_close,
};

struct transport *fabric_transport_new(void *host, struct loop *loop, struct pool *pool)
{
	struct fabric_transport *transport = xmalloc(sizeof(*transport));

	*transport = (struct fabric_transport){{&fabric_ops, loop, pool}, host};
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
	list_for_each(wire, &fabric->retired, struct wire, link)
		free(wire);
}
