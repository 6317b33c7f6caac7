/* The parts of the server half.
 *
 *	service.c    threads, stopping, status
 *	svc_listen.c listeners, and the pace of accepting
 *	svc_conn.c   a connection: its frames, its queue of replies, its deadlines
 *	svc_admit.c  the handshake, and refusals
 *	svc_log.c    complaints about clients, without flooding the log
 *	svc_peer.c   sessions and their lanes, from begin to end
 *	svc_call.c   a request's life: slot, ledger, buffer, transfer, reply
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
#define COMPLAINTS_MAX 32u

struct svc_thread {
	struct service *service;
	unsigned index;
	struct loop *loop;
	struct pool *pool;
	struct transport *transports[SCHEME_COUNT];
	struct list arrivals;
	unsigned accepted; /* since the pause began */
	struct timer accept_pause;
	struct list conns, lanes;
	struct list spare_calls;
	unsigned spare_count;
	struct post wake;
	/* Deadlines are counted in sweeps, so time that the process spent stopped is not. */
	struct timer sweep;
	struct tally repeats, credit_waits, buffer_waits;
};

enum svc_conn_state {
	CONN_ACCEPTED,   /* waiting for HELLO */
	CONN_CHALLENGED, /* waiting for PROOF */
	CONN_PROVED,     /* waiting for its session to finish beginning, or ending */
	CONN_READY,
	CONN_REFUSED, /* waiting for the client to read why, and hang up */
	CONN_STATE_COUNT
};

/* What a connection needs until it is welcomed. */
struct svc_admission {
	struct handshake handshake;
	struct net_id session;
	unsigned lane;
	struct key key;
	struct hello hello;
};

struct svc_conn {
	struct svc_thread *thread;
	struct list link;
	enum svc_conn_state state;
	struct channel channel;
	struct peer_path_status address;

	struct svc_admission *admission;
	struct list handshake_link; /* under the lock */
	atomic_bool displaced;      /* by newer handshakes */

	struct svc_lane *lane;
	unsigned path;
	uint64_t dial;
	struct list calls;
	struct list starved; /* calls waiting for its share of the pool */
	struct list replies; /* calls waiting for a credit */
	struct task feed;
	size_t held;
	unsigned transfers;
	bool owes_pong;
	char *last_words; /* a refusal that is not yet sent */

	unsigned state_ms, silent_ms, transfer_stall_ms, reply_stall_ms;
};

struct svc_slot {
	uint64_t sequence;
	uint32_t attempt;
	struct svc_call *call;    /* for that sequence, until its reply is sent */
	struct svc_call *running; /* that one, or an older one that the client gave up */
};

struct svc_lane {
	struct svc_peer *peer;
	struct svc_thread *thread;
	unsigned index;
	struct list link;
	struct svc_conn *conns[NET_PATHS_MAX]; /* by path; changed under the lock */

	struct ledger *ledger;
	size_t ledger_size;
	struct svc_slot *slots;
	unsigned slot_count, running;
	bool closing;
	struct tally requests, repeats, silent_ms;
};

enum svc_peer_state {
	PEER_BEGINNING,
	PEER_LIVE,
	PEER_ENDING
};

struct svc_peer {
	struct peer public;
	char *target, *label;
	struct hash_link by_id;
	struct list link;
	uint64_t incarnation, begun_ns;
	_Atomic enum svc_peer_state state; /* changed under the lock */
	/* Set once, under the lock, before it is PEER_ENDING. */
	bool doomed;
	enum peer_end why;
	bool banned;
	char reason[REFUSAL_MAX];
	/* Under the lock. */
	struct svc_lane *lanes[NET_LANES_MAX];
	unsigned lane_count, serving_lanes;
};

/* A session that may not come back. */
struct svc_grave {
	struct list link;
	struct net_id id;
	char reason[REFUSAL_MAX];
};

struct svc_graveyard {
	struct list graves;
	unsigned count;
};

struct svc_complaint {
	uint64_t hash, logged_ns;
};

