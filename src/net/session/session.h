/* The client half: one mount's relation to one server, over any number of paths.
 *
 * A request submitted on a lane gets a slot, then a path and a credit, and ends in exactly one call
 * of its `done`. In between it may move to another path, wait out an outage or outlive the server's
 * process, and the server still runs a REQUEST_KEEP request at most once. */
#pragma once

#include "net/session/policy.h"
#include "net/transport.h"
#include "util/archive.h"
#include "util/key/key.h"

struct session;
struct lane;
struct route;

enum path_state {
	PATH_CONNECTING,
	PATH_CONNECTED,
	PATH_RECONNECTING,
	PATH_DISCONNECTED, /* by command, or after max_reconnects */
	PATH_HALTED,       /* by a changed queue depth */
	PATH_STATE_COUNT
};

const char *path_state_name(enum path_state state);

/* What the server said of itself in a handshake. */
struct server_identity {
	struct net_id server; /* the same after a restart */
	struct net_id boot;   /* changes when its machine reboots */
	uint64_t incarnation; /* changes when it has forgotten this session's files and locks */
	uint64_t revision;    /* of its file protocol: at least the client's */
};

struct session_config {
	const char *target; /* "/EXPORT[/SUBDIR]" */
	const char *label;  /* the client's name for itself, shown on the server */
	struct key key;
	uint64_t revision; /* of the file protocol; a server with a lower one is refused */
	enum policy policy;
	unsigned heartbeat_ms, path_timeout_ms;
	unsigned outage_timeout_ms; /* 0 waits for ever */
	int max_reconnects;         /* failed attempts in a row; -1 for no limit */
	uint8_t tos;
	bool encrypt; /* even if the server does not ask for it */

	unsigned lane_count;
	struct loop *const *loops; /* one for each lane */
	size_t pool_size;          /* each lane's */
	struct transport_maker transports[SCHEME_COUNT];

	/* On a lane's loop, when its handshake finds an incarnation that this lane has not seen
	 * (so also for the first), before any request is sent or failed because of it. */
	void (*greeted)(void *owner, unsigned lane, const struct server_identity *identity);
	/* On any loop, with no lock held, after a path changed state or an attempt failed. */
	void (*paths_changed)(void *owner);
	void *owner;
};

enum request_flag {
	/* A mutation: the server keeps the reply, and answers a repeat with it. */
	REQUEST_KEEP = BIT(0),
	/* With REQUEST_KEEP: if the server lost track of it, running it again does no harm. */
	REQUEST_REDO = BIT(1),
	/* outage_timeout does not apply. */
	REQUEST_NO_TIMEOUT = BIT(2),
	/* The server may sit on it for ever. It has no timeout, has a slot of its own beyond the
	 * queue depth, and shows in no counter. At most one on a lane. */
	REQUEST_STANDING = BIT(3),
};

enum request_stage {
	STAGE_WAITING, /* for a slot */
	STAGE_READY,   /* for a path and a credit */
	STAGE_SENT,
	STAGE_FENCING, /* its link is closed, but the server may still reach its buffer */
	STAGE_FAILED,  /* and `done` is about to run */
};

struct request {
	/* `reply` is valid during the call, and `bulk_length` bytes of the bulk buffer were filled.
	 * The errors are -ENOTRECOVERABLE (the server cannot know whether it ran), -ETIMEDOUT
	 * (outage_timeout), -ENOBUFS (neither its region nor the pool would do), -ECANCELED and
	 * -ESHUTDOWN; after any of them it may or may not have run. Never from inside lane_submit()
	 * or lane_cancel(). It may submit and cancel requests.
	 */
	void (*done)(struct request *request, int error, const void *reply, size_t reply_length,
	             uint32_t bulk_length);
	unsigned flags;
	/* The message is `head` and then `tail`, within the limits of net/limits.h. These and the
	 * bulk buffer, which is in the lane's pool or in `region`, are ours until `done`. */
	const void *head, *tail;
	uint32_t head_length, tail_length;
	enum bulk_direction direction;
	void *bulk;
	struct region *region;
	uint32_t bulk_length;
	/* File data that rides inside the request or its reply, for the paths' byte counters. */
	enum bulk_direction inline_direction;
	uint32_t inline_length;
	uint32_t overhead; /* bytes for the server that the counters leave out */

