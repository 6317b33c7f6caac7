/* The parts of the client half.
 *
 *	session.c    makes and ends a session, and reports on it
 *	path.c       what the lanes share: the paths, their states, and who the server is
 *	lane.c       a request's life: slot, path, reply, failover
 *	route.c      one lane's connection on one path: dialling, the handshake, frames
 *	bulk.c       the memory that the server reaches for a request's data
 *	heartbeat.c  pings, and when silence costs a connection its requests
 *
 * Commands change the shared paths under the session's lock and wake the lanes, which then bring
 * their routes into line. Requests never touch that lock. */
#pragma once

#include <pthread.h>

#include "net/local_counter.h"
#include "net/session/session.h"
#include "net/wire/channel.h"
#include "net/wire/handshake.h"

#define REASON_MAX sizeof(((struct path_status *)0)->reason)
#define SERVER_IS_TOO_OLD \
	"the server's plaitfs is older than the client's: upgrade the server first"

struct path {
	uint64_t serial;     /* in the order added; 0 if this entry is free */
	uint64_t generation; /* a change makes every lane hang up and, if in use, dial again */
	struct url url;
	enum path_state state;
	uint64_t up_lanes, encrypted_lanes; /* a bit for each */
	bool tentative, was_connected, adopts_depth;
	bool met_server; /* `server` has proved the key here */
	struct net_id server;

	char reason[REASON_MAX];
	int error;
	unsigned failed_attempts;
	bool failure_logged;
	uint64_t refusal_logged; /* a hash of the last one */
	uint64_t reconnects;
	char device[LINK_DEVICE_MAX];
	union address remote;
};

/* A guess that has not answered. */
static inline bool path_is_hidden(const struct path *path)
{
	return path->tentative && path->failed_attempts;
}

enum route_state {
	ROUTE_IDLE,
	ROUTE_BACKOFF, /* until the next attempt */
	ROUTE_DIALING,
	ROUTE_GREETING,    /* HELLO is out */
	ROUTE_SECURING,    /* TLS is running */
	ROUTE_PROVING,     /* PROOF is out */
	ROUTE_REGISTERING, /* the server has proved the key, so it may reach the pool */
	ROUTE_READY,
	ROUTE_STATE_COUNT
};

struct route_counters {
	struct local_counter inflight, requests, read_bytes, written_bytes, failovers, rtt_ns;
	struct local_counter silent, integrity_errors;
};

struct heartbeat {
	enum {
		PING_NONE,
		PING_WANTED, /* for want of a credit */
		PING_SENT
	} ping;
	uint64_t ping_ns;
	bool heard; /* since the last beat */
	/* Beats in a row with a ping out and nothing heard, and those among them in which another
	 * route was heard. */
	unsigned quiet_beats, alive_beats;
	bool silent;
	struct latency latency;
};

struct route {
	struct lane *lane;
	unsigned index; /* of its path */
	enum route_state state;
	struct channel channel;
	struct list requests; /* that were sent here */
	struct heartbeat heartbeat;
	struct route_counters counters;
	bool owes_goodbye;
	bool is_registering; /* a region, for the next request */
	bool is_fencing;     /* its last link, which still holds `requests` */
	struct fence fence;

	/* Copied from the path. The serial changes under the session's lock. */
	uint64_t serial, generation;
	enum scheme scheme;
	union address from, addresses[URL_ADDRESSES_MAX];
	unsigned address_count;
	struct key key;
	bool is_guess; /* as of its last failure */

	struct timer timer;
	uint64_t since_ns; /* when this round of dialling began, or it became ready */
	unsigned address, addresses_tried, failed_attempts, backoff, quick_retries;
	int error; /* the round's most telling failure */
	char reason[REASON_MAX];

	struct handshake handshake;
	struct net_id server;
	struct welcome welcome;
	uint64_t era, incarnation;
};

struct slot {
	struct request *request;
	struct list link; /* in the lane's free slots */
};

struct lane {
	struct session *session;
	unsigned index;
	struct loop *loop;
	struct pool *pool;
	/* All that encrypted routes expose, and private room for one transfer. Made at first use.
	 */
	struct pool *ciphertext_pool;
	void *plaintext;
	struct transport *transports[SCHEME_COUNT];
	struct post wake;

	struct route *routes[NET_PATHS_MAX]; /* by path; made on first use, under the lock */
	struct route *usable[NET_PATHS_MAX];
	unsigned usable_count, turn;
	uint64_t outage_ns; /* when usable_count became 0 */
	uint64_t dials;
	struct timer beat;
	unsigned beat_ms;

	uint64_t incarnation, epoch, sequence;
	unsigned depth;
	struct list free_slots, waiting, ready, failed;
	struct task deferred;
	bool has_canceled;
	struct local_counter credit_waits, slot_waits;

