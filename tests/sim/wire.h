/* What lies under the in-memory transport. Tests need only sim/fabric.h. */
#pragma once

#include "sim/fabric.h"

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
	uint64_t answers; /* the sequence of a reply */
	uint32_t length;
	uint8_t bytes[];
};

/* A buffer that a request has named, until the reply arrives or the client's link is fenced. */
struct exposure {
	struct list link;
	uint64_t address, sequence;
};

struct listener {
	struct listener **place;
	struct loop *loop;
	void (*on_connect)(void *owner, struct connect_request *connect_request);
	void *owner;
	struct fabric *fabric;
};

/* With no bytes, `length` is only a number. */
struct packet *packet_new(enum packet_kind kind, const void *bytes, uint32_t length);

struct end *end_opposite(struct end *end);
/* An end that has not been accepted yet is served by its listener's loop. */
struct loop *end_loop(const struct end *end);
/* Takes the packet, which arrives after the rail's latency, or never. */
void end_transmit(struct end *from, struct packet *packet);
/* tamper.c. The same for a message or the bytes of a transfer, which may be hit first. */
void end_transmit_data(struct end *from, struct packet *packet);
/* Sets the delivery timer, whose callback is end_deliver(), for the next packet. */
void end_schedule(struct end *end);
void end_deliver(struct timer *timer);
void end_raise_error(struct end *end, int error);
void end_mark_closed(struct end *end);

/* Refuses a wire that has not been accepted. */
void wire_turn_away(struct wire *wire);
/* Those of the request with this sequence, or with 0 all. */
void wire_forget_exposures(struct wire *wire, uint64_t sequence);
bool fabric_is_exposed(const struct fabric *fabric, uint64_t address);
