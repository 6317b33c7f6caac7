/* The real client and server halves of src/net, over the in-memory transport, in virtual time.
 *
 * Their owners are stand-ins: the client submits numbered operations, and the server checks each
 * one's bytes and counts how often it takes effect. After every step the simulator checks that
 * credits are conserved and in-flight counters are exact; whenever an operation runs or ends, that
 * no mutation ran twice, no buffer is freed while reachable, and any error had a cause. All that
 * happens follows from the seed. */
#pragma once

#include "net/service/service.h"
#include "net/session/session.h"
#include "sim/fabric.h"

#define SIM_LANES_MAX 4u
#define SIM_THREADS_MAX 3u
#define SIM_TARGET "/data"
#define SIM_OTHER_TARGET "/other"
#define MS(count) ((uint64_t)(count)*NS_PER_MS)
#define FOR_EVER (UINT64_MAX / 4)

/* The keys of the two targets. */
extern const struct key sim_key, sim_other_key;

/* A loop, which can be kept from running as if its process were stopped. */
struct actor {
	struct list link;
	struct loop *loop;
	uint64_t frozen_until_ns;
};

struct sim_op {
	/* What to do. */
	unsigned lane, flags;
	enum bulk_direction direction;
	uint32_t length;
	uint64_t storage_ns; /* before it takes effect, and again before its reply */

	/* What became of it. */
	unsigned starts, effects;
	bool done, canceled;
	int error;
	uint64_t submitted_ns, done_ns;

	struct sim *sim;
	uint32_t id;
	unsigned crashes_before;
	struct pool_wait wait;
	struct request request;
};

/* One run of a server's process. */
struct sim_server {
	struct sim *sim;
	struct list link;
	struct host host;
	struct actor actors[SIM_THREADS_MAX];
	struct loop *loops[SIM_THREADS_MAX];
	unsigned thread_count;
	struct service *service;
	struct list jobs;
	bool crashed, stopping, stopped;
	bool evicts_in_begin;
	unsigned begun, ended;
	enum peer_end last_end;
};

struct sim {
	struct fabric fabric;
	struct list actors, servers, reply_caches;
	uint64_t steps;
	enum frame_type trap_type;
	void (*trap)(struct wire *wire);

	/* Change these before starting the half that they belong to. */
	struct session_config client_config;
	struct service_config server_config;
	unsigned server_window;
	bool requires_encryption; /* the server; call service_review_encryption() after a change */

	struct host client;
	struct actor lanes[SIM_LANES_MAX];
	struct loop *lane_loops[SIM_LANES_MAX];
	struct session *session;
	bool closing, closed;
	struct server_identity identities[SIM_LANES_MAX];
	unsigned crashes_seen[SIM_LANES_MAX]; /* those before the server that each lane last met */
	unsigned greetings;

	struct sim_server *server; /* the latest */
	unsigned crashes;

	struct sim_op **ops;
	unsigned op_count, unfinished;
};

struct sim *sim_new(uint64_t seed);
/* Closes the session and stops the servers. Fails if anything is left behind. */
void sim_free(struct sim *sim);
/* A server, and a client that is connected to it over the first rails. */
void sim_start(struct sim *sim, unsigned rail_count);

static inline uint64_t sim_now_ns(const struct sim *sim)
{
	return sim->fabric.now_ns;
}

/* One turn of one loop. Returns false, with the clock at the deadline, if none is due by then. */
bool sim_step(struct sim *sim, uint64_t deadline_ns);
void sim_run(struct sim *sim, uint64_t duration_ns);
#define SIM_AWAIT(sim, condition, timeout_ns)                                        \
	for (uint64_t deadline_ns = sim_now_ns(sim) + (timeout_ns); !(condition);)   \
	INSIST(sim_step(sim, deadline_ns), "still not %s after %llu ms", #condition, \
	       (unsigned long long)((timeout_ns) / NS_PER_MS))

/* Damages the wire that carries the next frame of this type, just before the frame leaves. */
void sim_trap(struct sim *sim, enum frame_type type, void (*damage)(struct wire *wire));

/* From now on the log is kept, and sim_log_count() counts the lines that hold a phrase. */
void sim_keep_log(void);
unsigned sim_log_count(const char *phrase);

void sim_add_actor(struct sim *sim, struct actor *actor);
void sim_remove_actor(struct actor *actor);
void sim_freeze(struct sim *sim, struct actor *actors, unsigned count, uint64_t duration_ns);

/* client.c. The last rail is TCP, and the others RDMA. */
#define SIM_TCP_RAIL (FABRIC_RAILS - 1)
void sim_start_client(struct sim *sim);
void sim_close_client(struct sim *sim);
struct url sim_url(unsigned rail);
int sim_add_path(struct sim *sim, unsigned rail, unsigned flags);
int sim_command(struct sim *sim, int (*command)(struct session *, const struct url *),
                unsigned rail);
/* Its state is PATH_STATE_COUNT if there is no such path. */
struct path_status sim_path(struct sim *sim, unsigned rail);
bool sim_is_connected(struct sim *sim, unsigned rail);
/* Submits a copy, once it has a buffer. The copy lasts as long as the simulator. */
struct sim_op *sim_submit(struct sim *sim, struct sim_op op);
/* Submits it and waits for its end. */
struct sim_op *sim_call(struct sim *sim, struct sim_op op);
void sim_cancel(struct sim_op *op);
/* The bytes that an operation moves. */
void op_fill(const struct sim_op *op, void *buffer);
bool op_matches(const struct sim_op *op, const void *buffer);

/* server.c. Starting one makes every rail lead to it. */
struct sim_server *sim_start_server(struct sim *sim);
/* As SIGTERM, without waiting. */
void sim_stop_server(struct sim_server *server);
/* As SIGKILL or, with `reboot`, a power cut. */
void sim_crash_server(struct sim_server *server, bool reboot);
void sim_reap_server(struct sim_server *server);
void sim_forget_reply_caches(struct sim *sim);
struct service_status sim_server_status(struct sim *sim);

/* nonces.c, for programs that wrap EVP_CipherInit_ex2. A key and nonce that seal twice end the run.
 * This forgets those seen so far, and tells how many there were, and of how many keys. */
size_t nonces_forget(size_t *key_count);