	enum {
		LANE_OPEN,
		LANE_CLOSING,
		LANE_CLOSED
	} state;
	struct slot slots[NET_QUEUE_DEPTH_MAX + 1];
};

struct session {
	struct session_config config;
	struct net_id id;
	struct key token;
	char target[NET_TARGET_MAX], label[NET_LABEL_MAX];
	struct lane *lanes[NET_LANES_MAX];
	_Atomic enum policy policy;
	_Atomic uint32_t transfer_max;
	atomic_uint open_lanes;

	pthread_mutex_t lock; /* for the rest, and config.key */
	struct path paths[NET_PATHS_MAX];
	uint64_t serials, generations;
	char rdma_problem[REASON_MAX];
	struct net_id server;
	uint64_t incarnation; /* 0 until a server has proved the key */
	uint64_t era;         /* counts the incarnations */
	unsigned queue_depth;
	bool closing;
	void (*closed)(void *owner);
};

/* Declares `item` and visits each route that the lane has. */
#define lane_for_each_route(item, lane)                                                            \
	for (struct route *const *at_##item = (lane)->routes, *item;                               \
	     at_##item < (lane)->routes + NET_PATHS_MAX && (item = *at_##item, true); at_##item++) \
		if (item)

/* session.c */
void session_wake_lanes(struct session *session);
void session_lane_closed(struct session *session);

/* path.c. These take the lock. */

/* Brings the lane's routes into line with the paths. Returns false if the session is closing. */
bool paths_apply(struct lane *lane);
/* Whether the route may prove the key to the server that has challenged it. */
int paths_check_server(struct route *route, struct failure *failure);
/* Whether the route may be used; if so it counts as up. With -EAGAIN it should just dial again, and
 * with -ECANCELED wait for the lane to be woken. */
int paths_admit(struct route *route, const struct welcome *welcome, struct failure *failure);
/* The route was lost or, if it has failed_attempts, could not connect. Returns whether to dial. */
bool paths_report_down(struct route *route, int error, const char *reason);

/* lane.c */
int lane_new(struct session *session, unsigned index, struct failure *failure);
void lane_free(struct lane *lane);
/* Sends what can be sent. */
void lane_send_ready(struct lane *lane);
/* After a route became ready, silent, heard again or lost. */
void lane_review_routes(struct lane *lane);
/* Before a welcomed route is used. */
void lane_adopt(struct lane *lane, const struct net_id *server, const struct welcome *welcome);
/* Before a route's link is closed. */
void lane_hold_requests(struct route *route);
/* Takes back the requests of a route that has been fenced. */
void lane_reclaim(struct lane *lane, struct route *route);
/* Ends requests that were canceled, or have waited out outage_timeout. */
void lane_give_up_requests(struct lane *lane);
/* Returns NULL, or what the server did wrong. */
const char *lane_receive_reply(struct route *route, const struct frame *frame);

/* bulk.c */
static inline bool request_has_bulk(const struct request *request)
{
	return request->direction != BULK_NONE && request->bulk_length > 0;
}

/* Returns 0, -EINPROGRESS until the route's link says `registered`, or why there is no pool. */
int bulk_expose_pool(struct route *route);
/* Completes the request's frame, which must then be sent at once. -EAGAIN means that the route is
 * blocked, -EBUSY to wait for another request to leave its route, and -ENOBUFS to fail this one. */
int bulk_expose(struct route *route, struct request *request, struct frame *frame);
/* Puts the reply's bytes in the request's own buffer. Returns false if they are not authentic. */
bool bulk_receive(struct route *route, struct request *request, const struct frame *reply);
/* Once the server can no longer reach it. */
void bulk_release(struct lane *lane, struct request *request);
void *bulk_locate(struct route *route, uint32_t tag, uint64_t offset, uint32_t length,
                  enum bulk_direction direction);

/* route.c */
struct route *route_new(struct lane *lane, unsigned index);
void route_start(struct route *route);
/* Hangs up. The route's requests go back to the lane after the fence. */
void route_stop(struct route *route);
/* Stops the route, tells its path why, and dials again in a while. */
void route_fail(struct route *route, int error, const char *format, ...) PRINTF_LIKE(3, 4);
void route_say_goodbye(struct route *route);

/* heartbeat.c */
/* Beats as configured, or often enough to keep a session with this timeout, unless it is 0. */
void heartbeat_start(struct lane *lane, uint64_t session_timeout_ms);
void heartbeat_route_ready(struct route *route);
void heartbeat_heard(struct route *route);
/* Returns false if no ping was out. */
bool heartbeat_receive_pong(struct route *route);
void heartbeat_send_ping(struct route *route);
uint64_t heartbeat_latency_ns(const struct route *route);
