/* The in-memory transport: wires between virtual loops, over rails that a test can damage.
 *
 * It is stricter than any real one. It fails the run if a message could meet an unposted receive,
 * if a link is used after it failed or was closed, or if a buffer is exposed on two live links.
 * Links that dial SCHEME_RDMA reach memory by address, whatever has become of the request; those
 * that dial SCHEME_TCP ask `locate`. */
#pragma once

#include "net/wire/channel.h"

#define FABRIC_RAILS 4u

/* Ends the run with the reason. Check's assertions cost a system call each, even when they hold. */
#define INSIST(condition, ...) \
	((condition) ? (void)0 : fabric_abort(__FILE__, __LINE__, #condition ": " __VA_ARGS__))
_Noreturn void fabric_abort(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);

enum side {
	SIDE_CLIENT,
	SIDE_SERVER
};

/* Where connecting can go wrong, short of the handshake. */
enum dial_fault {
	DIAL_WORKS,
	DIAL_NO_ADDRESS, /* dial() itself fails */
	DIAL_NO_ROUTE,   /* an error event, at once */
	DIAL_STALE,      /* the same, of a kind that is worth another try */
	DIAL_NO_ANSWER,
	DIAL_REJECTED,
	DIAL_NOT_ACCEPTED, /* accept() fails */
	DIAL_FAULT_COUNT
};

/* What can be done to a message. A transfer is replaced by the one before it, flipped or cut. */
enum tampering {
	TAMPER_FLIP,
	TAMPER_CUT,
	TAMPER_REPEAT,
	TAMPER_DELAY, /* until after the next */
	TAMPER_DROP,
	TAMPER_COUNT
};

/* A machine: the context for fabric_transport_new(). */
struct host {
	struct fabric *fabric;
	unsigned window;
	bool is_product; /* its links belong to a session or a service, so it keeps the rules */
	bool dead;       /* it sends nothing more */
	struct listener *listeners[SCHEME_COUNT];
};

struct rail {
	struct host *server;
	uint64_t latency_ns, jitter_ns; /* each way */
	bool cut;                       /* nothing passes, until fabric_mend() */
	enum dial_fault dial_fault;
	unsigned dials, requests; /* seen so far */
};

struct end {
	struct link link;
	struct wire *wire;
	struct host *host;
	struct transport *transport;
	enum {
		END_UNACCEPTED,
		END_CONNECTING,
		END_OPEN,
		END_FAILED,
		END_CLOSED
	} state;
	struct list inbox, transfers;
	struct timer delivery, room, registration, fencing;
	struct fence *fence;
	bool has_pool;
	struct pool *exposed_pool;
	struct packet *delayed;
	uint64_t held_until_ns;
	unsigned sent;
	/* On their way here: messages, those of them that cost a credit, and credits they return.
	 */
	unsigned messages_coming, paid_coming, credits_coming;
};

struct wire {
	struct fabric *fabric;
	struct list link;
	struct rail *rail;
	enum scheme scheme;
	struct end ends[2];
	struct connect_request connect_request;
	bool connect_pending, unacceptable;
	bool severed; /* nothing passes, ever again */
	bool tampered;
	struct list exposures;
};

struct fabric {
	uint64_t now_ns, random;
	struct rail rails[FABRIC_RAILS];
	struct list wires, retired;
	unsigned full_percent; /* how often reserve() finds no room */
	unsigned slow_percent; /* how often a fence or a registration takes time */
	/* Sees each frame before it leaves, and may damage its wire. */
	void (*tap)(void *context, struct wire *wire, const struct frame *frame);
	void *tap_context;
	/* Unless it is 0, the countdown falls with each message or transfer, and at 0 hits one. */
	unsigned tamper_countdown;
	enum tampering tampering;
	bool hit_ciphertext;
	struct packet *last_transfer;
	struct host nobody; /* a dead one */
	uint8_t outgoing[NET_MESSAGE_MAX];
};

void fabric_init(struct fabric *fabric, uint64_t seed);
void fabric_fini(struct fabric *fabric);
/* From 0 to `bound` - 1. */
uint64_t fabric_random(struct fabric *fabric, uint64_t bound);
/* The server's address on a rail. */
union address fabric_address(unsigned rail);
struct transport *fabric_transport_new(void *host, struct loop *loop, struct pool *pool);

void fabric_mend(struct fabric *fabric, unsigned rail);
/* Resets every wire on the rail. */
void fabric_reset(struct fabric *fabric, unsigned rail);
/* What the host has sent still arrives; then its peers get a reset, or with `silently` nothing. */
void fabric_kill(struct host *host, bool silently);
/* Call before freeing a host whose links are closed. */
void fabric_forget_host(struct host *host);
/* Whether a server could still be given access to this client buffer. */
bool fabric_can_reach(const struct fabric *fabric, const void *buffer);

/* Nothing more passes, and this side gets an error. The other notices nothing. */
void wire_break(struct wire *wire, enum side side);
/* As wire_break(), but what this side has already sent still arrives, after `late_ns`. */
void wire_break_late(struct wire *wire, enum side side, uint64_t late_ns);
/* Nothing more passes, and both sides get an error. */
void wire_reset(struct wire *wire);
/* Of an end that belongs to a session or a service. */
struct channel *end_channel(const struct end *end);
/* Nothing reaches this side for a while. */
void wire_hold(struct wire *wire, enum side side, uint64_t duration_ns);
