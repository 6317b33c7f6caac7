/* The server half: it listens, authenticates, keeps sessions and their slots, moves bulk data, and
 * hands each request to its owner exactly when it should run. */
#pragma once

#include "net/transport.h"
#include "util/key/key.h"

struct service;

/* A client's session. It lives from `begin` until `end` returns. */
struct peer {
	struct net_id id;
	const char *target;
	const char *label; /* the client's own words */
	/* Of the client's file protocol. It is set before each `begin` and `join`, and rises within
	 * a session when the mount is upgraded. */
	_Atomic uint64_t revision;
	void *context;  /* the owner's */
	uint64_t group; /* set by `begin`: peers whose calls may hang together share one */
};

/* One request, from `serve` until service_reply(). Until then its memory stays put, and any thread
 * may use it. */
struct service_call {
	struct peer *peer;
	unsigned thread;
	uint64_t received_ns;
	const uint8_t *request;
	uint32_t request_length;
	/* What the client asked for. The owner must refuse a mutation that lacks `keep`. */
	bool keep, redo, standing;
	/* In the thread's pool: the client's bytes, already fetched, or room for ours. */
	enum bulk_direction direction;
	void *bulk;
	uint32_t bulk_length;
	uint8_t *reply; /* room for NET_BODY_MAX bytes */
	void *scratch;  /* scratch_size bytes for the owner, not cleared */
};

enum peer_end {
	PEER_LEFT,     /* it said goodbye */
	PEER_EXPIRED,  /* silent for session_timeout_ms; it may come back */
	PEER_EVICTED,  /* by service_evict() */
	PEER_SHUTDOWN, /* by service_stop() */
};

/* These run on any of the loops unless they say which, several at once, with no lock held. */
struct service_ops {
	/* The keys that may open `target` from this address: returns how many, at most
	 * NET_KEYS_MAX, or an error with the words to refuse the client with. */
	int (*keys)(void *owner, const char *target, const union address *from, struct key *keys,
	            struct failure *refusal);
	/* Whether a connection with this key must be encrypted: 1, 0, or -ENOENT if the key is no
	 * longer among those. */
	int (*must_encrypt)(void *owner, const char *target, const union address *from,
	                    const struct key *key);
	/* A session that this process does not know has proved a key. */
	int (*begin)(void *owner, struct peer *peer, const struct key *key,
	             const union address *from, struct failure *refusal);
	/* A further connection of a session has proved a key, perhaps another one. */
	int (*join)(void *owner, struct peer *peer, const struct key *key,
	            const union address *from, struct failure *refusal);
	/* No call will start from now on: answer any standing one. `end` follows the last reply and
	 * the last reply_cache_close. */
	void (*closing)(void *owner, struct peer *peer);
	void (*end)(void *owner, struct peer *peer, enum peer_end why);

	/* Memory that outlives the process, for one lane's slots: what was stored under this
	 * session and lane during this boot, or else zeros. It is extended with zeros to *size, or
	 * *size is raised to fit it. Returns NULL with a refusal if there is none to be had. */
	void *(*reply_cache_open)(void *owner, struct peer *peer, unsigned lane, size_t *size,
	                          struct failure *refusal);
	/* With `discard`, the client will not be back. */
	void (*reply_cache_close)(void *owner, struct peer *peer, unsigned lane, void *reply_cache,
	                          size_t size, bool discard);

	/* On loops[call->thread]. It may reply before it returns. */
	void (*serve)(void *owner, struct service_call *call);
};

struct service_config {
	const struct service_ops *ops;
	void *owner;
	struct net_id server, boot;
	/* Of the file protocol: the server's, and the lowest that it admits a client with. */
	uint64_t revision, oldest_revision;
	size_t scratch_size;

	unsigned queue_depth;
	uint32_t transfer_max; /* from NET_TRANSFER_MIN, or 0; a small pool lowers it further */
	unsigned session_timeout_ms, handshake_timeout_ms;
	unsigned max_sessions, max_connections, max_handshakes;

	struct loop *listen_loop; /* may be one of `loops` */
	unsigned thread_count;
	struct loop *const *loops;
	size_t pool_size; /* each thread's; at least 4 * NET_TRANSFER_MIN */
	struct transport_maker transports[SCHEME_COUNT];
	uint8_t tos;
};

/* Call these before the loops run. */
int service_new(const struct service_config *config, struct service **service,
                struct failure *failure);
int service_listen(struct service *service, enum scheme scheme, const union address *address,
                   struct failure *failure);
struct pool *service_pool(struct service *service, unsigned thread);

/* From any thread. Stops listening and starting calls, lets running calls finish and their replies
 * leave, and ends every session. Then `stopped` runs, on one of the loops. Call service_free()
 * after that, once the loops have stopped and before they are freed. */
void service_stop(struct service *service, void (*stopped)(void *owner));
void service_free(struct service *service);

/* On loops[call->thread]. Sends `length` bytes of call->reply, after `bulk_length` bytes of
 * call->bulk. If call->keep, a repeat is answered with the first `kept_length` bytes, NET_KEPT_MAX
 * at most, and no bulk data. */
void service_reply(struct service_call *call, size_t length, size_t kept_length,
                   uint32_t bulk_length);

/* From any thread. Ends the session, even one whose `begin` is running; its client is refused with
 * `reason` from then on if `ban`, and otherwise may begin again. Returns -ENOENT for an unknown
 * one. */
int service_evict(struct service *service, const struct net_id *id, const char *reason, bool ban);

/* From any thread, after `must_encrypt` has changed its answers. Connections that no longer agree
 * with it are told to dial again. */
void service_review_encryption(struct service *service);

struct peer_path_status {
	enum scheme scheme;
	union address local, remote;
	char device[LINK_DEVICE_MAX];
	unsigned connections;
	const char *cipher; /* empty unless all of them are encrypted */
};

struct peer_status {
	const struct peer *peer;
	uint64_t age_ms, silent_ms;
	uint64_t requests, repeats;
	unsigned path_count;
	struct peer_path_status paths[NET_PATHS_MAX];
};

struct service_status {
	uint64_t sessions, connections, handshakes;
	uint64_t refusals, repeats, credit_waits, buffer_waits, integrity_errors;
};

/* From any thread. `visit` runs with a lock held that keeps each peer from ending, so it must not
 * call the service. */
void service_visit_peers(struct service *service,
                         void (*visit)(void *context, const struct peer_status *status),
                         void *context);
void service_get_status(struct service *service, struct service_status *status);