struct service {
	struct service_config config;
	uint32_t transfer_max;
	unsigned sweep_ms;
	struct svc_thread *threads;

	struct transport *listen_transports[SCHEME_COUNT];
	struct list listeners;

	atomic_uint arrivals; /* knocks on their way to a thread */
	/* One for each arrival, connection and session, and one until the listeners have gone. */
	atomic_uint holds;
	atomic_bool stopping;
	struct post stop;
	void (*stopped)(void *owner);

	pthread_mutex_t lock;
	struct hash peers_by_id;
	struct list peers, handshakes;
	unsigned connection_count, handshake_count;
	uint64_t refusals;
	struct svc_graveyard banned, departed;
	struct svc_complaint complaints[COMPLAINTS_MAX];
};

/* service.c */
void service_wake_threads(struct service *service);
void service_release(struct service *service);
uint64_t service_hash_id(const struct net_id *id);
/* Unpredictable, and not 0. */
uint64_t svc_thread_random(struct svc_thread *thread);
void svc_thread_start_sweeping(struct svc_thread *thread);

/* svc_listen.c */
void svc_stop_listening(struct service *service);

/* svc_conn.c. Those that close a connection also free it. */
void svc_conn_accept(struct svc_thread *thread, struct knock *knock);
void svc_conn_enter(struct svc_conn *conn, enum svc_conn_state next);
/* Sends what can be sent. */
void svc_conn_flush(struct svc_conn *conn);
/* Sends the queued replies and then these words, and closes when the client does, or in a while. */
void svc_conn_dismiss(struct svc_conn *conn, const char *words);
/* Closes it, with a line in the log. */
void svc_conn_drop(struct svc_conn *conn, const char *offence);
void svc_conn_close(struct svc_conn *conn);
void svc_conn_sweep(struct svc_conn *conn, unsigned elapsed_ms);

/* svc_admit.c */
void svc_admit_begin(struct svc_conn *conn, const struct link_intro *intro);
void svc_admit_receive(struct svc_conn *conn, const struct frame *frame);
/* Tries to give a CONN_PROVED connection to its session. */
void svc_admit_resume(struct svc_conn *conn);
/* It no longer counts as a handshake. Harmless if it did not. */
void svc_admit_end(struct svc_conn *conn);
/* Closes the oldest handshake, if there is one, to free what it holds. */
void svc_admit_make_room(struct service *service);

/* svc_log.c. Logs what a client did or was told, unless the log has had enough of it. */
void svc_complain(struct svc_thread *thread, const union address *from, const char *verb,
                  const char *words);

/* svc_peer.c */

/* Sets conn->lane, beginning the session if need be. -EAGAIN means to wait until woken, and
 * -EALREADY that the client has dialled this path again since. Other errors have a refusal. */
int svc_peer_attach(struct svc_conn *conn, struct failure *refusal);
void svc_peer_detach(struct svc_conn *conn);
void svc_peer_leave(struct svc_lane *lane);
/* Under the lock. */
uint64_t svc_peer_silent_ms(const struct svc_peer *peer);
void svc_peers_shut_down(struct service *service);
void svc_peers_fini(struct service *service);
/* Takes the lane of an ending session as far as it can go, which may free it. */
void svc_lane_review(struct svc_lane *lane);
void svc_lane_sweep(struct svc_lane *lane, unsigned elapsed_ms);

/* svc_call.c */

/* Returns NULL, or what the client did wrong. */
const char *svc_call_receive(struct svc_conn *conn, const struct frame *frame);
void svc_calls_feed(struct task *task);
void svc_calls_send_replies(struct svc_conn *conn);
/* Drops the connection's calls that have not started. */
void svc_calls_drop_unstarted(struct svc_conn *conn);
/* Once its link is closed. Running calls go on, and a repeat may pick them up. */
void svc_calls_orphan(struct svc_conn *conn);
void svc_calls_free_spares(struct svc_thread *thread);
