/* Packets on their way, the faults that hit them, and their delivery. */
#include "sim/wire.h"

#include <stdlib.h>

#include "net/service/internal.h"
#include "net/session/internal.h"

struct end *end_opposite(struct end *end)
{
	return &end->wire->ends[end == &end->wire->ends[SIDE_CLIENT]];
}

struct channel *end_channel(const struct end *end)
{
	return end == &end->wire->ends[SIDE_CLIENT]
	               ? &((struct route *)end->link.owner)->channel
	               : &((struct service_conn *)end->link.owner)->channel;
}

struct loop *end_loop(const struct end *end)
{
	const struct listener *listener = end->host->listeners[end->wire->scheme];

	return end->transport ? end->transport->loop : listener ? listener->loop : NULL;
}

void end_schedule(struct end *end)
{
	const struct packet *packet = list_first(&end->inbox, struct packet, link);
	uint64_t now_ns = end->wire->fabric->now_ns;

	if (!packet || end->wire->connect_pending || end->state >= END_FAILED)
		return;
	if (packet->kind == PACKET_ERROR)
		timer_start(end_loop(end), &end->delivery, 0);
	else if (!end->wire->rail->cut)
		timer_start(end_loop(end), &end->delivery,
		            MAX(MAX(packet->due_ns, end->held_until_ns), now_ns) - now_ns);
}

struct packet *packet_new(enum packet_kind kind, const void *bytes, uint32_t length)
{
	struct packet *packet = xmalloc(sizeof(*packet) + (bytes ? length : 0));

	*packet = (struct packet){.kind = kind, .length = length};
	if (bytes)
		memcpy(packet->bytes, bytes, length);
	return packet;
}

void end_transmit(struct end *from, struct packet *packet)
{
	struct wire *wire = from->wire;
	struct end *to = end_opposite(from);

	if (wire->severed || from->host->dead || to->state >= END_FAILED) {
		free(packet);
		return;
	}
	packet->due_ns = wire->fabric->now_ns + wire->rail->latency_ns +
	                 fabric_random(wire->fabric, wire->rail->jitter_ns + 1);
	list_append(&to->inbox, &packet->link);
	end_schedule(to);
}

static void empty_inbox(struct end *end)
{
	list_for_each(packet, &end->inbox, struct packet, link)
		free(packet);
	list_init(&end->inbox);
	if (timer_is_running(&end->delivery))
		timer_stop(end_loop(end), &end->delivery);
}

static void retire_if_closed(struct wire *wire)
{
	if (wire->ends[0].state != END_CLOSED || wire->ends[1].state != END_CLOSED)
		return;
	/* It is kept to the end, so that a late use is caught and not just undefined. */
	list_remove(&wire->link);
	list_append(&wire->fabric->retired, &wire->link);
}

void end_mark_closed(struct end *end)
{
	empty_inbox(end);
	free(end->delayed);
	end->delayed = NULL;
	end->state = END_CLOSED;
	retire_if_closed(end->wire);
}

void end_raise_error(struct end *end, int error)
{
	struct packet *packet;

	if (end->state >= END_FAILED)
		return;
	if (end->state == END_UNACCEPTED) {
		if (!end->wire->connect_pending)
			end_mark_closed(end);
		return;
	}
	empty_inbox(end);
	packet = packet_new(PACKET_ERROR, NULL, 0);
	packet->error = error;
	list_append(&end->inbox, &packet->link);
	timer_start(end_loop(end), &end->delivery, 0);
}

void wire_break_late(struct wire *wire, enum side side, uint64_t late_ns)
{
	wire->severed = true;
	wire_hold(wire, !side, late_ns);
	end_raise_error(&wire->ends[side], -ECONNRESET);
}

void wire_break(struct wire *wire, enum side side)
{
	wire_break_late(wire, side, UINT64_MAX / 4);
}

void wire_reset(struct wire *wire)
{
	wire->severed = true;
	end_raise_error(&wire->ends[SIDE_CLIENT], -ECONNRESET);
	end_raise_error(&wire->ends[SIDE_SERVER], -ECONNRESET);
}

