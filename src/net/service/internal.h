/* The parts of the server half.
 *
 *	service.c    threads, stopping, status
 *	listen.c     listeners, and the pace of accepting
 *	conn.c       a connection: its frames, its queue of replies, its deadlines
 *	admit.c      the handshake, and refusals
 *	log.c        warnings about clients, without flooding the log
 *	peer.c       sessions and their lanes, from begin to end
 *	call.c       a request's life: slot, reply cache, buffer, transfer, reply
 *
 * A lane, its connections and its calls belong to one thread. The lock guards only what comes and
 * goes with connections. A thread that changes it wakes the others to look for themselves. */
#pragma once

#include <pthread.h>

#include "net/local_counter.h"
#include "net/service/reply_cache.h"
#include "net/service/service.h"
#include "net/wire/channel.h"
#include "net/wire/handshake.h"
#include "util/hash.h"

#define REFUSAL_MAX 256u
#define WARNINGS_MAX 32u
#define GROUPS_TOLD_APART 1024u

/* Each has its own share of the pool, so that small calls pass large ones. */
enum size_class {
	SIZE_SMALL,
	SIZE_LARGE,
	SIZE_CLASS_COUNT
};

struct service_thread {
	struct service *service;
	unsigned index;
	struct loop *loop;
	struct pool *pool;
	struct transport *transports[SCHEME_COUNT];
	struct list pending_accepts;
	unsigned accepting; /* connections in CONN_ACCEPTING */
	unsigned accepted;  /* since the pause began */
	struct timer accept_pause;
	struct list conns, lanes;
	struct list spare_calls;
	unsigned spare_count;
	size_t held, held_by_group[GROUPS_TOLD_APART]; /* of the pool */
	struct list throttled;                         /* shares that calls are waiting for */
	struct task unthrottle;
	size_t started_bytes; /* by large calls, in this turn of the loop */
	struct post next_turn;
	uint64_t bulkless_ns; /* when a call without bulk data last came */
	struct post wake, review_encryption;
	/* Deadlines are counted in sweeps, so time that the process spent stopped is not. */
	struct timer sweep;
	struct local_counter repeats, credit_waits, buffer_waits, integrity_errors;
};

enum service_conn_state {
	CONN_ACCEPTING,  /* waiting for the transport */
	CONN_ACCEPTED,   /* waiting for HELLO */
	CONN_SECURING,   /* waiting for TLS */
	CONN_CHALLENGED, /* waiting for PROOF */
	CONN_PROVED,     /* waiting for its session to finish beginning, or ending */
	CONN_READY,
	CONN_REFUSED, /* waiting for the client to read why, and hang up */
	CONN_STATE_COUNT
};

/* What a connection needs until it is welcomed. */
struct service_admission {
	struct handshake handshake;
	struct net_id session;
	unsigned lane;
	struct hello hello;
};

/* A connection's part of the pool, for one size of call. */
struct share {
	size_t held;
	struct list waiting;
	struct list link;
};

struct service_conn {
	struct service_thread *thread;
	struct list link;
	enum service_conn_state state;
	struct channel channel;
	struct fence fence;
	struct peer_path_status address;

	struct key key; /* that it has proved */
	bool insists;   /* on encryption */
	struct service_admission *admission;
	struct list handshake_link; /* under the lock */
	atomic_bool displaced;      /* by newer handshakes */

	struct service_lane *lane;
	unsigned path;
	uint64_t dial;
	struct list calls;
	struct list replies; /* calls waiting for a credit */
	struct share shares[SIZE_CLASS_COUNT];
	unsigned transfers;
	bool owes_pong;
	char *refusal; /* not yet sent */

	unsigned state_ms, silent_ms, transfer_stall_ms, reply_stall_ms;
};

struct service_slot {
	uint64_t sequence;
	uint32_t attempt;
	struct inbound_call *call;    /* for that sequence, until its reply is sent */
	struct inbound_call *running; /* that one, or an older one that the client gave up */
};

struct service_lane {
	struct service_peer *peer;
	struct service_thread *thread;
	unsigned index;
	struct list link;
	struct service_conn *conns[NET_PATHS_MAX]; /* by path; changed under the lock */

	struct reply_cache *reply_cache;
	size_t reply_cache_size;
	struct service_slot *slots;
	unsigned slot_count, running;
	bool closing;
	struct local_counter requests, repeats, silent_ms;
};

enum service_peer_state {
	PEER_BEGINNING,
	PEER_LIVE,
	PEER_ENDING
};

