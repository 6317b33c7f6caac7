/* The state that the files of src/client share. Nothing outside src/client includes this. */
#pragma once

#include "client/cache/cache.h"
#include "client/call/call.h"
#include "client/stats.h"
#include "util/hash.h"
#include "util/loop/thread.h"

/* How often a call is sent again after the server had lost its node or file. */
#define RECOVERIES_MAX 8

/* One thread's share. Only that thread touches it, apart from the counters in `ops`. */
struct client_lane {
	struct client *client;
	struct loop *loop;
	struct lane *net;
	struct pool *pool;
	unsigned epoch, boot_epoch; /* of the server that this lane's replies come from */

	struct list running, spare; /* calls */
	size_t spare_count;

	/* Writes that were answered before the server had them, and those waiting to be. */
	size_t behind_bytes, behind_count;
	struct list unanswered;

	/* Calls that nobody waits for, which leave with the next request. */
	struct list deferred;
	struct timer deferred_due;

	struct op_stats ops[OP_COUNT];
	struct caller_stats callers[STATS_CALLERS_MAX];
};

struct client {
	struct session *session;
	struct client_lane *lanes;
	unsigned lane_count;
	enum cache_mode cache_mode;
	uint32_t attach_flags;
	struct node *root;
	const char *no_rdma_path; /* why the mount began with none */
	bool running;             /* every lane has its thread */
	atomic_bool closing;
	_Atomic size_t behind_bytes;

	/* Guards what follows, and every node and file. Never held while calling out. */
	pthread_mutex_t lock;
	pthread_cond_t changed; /* a path changed, or closing made progress */
	uint64_t changes;
	bool closed;
	size_t lost_bytes; /* answered early, and failed by closing */

	struct server_identity server;
	unsigned epoch;      /* counts the server's incarnations */
	unsigned boot_epoch; /* and its machine's boots */

	struct hash nodes_by_ino, nodes_by_name;
	size_t nodes_freed; /* since memory was last given back */
	struct list files, directories;
	uint64_t file_count, last_file_id;
	struct cache cache;

	/* Lane 0's. */
	struct call *notices_call;
	struct timer notices_retry;
};

static inline void client_lock(struct client *client)
{
	pthread_mutex_lock(&client->lock);
}

static inline void client_unlock(struct client *client)
{
	pthread_mutex_unlock(&client->lock);
}

/* Wakes whoever waits on `changed`. Without the lock held. */
void client_announce_change(struct client *client);

/* connect.c: waits for a path, finds the root, and adds the paths that the server names. */
int client_connect(struct client *client, const struct client_config *config,
                   struct failure *failure);

/* exchange.c: client_exchange() that gives up after a time, unless that is 0. */
int client_exchange_within(struct client *client, const struct file_request *request,
                           struct file_reply *reply, void *buffer, uint64_t timeout_ns);

/* notices.c, on lane 0. Starting again makes the request anew, for a server that forgot us. */
void notices_start(struct client *client);
void notices_start_again(struct client *client);

/* recover.c. Each takes the call, and later dispatches or ends it. */
void recover_file(struct call *call, struct file *file);
void recover_nodes(struct call *call);
/* The session's `greeted`. */
void recover_from_greeting(void *client, unsigned lane, const struct server_identity *identity);

/* stats.c */
void stats_count_caller(struct call *call);
