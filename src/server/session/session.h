/* A client's session, as the file server sees it. */
#pragma once

#include "server/fs/credentials.h"
#include "server/notify/queue.h"
#include "server/session/locks.h"

enum tenant_limit {
	TENANT_OPEN_FILES,
	TENANT_LOCKS,
	TENANT_WATCHES,
	TENANT_LIMIT_COUNT
};

struct tenant {
	struct server *server;
	uint64_t serial;
	struct net_id id;
	char *target, *label;
	const char *subdirectory; /* the end of `target` */
	struct tree *tree;

	/* These follow a reload. */
	pthread_mutex_t mutex; /* for the next two */
	struct rules rules;
	char *access_name;
	struct key key;
	union address addresses[NET_PATHS_MAX]; /* that it has connected from */
	unsigned address_count;
	atomic_bool direct_io;
	atomic_uint watch_limit;

	struct files files;
	struct locks locks;
	struct mailbox mailbox;
	atomic_bool enrolled; /* for the grace period */
	atomic_bool warned_of[TENANT_LIMIT_COUNT];
	_Atomic uint64_t read_bytes, written_bytes;

	/* The roster's. */
	unsigned seat;
	struct list seat_link;
	/* The watches'. */
	struct list interests;
	atomic_uint interest_count;

	struct work departure;
	bool may_return, was_claimant;
	struct tenant *next_lingering;
};

struct peer;

/* On the roster, with the default rules. It takes a reference to the tree. */
struct tenant *tenant_new(struct server *server, const struct peer *peer, const struct key *key,
                          struct tree *tree, size_t subdirectory_at);
/* With no call running. A worker then releases all that it held. With `may_return`, the server is
 * stopping, and the next one should let it reclaim its locks. It then lingers with them, or another
 * tenant's running call could take one, and both would claim it. */
void tenant_end(struct tenant *tenant, bool may_return);
/* Once no loop is running. */
void tenants_release_lingering(struct server *server);

struct rules tenant_rules(struct tenant *tenant);
/* Logs, once for each tenant and limit, that it has been reached. */
void tenant_warn_of_limit(struct tenant *tenant, enum tenant_limit limit);
