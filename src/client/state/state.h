/* What a client and each of its lanes hold. The rooms of src/client share it. */
#pragma once

#include "client/config.h"
#include "client/state/callers.h"
#include "client/state/counters.h"
#include "client/state/forgotten.h"
#include "client/state/ids.h"
#include "proto/message.h"
#include "util/hash.h"
#include "util/loop/thread.h"

#define SERVER_WAS_REPLACED                                                                      \
	"the server has lost its state_dir, or is another one, so no file can be used: restore " \
	"that directory and restart the server, or unmount and mount again"

/* One thread's share. Only that thread touches it, apart from the counters in `ops`. */
struct client_lane {
	struct client *client;
	struct loop *loop;
	struct lane *net;
	struct pool *pool;
	unsigned epoch, boot_epoch; /* of the server that this lane's replies come from */
	uint64_t features;          /* that it has */

	struct list running, spare; /* calls */
	size_t spare_count;

	/* Writes that were answered before the server had them, and those waiting to be. */
	size_t behind_bytes, behind_count;
	struct list unanswered;

	/* Calls that nobody waits for, which leave with the next request. */
	struct list deferred;
	unsigned deferred_count;
	struct timer deferred_due;
	struct post deferred_awaited;

	struct op_stats ops[OP_COUNT];
};

struct client {
	struct session *session;
	struct client_config config; /* the numbers alone, to hand on */
	struct client_lane *lanes;
	unsigned lane_count;
	enum cache_mode cache_mode;
	_Atomic uint32_t attach_flags; /* with the latest RIGHTS_* */
	bool kernel_skips_checks; /* of permissions, since the server took everyone for one user */
	struct callers callers;
	struct node *root;
	char no_rdma_path[80]; /* why the mount began with none */
	bool running;          /* every lane has its thread */
	atomic_bool closing;
	atomic_bool is_pausing; /* for an upgrade, so it starts no call of its own accord */
	_Atomic size_t behind_bytes;
	atomic_uint releases; /* that the server has yet to answer */
	atomic_uint hold_count;

	/* Guards what follows, and every node and file.  */
	pthread_mutex_t lock;
	pthread_cond_t changed; /* a path changed, or closing made progress */
	uint64_t changes;
	uint64_t paused_ns;
	bool closed;
	size_t lost_bytes; /* answered early, and failed by closing */

	struct server_identity server;
	struct net_id first_server; /* which made our handles */
	unsigned epoch;             /* counts the server's incarnations */
	unsigned boot_epoch;        /* and its machine's boots */

	struct hash nodes_by_ino, nodes_by_name;
	struct ids node_ids, file_ids, directory_ids;
	size_t nodes_freed;   /* since memory was last given back */
	struct node **unheld; /* while loading: those with no lookups, each with a reference */
	size_t unheld_count;
	struct list files, directories;
	struct forgotten forgotten;
	struct hash offsets;
	struct list lock_waits;    /* calls, from their first refusal to their end */
	struct list removed, held; /* see ops/holds.h */
	bool holds_have_ended;
	struct list idle_batches; /* directories */
	unsigned idle_batch_count;
	uint64_t file_count, last_file_id;
	struct cache *cache;
	size_t node_private_size; /* see node_private() */
	uint64_t notices, notice_overflows;

	/* Lane 0's. */
	struct call *notices_call;
	struct timer notices_retry;
	struct post upkeep; /* see cache_do_what_is_due() */
	struct timer upkeep_timer;
	unsigned refreshes;
};

static inline void client_lock(struct client *client)
{
	pthread_mutex_lock(&client->lock);
}

static inline void client_unlock(struct client *client)
{
	pthread_mutex_unlock(&client->lock);
}

/* Whether the server's grants and notices decide what is cached. */
static inline bool client_takes_grants(const struct client *client)
{
	/* What one user has cached would be open to all. */
	if (client->kernel_skips_checks && !(client->attach_flags & RIGHTS_ALL_SQUASH))
		return false;
	return client->cache_mode == CACHE_AUTO || client->cache_mode == CACHE_LOOSE;
}

static inline bool lane_is_loose(const struct client_lane *lane)
{
	return lane->client->cache_mode == CACHE_LOOSE && client_takes_grants(lane->client) &&
	       (lane->features & FEATURE_LOOSE);
}

/* Wakes whoever waits on `changed`. Without the lock held. */
void client_announce_change(struct client *client);

unsigned client_lane_count(const struct client *client);
struct client_lane *client_lane(struct client *client, unsigned index);
struct loop *client_lane_loop(struct client_lane *lane);
struct pool *client_lane_pool(struct client_lane *lane);
