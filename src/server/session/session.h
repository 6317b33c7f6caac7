/* A client's session, as the file server sees it. */
#pragma once

#include "server/fs/export_table.h"
#include "server/notify/watches.h"
#include "server/session/leftovers.h"
#include "server/session/lock_queues.h"
#include "server/session/locks.h"
#include "server/session/usage.h"
#include "server/state/grace.h"
#include "server/state/reply_caches.h"

/* What all sessions share. The server sets up each member. */
struct sessions {
	struct workers *workers;

	pthread_mutex_t export_table_mutex; /* also guards the sessions' keys and addresses */
	struct export_table *export_table;

	struct reply_caches reply_caches;
	struct grace grace;
	struct leftovers leftovers;
	struct file_budget file_budget;
	struct subscribers subscribers;
	struct holders holders;
	_Atomic uint64_t recall_timeouts;
	struct watches watches;
	struct lock_queues lock_queues;
	struct ledger ledger;
	struct work_group disks[1024];             /* by export_disk() */
	_Atomic(struct server_session *) deferred; /* see server_session_end() */
};

enum session_limit {
	SESSION_OPEN_FILES,
	SESSION_LOCKS,
	SESSION_WATCHES,
	SESSION_LIMIT_COUNT
};

struct server_session {
	struct sessions *sessions;
	uint64_t serial;
	struct net_id id;

	char *target, *label;
	const char *subdirectory; /* the end of `target` */
	struct export *export;

	/* These follow a reload. */
	pthread_mutex_t mutex; /* for the next three */
	struct rights rights;
	char *access_name;
	struct fingerprint fingerprint;
	struct key key;
	union address addresses[NET_PATHS_MAX]; /* that it has connected from */
	unsigned address_count;
	atomic_bool direct_io;

	struct files files;
	struct locks locks;
	struct subscriber subscriber;
	atomic_bool has_lock_record; /* for the grace period */
	atomic_bool reads_xattrs;
	_Atomic uint64_t searched_ns; /* for files to reclaim */
	atomic_bool warned_of[SESSION_LIMIT_COUNT];
	struct usage usage;
	struct account *account;
	struct work_queue work_queue;

	struct work release;
	bool may_return, was_claimant;
	struct server_session *next_deferred;
};

struct peer;

static inline struct server_session *server_session_of(struct subscriber *subscriber)
{
	return container_of(subscriber, struct server_session, subscriber);
}

/* With the default rights. It takes a reference to the export. */
struct server_session *server_session_new(struct sessions *sessions, const struct peer *peer,
                                          const struct key *key, struct export *export,
                                          size_t subdirectory_at);
/* With no call running. A worker then releases all that it held. With `may_return`, the server is
 * stopping, and the next one should let it reclaim its locks. Its release is then deferred, or
 * another session's running call could take one, and both would claim it. */
void server_session_end(struct server_session *session, bool may_return);
/* Once no loop is running. */
void sessions_release_deferred(struct sessions *sessions);

struct rights server_session_rights(struct server_session *session);
/* As RIGHTS_*. */
uint32_t server_session_rights_flags(struct server_session *session);
/* Logs, once for each session and limit, that it has been reached. */
void server_session_warn_of_limit(struct server_session *session, enum session_limit limit);