	/* The rest is the lane's, and lane_submit() sets it up. */
	struct list link;
	enum request_stage stage;
	struct route *route;
	uint64_t sequence, submitted_ns;
	void *copy;       /* in the pool, in place of a bulk buffer whose region a device refused */
	void *ciphertext; /* in place of either, while it is on an encrypted route */
	uint64_t number;  /* of its message there */
	uint32_t attempt;
	uint16_t slot;
	bool canceled;
	int error;
};

/* Call before the loops run. */
int session_new(const struct session_config *config, struct session **session,
                struct failure *failure);
/* From any thread. Fails every request with -ESHUTDOWN, later ones too, says goodbye to the server
 * if it can be reached within a moment, and closes everything. Then `closed` runs, on one of the
 * loops. Call session_free() after that, or if no path was added, once the loops have stopped and
 * before they are freed. */
void session_close(struct session *session, void (*closed)(void *owner));
void session_free(struct session *session);
/* While no loop runs and nobody commands it. Only standing requests may be out. */
void session_serialize(struct archive *archive, struct session *session);
/* After loading. Returns -EACCES if the server that the saving program last met is too old for this
 * one, which would then wait for that server's upgrade. */
int session_check_saved_server(const struct session *session, struct failure *failure);

struct lane *session_lane(struct session *session, unsigned index);
const char *session_target(const struct session *session);

/* These are for the lane's own thread. */
struct pool *lane_pool(struct lane *lane);
void lane_submit(struct lane *lane, struct request *request);
/* The request is never sent again. One that is out on a live path ends with its reply, unless it is
 * a standing one. Any other ends with -ECANCELED, at once or as soon as its path falls silent. */
void lane_cancel(struct lane *lane, struct request *request);
/* Once no request uses it. */
void lane_forget_region(struct lane *lane, struct region *region, struct fence *fence);
/* The paths that the policy chooses among at present: 0 in an outage, silent ones left out. */
unsigned lane_usable_paths(const struct lane *lane);
/* The requests that are out on those paths. */
size_t lane_inflight(const struct lane *lane);

/* The rest is for any thread, and never waits for a loop or the network. */

enum path_flag {
	/* A guess. It is removed again if something other than the server answers there. If nothing
	 * does, it is dialled now and then, and left out of the status until it connects. */
	PATH_TENTATIVE = BIT(0),
};

/* URLs must be resolved. The errors are -EEXIST, -ENOSPC, -ENOENT, and -EBUSY for removing the last
 * path. Requests in flight move to other paths. Reconnecting redials even a connected path, and
 * adopts a changed queue depth. */
int session_add_path(struct session *session, const struct url *url, unsigned flags);
int session_remove_path(struct session *session, const struct url *url);
int session_disconnect_path(struct session *session, const struct url *url);
int session_reconnect_path(struct session *session, const struct url *url);
void session_set_policy(struct session *session, enum policy policy);
/* Redials every path that is in use, with this key. */
void session_set_key(struct session *session, const struct key *key);

struct path_status {
	struct url url;
	enum path_state state; /* PATH_CONNECTED once every lane is */
	char reason[256];      /* why it is not connected, or empty */
	/* Of the last failed attempt, or 0: -EACCES for a refusal by the server, a key that it
	 * could not prove or a server that is too old, -ENODEV for no RDMA device, -ENOMEM for
	 * locked memory. */
	int error;
	unsigned failed_attempts; /* in a row, over all the URL's addresses */
	bool standby;             /* connected over TCP while RDMA is up */
	char device[LINK_DEVICE_MAX];
	const char *cipher; /* empty unless it is connected, and every lane encrypts */
	union address remote;
	uint64_t inflight, requests, read_bytes, written_bytes, failovers, reconnects, rtt_us;
	uint64_t integrity_errors;
};

struct session_status {
	struct net_id id;
	struct fingerprint fingerprint;
	enum policy policy;
	unsigned queue_depth, lane_count;
	uint32_t transfer_max; /* what the server takes in one request; 0 before the first path */
	uint64_t credit_waits, slot_waits;
	char rdma_problem[256]; /* why the last tentative RDMA path was dropped, or empty */
	unsigned path_count;
	struct path_status paths[NET_PATHS_MAX]; /* in the order added */
};

void session_get_status(struct session *session, struct session_status *status);
/* Cheap enough for every request. It may change when the server restarts: a request whose bulk
 * buffer has become too large ends with -EMSGSIZE, and has not run. */
uint32_t session_transfer_max(const struct session *session);