void wire_hold(struct wire *wire, enum side side, uint64_t duration_ns)
{
	struct end *end = &wire->ends[side];

	end->held_until_ns = MAX(end->held_until_ns, wire->fabric->now_ns + duration_ns);
	end_schedule(end);
}

void fabric_mend(struct fabric *fabric, unsigned rail)
{
	fabric->rails[rail].cut = false;
	list_for_each(wire, &fabric->wires, struct wire, link) {
		end_schedule(&wire->ends[SIDE_CLIENT]);
		end_schedule(&wire->ends[SIDE_SERVER]);
	}
}

void fabric_reset(struct fabric *fabric, unsigned rail)
{
	list_for_each(wire, &fabric->wires, struct wire, link)
		if (wire->rail == &fabric->rails[rail])
			wire_reset(wire);
}

void wire_turn_away(struct wire *wire)
{
	struct packet *packet = packet_new(PACKET_HANG_UP, NULL, 0);

	packet->error = -ECONNREFUSED;
	wire->connect_pending = false;
	end_transmit(&wire->ends[SIDE_SERVER], packet);
	end_mark_closed(&wire->ends[SIDE_SERVER]);
	end_schedule(&wire->ends[SIDE_CLIENT]);
}

void fabric_kill(struct host *host, bool silently)
{
	list_for_each(wire, &host->fabric->wires, struct wire, link) {
		for (struct end *end = wire->ends; end < wire->ends + 2; end++) {
			if (end->host != host || end->state == END_CLOSED)
				continue;
			if (!silently)
				end_transmit(end, packet_new(PACKET_HANG_UP, NULL, 0));
			wire->severed = true;
			end_raise_error(end, -ECONNRESET);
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

bool fabric_is_exposed(const struct fabric *fabric, uint64_t address)
{
	list_for_each(wire, &fabric->wires, struct wire, link)
		list_for_each(exposure, &wire->exposures, struct exposure, link)
			if (exposure->address == address)
				return true;
	return false;
}

bool fabric_can_reach(const struct fabric *fabric, const void *buffer)
{
	return fabric_is_exposed(fabric, (uintptr_t)buffer);
}

void wire_forget_exposures(struct wire *wire, uint64_t sequence)
{
	list_for_each(exposure, &wire->exposures, struct exposure, link) {
		if (!sequence || exposure->sequence == sequence) {
			list_remove(&exposure->link);
			free(exposure);
		}
	}
}

static void fail_end(struct end *end, int error)
{
	end->state = END_FAILED;
	timer_stop(end_loop(end), &end->room);
	end->link.events->failed(end->link.owner, error, error_text(error));
}

/* The client's memory for a remote access. A mock client has none. */
static void *reach(struct end *end, const struct packet *packet, enum bulk_direction direction)
{
	void *memory = (void *)(uintptr_t)packet->remote.address;

	if (!end->host->is_product)
		return NULL;
	INSIST(fabric_is_exposed(end->wire->fabric, packet->remote.address),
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
	if (write)
		end_transmit(end, packet_new(PACKET_COMPLETE, NULL, packet->length));
	else
		end_transmit_data(end, packet_new(PACKET_COMPLETE, memory, packet->length));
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
	end->messages_coming--;
	end->paid_coming -= packet->paid;
	end->credits_coming -= packet->credits;
	if (packet->answers)
		wire_forget_exposures(end->wire, packet->answers);
	end->link.events->received(end->link.owner, packet->bytes, packet->length);
}

static void deliver_connect_request(struct wire *wire)
{
	struct listener *listener = wire->ends[SIDE_SERVER].host->listeners[wire->scheme];

	wire->connect_pending = true;
	listener->on_connect(listener->owner, &wire->connect_request);
}

void end_deliver(struct timer *timer)
{
	struct end *end = container_of(timer, struct end, delivery);
	struct packet *packet = list_first(&end->inbox, struct packet, link);

	if (end->wire->rail->cut && packet->kind != PACKET_ERROR)
		return;
	list_remove(&packet->link);
	if (packet->kind != PACKET_CONNECT)
		end_schedule(end);
	switch (packet->kind) {
	case PACKET_CONNECT:
		deliver_connect_request(end->wire);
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