struct service_peer {
	struct peer public;
	char *target, *label;
	struct hash_link by_id;
	struct list link;
	uint64_t incarnation, begun_ns;
	_Atomic enum service_peer_state state; /* changed under the lock */
	/* Set once, under the lock, before it is PEER_ENDING. */
	bool must_end;
	enum peer_end why;
	bool banned;
	char reason[REFUSAL_MAX];
	/* Under the lock. */
	struct service_lane *lanes[NET_LANES_MAX];
	unsigned lane_count, serving_lanes;
};

/* A session that may not come back. */
struct tombstone {
	struct list link;
	struct net_id id;
	char reason[REFUSAL_MAX];
};

struct tombstones {
	struct list list;
	unsigned count;
};

struct logged_warning {
	uint64_t hash, logged_ns;
};

struct service {
	struct service_config config;
	uint32_t transfer_max;
	unsigned sweep_ms;
	struct service_thread *threads;

	struct transport *listen_transports[SCHEME_COUNT];
	struct list listeners;

	atomic_uint pending_accepts; /* connect requests on their way to a thread */
	/* One for each pending accept, connection and session, and one until the listeners have
	 * gone. */
	atomic_uint holds;
	atomic_bool stopping;
	struct post stop;
	void (*stopped)(void *owner);

	pthread_mutex_t lock;
	struct hash peers_by_id;
	struct list peers, handshakes;
	unsigned connection_count, handshake_count;
	uint64_t refusals;
	struct tombstones banned, closed;
	struct logged_warning warnings[WARNINGS_MAX];
};

/* service.c */
void service_wake_threads(struct service *service);
void service_release(struct service *service);
uint64_t service_hash_id(const struct net_id *id);
/* Unpredictable, and not 0. */
uint64_t service_thread_random(struct service_thread *thread);
void service_thread_start_sweeping(struct service_thread *thread);

/* listen.c */
void service_stop_listening(struct service *service);
/* A connection has left CONN_ACCEPTING. */
void service_end_accepting(struct service_thread *thread);

/* conn.c. A connection that one of these closes is gone, though it is freed at its fence. */
void service_conn_accept(struct service_thread *thread, struct connect_request *connect_request);
void service_conn_enter(struct service_conn *conn, enum service_conn_state next);
/* Sends what can be sent. */
void service_conn_flush(struct service_conn *conn);
/* Sends the queued replies and a refusal, and closes when the client does, or in a while. */
void service_conn_refuse(struct service_conn *conn, const char *text);
/* Closes it, with a line in the log. */
void service_conn_drop(struct service_conn *conn, const char *violation);
void service_conn_close(struct service_conn *conn);
void service_conn_sweep(struct service_conn *conn, unsigned elapsed_ms);

/* admit.c */
void service_admit_begin(struct service_conn *conn, const struct link_intro *intro);
void service_admit_receive(struct service_conn *conn, const struct frame *frame);
/* Tries to give a CONN_PROVED connection to its session. */
void service_admit_resume(struct service_conn *conn);
/* Ends a CONN_READY connection if its key has gone, or it is not encrypted as that requires. */
void service_admit_review_encryption(struct service_conn *conn);
/* It no longer counts as a handshake. Harmless if it did not. */
void service_admit_end(struct service_conn *conn);
/* Closes the oldest handshake, if there is one, to free what it holds. */
void service_admit_make_room(struct service *service);

/* log.c. Logs what a client did or was told, with a rate limit. */
void service_log_client(struct service_thread *thread, const union address *from, const char *verb,
                        const char *text);

/* peer.c */

/* Sets conn->lane, beginning the session if need be. -EAGAIN means to wait until woken, and
 * -EALREADY that the client has dialled this path again since. Other errors have a refusal. */
int service_peer_attach(struct service_conn *conn, struct failure *refusal);
void service_peer_detach(struct service_conn *conn);
void service_peer_leave(struct service_lane *lane);
/* Under the lock. */
uint64_t service_peer_silent_ms(const struct service_peer *peer);
void service_peers_shut_down(struct service *service);
void service_peers_fini(struct service *service);
/* Takes the lane of an ending session as far as it can go, which may free it. */
void service_lane_review(struct service_lane *lane);
void service_lane_sweep(struct service_lane *lane, unsigned elapsed_ms);

/* call.c */

/* Returns NULL, or what the client did wrong. */
const char *service_call_receive(struct service_conn *conn, const struct frame *frame);
void service_calls_unthrottle(struct task *task);
void service_calls_begin_turn(struct post *post);
void service_calls_send_replies(struct service_conn *conn);
/* Drops the connection's calls that have not started. */
void service_calls_drop_unstarted(struct service_conn *conn);
/* Before its link is closed, or once it takes no more. Running calls go on, and a repeat may pick
 * them up. */
void service_calls_orphan(struct service_conn *conn);
void service_calls_free_spares(struct service_thread *thread);
