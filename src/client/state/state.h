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

#define NODE_SHARDS 64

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
	atomic_uint pin_count;
	atomic_uint epoch;      /* counts the server's incarnations */
	atomic_uint boot_epoch; /* and its machine's boots */
	_Atomic uint64_t last_file_id, notices, notice_overflows;
	struct cache *cache;

	/* Locks are taken in this order: `lock`, `names_lock`, and then one node's. None is held
	 * while writing to the kernel. */
	pthread_mutex_t lock;
	pthread_cond_t changed; /* a path changed, or closing made progress */
	uint64_t changes;
	bool closed;
	size_t lost_bytes; /* answered early, and failed by closing */
	struct server_identity server;
	struct net_id first_server; /* which made our handles */
	struct ids file_ids, directory_ids;
	struct list files, directories;
	uint64_t file_count;
	struct list lock_waits;      /* for finding deadlocks */
	struct list removed, pinned; /* see ops/pins.h */
	struct list idle_batches;    /* directories */
	unsigned idle_batch_count;

	pthread_mutex_t names_lock; /* for these, and for every dentry */
	struct hash dentries;
	struct ids node_ids;
	size_t node_count, nodes_freed; /* the latter since memory was last given back */
	struct forgotten forgotten;
	struct hash offsets;

	/* A node's lock is that of its shard, which goes by its inode number. */
	struct node_shard {
		pthread_mutex_t lock;
		struct hash nodes;
	} shards[NODE_SHARDS];

	/* Lane 0's. */
	struct call *notices_call;
	struct timer notices_timer;
	uint64_t notices_retry_ns; /* after a failure */
	struct post recalls_done;  /* the kernel has dropped more of what was recalled */
	struct post upkeep;        /* a renewal, a pin or a trim of twins is due */
	struct timer upkeep_timer;
	unsigned refreshes;
	atomic_bool pins_have_ended;
};

static inline void client_lock(struct client *client)
{
	pthread_mutex_lock(&client->lock);
}

static inline void client_unlock(struct client *client)
{
	pthread_mutex_unlock(&client->lock);
}

static inline void names_lock(struct client *client)
{
	pthread_mutex_lock(&client->names_lock);
}

static inline void names_unlock(struct client *client)
{
	pthread_mutex_unlock(&client->names_lock);
}

/* Whether the server's grants and notices decide what is cached. */
static inline bool client_takes_grants(const struct client *client)
{
	/* What one user has cached would be open to all. */
	if (client->kernel_skips_checks && !(client->attach_flags & RIGHTS_ALL_SQUASH))
		return false;
	return client->cache_mode == CACHE_AUTO || client->cache_mode == CACHE_LOOSE;
}

static inline bool client_is_loose(const struct client *client)
{
	return client->cache_mode == CACHE_LOOSE && client_takes_grants(client);
}

/* Wakes whoever waits on `changed`. Without the lock held. */
void client_announce_change(struct client *client);

unsigned client_lane_count(const struct client *client);
struct client_lane *client_lane(struct client *client, unsigned index);
struct loop *client_lane_loop(struct client_lane *lane);
struct pool *client_lane_pool(struct client_lane *lane);
