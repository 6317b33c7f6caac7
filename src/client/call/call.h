/* One file operation in progress.
 *
 * Make a call with call_new(), fill in who is asking, and give it to one of the functions in
 * client/ops, all on the lane's thread. Its `done` then runs exactly once,
 * perhaps before that function returns, and the call is gone when `done` returns.
 *
 * On its way a call takes its place in its file's order, gets memory for bulk data, waits for its
 * turn, has its file reopened if the server forgot it, and is sent. Each wait is a `call_state`. */
#pragma once

#include "client/cache/cache.h"
#include "client/state/file.h"

struct directory;

enum call_state {
	CALL_WORKING,
	CALL_AWAITING_MEMORY,
	CALL_AWAITING_TURN,
	CALL_AWAITING_RECOVERY,
	CALL_AWAITING_GRACE,
	CALL_AWAITING_CACHE,
	CALL_AWAITING_LOCK,
	CALL_AWAITING_PARTS,
	CALL_SENT,
};

struct call {
	struct client_lane *lane;
	void (*done)(struct call *call);
	void *context;
	uint32_t tid; /* who is asking, with request.caller */
	struct file_request request;
	uint16_t hints; /* HINT_KEEP_SET_ID and HINT_OWNER */
	/* Optional: after a refusal, brings the caller's groups and `hints` up to date, and says if
	 * they changed. */
	bool (*recheck_caller)(struct call *call);
	bool is_direct_read; /* straight to the program; a mapping of a direct file is not */
	bool is_from_ring;   /* the kernel knows nothing of it */

	/* For `done`. The reply's spans are valid until it returns. */
	int error;
	struct file_reply reply;
	struct asked asked;
	struct node *found;  /* with one more lookup counted */
	struct file *opened; /* to be given to client_release() */
	bool keep_pages;     /* that the kernel has of the opened file */

	/* The rest is private to src/client. */
	enum call_state state;
	bool cancelled;
	bool no_timeout; /* outage_timeout does not apply */
	bool raw;        /* sent as it is, and its status is not acted on */
	bool recovers;   /* part of reopening its file, so it must not wait for that */
	bool unsure;     /* it may or may not have taken effect */
	bool is_ours;    /* no program asked for it */
	bool releases_were_pending, has_awaited_releases;
	unsigned recoveries;
	uint64_t started_ns;
	struct node *node, *node2; /* referenced, as are the files */
	struct file *file, *file2;
	unsigned file_opens, file2_opens; /* as they were when the request left */

	/* Runs at the call's turn. Returning false takes the call over. */
	bool (*prepare)(struct call *call);
	/* Runs when it has a result. Returning false takes the call over. */
	bool (*finish)(struct call *call);
	void (*resume)(struct call *call);       /* see call_resume() */
	void (*stop_waiting)(struct call *call); /* ends CALL_AWAITING_LOCK */

	unsigned checks; /* enum name_check */
			 /* See checks.c. */
	struct fresh_walk walked;
	uint64_t unheard, refused_ns;
	struct node *size_asked_of; /* see cache_size_asked() */
	/* Set by `finish`: whose invalidations `done` waits for, and for how long at most. With no
	 * node, it waits for that long. */
	struct node *awaited;
	uint64_t patience_ns;
	struct cache_wait wait;

	struct node *subject; /* whose order it is in: see order.h */
	struct extent awaits, holds;
	bool blocked;

	char *bulk; /* within `memory` or `region`, or the parent's */
	struct region *region;
	void *memory, *held_data;
	size_t memory_size;

	/* Reads and writes. */
	struct extent extent;
	uint64_t moved, writes_done;
	uint64_t after; /* the size that earlier writes must have given the file, or 0 */
	bool is_split, is_behind, may_be_behind, must_be_whole, extends, was_early, crossed_read;
	bool was_deferred, continues;
	struct call *page_wait; /* for the pages that a write has crossed to be dropped */
	struct list members;    /* of a batch */
	unsigned children_left;
	int child_error;
	struct directory *directory; /* Listings. */
	/* Locks. */
	uint64_t retry_ns, lock_wakes;
	bool converts, holder_is_closing, wants_stable;

	struct call *parent;
	struct list children;
	struct list lane_link, child_link, order_link, wait_link, behind_link, lock_wait_link;
	struct request net;
	struct pool_wait memory_wait;
	struct post post;
	struct timer timer;

	/* From here on, not cleared between uses. */
	char name[FILE_NAME_MAX + 1], name2[FILE_NAME_MAX + 1];
	uint32_t groups[GROUPS_MAX];
	union {
		struct {
			uint8_t head[REQUEST_HEAD_MAX];
			char inline_data[INLINE_DATA_MAX];
		};
		uint8_t head_with_path[REQUEST_HEAD_MAX + INLINE_DATA_MAX];
	};
};

struct call *call_new(struct client_lane *lane, void (*done)(struct call *), void *context);
/* Copies the caller, groups included. */
void call_set_caller(struct call *call, uint32_t tid, const struct caller *caller);
/* The call ends with -EINTR as soon as that is safe, and may or may not have taken effect. Only a
 * lock can still succeed. Its `done` may run before this returns. */
void call_cancel(struct call *call);

/* What follows is for the functions that start calls. */

/* Another call for the same caller, which is cancelled with this one. */
struct call *call_new_child(struct call *parent, enum op op, void (*done)(struct call *));
void call_set_node(struct call *call, enum op op, struct node *node);
void call_set_node2(struct call *call, struct node *node);
void call_set_file(struct call *call, enum op op, struct file *file);
/* These return false, having ended the call, if the name is too long. */
bool call_set_name(struct call *call, const char *name);
bool call_set_name2(struct call *call, const char *name);
/* Says where `node` was last seen, if anywhere. With the client's lock held. */
void call_set_place(struct call *call);

/* Has the call fail with -ESTALE if the kernel came to it by a name that has changed. With the
 * client's lock held, after its nodes and names are set. */
void call_check_names(struct call *call);

/* Drops a reference, and with the last tells the server. Takes NULL, and the lock. */
void file_put(struct client_lane *lane, struct file *file);
/* Has the server release a file that has no struct file, or no longer. */
void call_release(struct client_lane *lane, uint64_t file_id, uint32_t uid, bool may_wait);
/* request.data need only be valid until call_start() returns. */
void call_start(struct call *call);
/* The same, once the writes that are pending on `subject` have reached the server. */
void call_start_after_writes(struct call *call, struct node *subject);
/* Waits for the call's turn, and then dispatches it. */
void call_take_turn(struct call *call);
/* Prepares and sends it, now or again. */
void call_dispatch(struct call *call);
/* In place of sending it now, for a release or a small write that nobody waits for. It leaves with
 * the lane's next request, or within 16 ms. */
void call_send_with_next(struct call *call);
void call_end(struct call *call, int error);
/* Runs `done` now, although the call goes on. */
void call_answer_early(struct call *call);
/* From any thread: has the call's own lane run `resume`. */
void call_resume(struct call *call, void (*resume)(struct call *));
/* With the client's lock held. Runs `resume` once the node's invalidations are done, or with NULL
 * once notices come, or after the timeout unless that is 0. Returns false if it need not wait. */
bool call_wait(struct call *call, struct node *node, uint64_t timeout_ns,
               void (*resume)(struct call *));

void calls_init(struct client_lane *lane);
/* The session has met a server: reclaims the open files if it is a new incarnation. */
void calls_recover(struct client_lane *lane, const struct server_identity *identity);
/* Has the server open those of the node's files that were opened with no request. */
void files_open_at_server(struct client_lane *lane, struct node *node);
