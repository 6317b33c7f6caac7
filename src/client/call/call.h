/* One file operation in progress.
 *
 * The functions in client/ops start calls, on a lane's thread. A call's `done` then runs exactly
 * once, perhaps before that function returns, and the call is gone when `done` returns.
 *
 * On its way a call gets memory for bulk data, waits for its turn on its file, has that reopened if
 * the server forgot it, and is sent. With its result it leaves the file's order, and waits for
 * other mounts and then for our kernel to drop what it has changed. Each wait is a `call_state`. */
#pragma once

#include "client/cache/cache.h"
#include "client/call/order.h"

struct call;

/* Who wants a call made. It need only last until the call has been started. */
struct requester {
	struct client_lane *lane;
	uint32_t tid;
	struct caller caller;
	uint16_t hints;  /* HINT_KEEP_SET_ID and HINT_OWNER */
	bool is_on_path; /* the kernel walks its path again after -ESTALE */
	/* The rest are optional. */
	void (*done)(struct call *call);
	void *context;
	/* After a refusal, brings the caller's groups and `hints` up to date, and says if they
	 * changed. */
	bool (*recheck_caller)(struct call *call);
	struct call **call; /* is set, for call_cancel(), before `done` can run */
};

/* What one kind of call does at each step. All but the size are optional. A step that returns false
 * has taken the call over, and goes on with the function that its comment names. */
struct call_type {
	size_t size; /* of its struct, which begins with a struct call */
	/* At its turn. call_dispatch() or call_end(). */
	bool (*prepare)(struct call *call);
	/* Each time that the request is encoded. call_end(). */
	bool (*amend)(struct call *call);
	/* In place of sending a deferred call: returns one that stands for it and for others. */
	struct call *(*gather)(struct call *call);
	/* With its result, while it still has its turn. call_dispatch() or call_end(). */
	bool (*finish)(struct call *call);
	/* After a success, just before `done`. It runs again after each wait of call->wait. */
	bool (*conclude)(struct call *call);
	/* Ends CALL_ASLEEP. */
	void (*cancel)(struct call *call);
	void (*fini)(struct call *call);
	uint16_t own_status;  /* a STATUS_* that `finish` gets, negated, as the error */
	bool is_raw;          /* it is sent as it is, and its status is not acted on */
	bool is_recovery;     /* part of reopening its file, so it must not wait for that */
	bool cuts_to_size;    /* `prepare` fits it to a server whose messages have become smaller */
	bool outlives_cancel; /* it reports a success even after call_cancel() */
};

/* A call that is only a request and its reply. */
extern const struct call_type plain_call;

enum call_state {
	CALL_WORKING,
	CALL_AWAITING_MEMORY,
	CALL_AWAITING_TURN,
	CALL_AWAITING_CHILDREN,
	CALL_AWAITING_RECOVERY,
	CALL_AWAITING_GRACE,
	CALL_SENT,
	CALL_ASLEEP, /* with nothing of the server's or the network's, so it can be made anew */
};

/* See checks.c. */
struct path_check {
	bool is_wanted, of_name, is_suspect;
	uint8_t attempt; /* enum attempt */
	uint64_t walked_ns, since, unheard, refused_ns, unsettled_ns;
};

struct call {
	const struct call_type *type;
	struct client_lane *lane;
	void (*done)(struct call *call);
	bool (*recheck_caller)(struct call *call);
	void *context;
	uint32_t tid; /* who is asking, with request.caller */
	uint16_t hints;
	struct file_request request;
	struct node *node, *node2; /* referenced, as are the files */
	struct file *file, *file2;

	/* The reply's spans are valid until the call next waits. */
	int error;
	struct file_reply reply;
	struct asked asked;
	bool is_unsure;    /* it may or may not have taken effect */
	bool is_delivered; /* set by `done` if the kernel has taken over the result's node or file
	                    */

	enum call_state state;
	bool is_cancelled, is_on_path;
	bool has_waited;     /* since `finish` */
	bool no_timeout;     /* outage_timeout does not apply */
	bool is_barrier;     /* it returns once other mounts have dropped what it changed */
	bool may_await_room; /* once, for releases that were on their way */
	bool releases_were_pending;
	uint8_t recoveries;
	unsigned file_opens, file2_opens; /* as they were when the request left */
	uint64_t started_ns;
	struct path_check check;
	struct turn turn;
	struct cache_wait wait;

	char *bulk; /* within `memory` or `region`, or the parent's */
	struct region *region;
	void *memory, *own_data;
	size_t memory_size;
	uint32_t overhead; /* how much of the data is not a file's bytes */
	struct pool_wait memory_wait;

	struct call *parent;
	struct list children, child_link;
	int child_error;
	struct list lane_link, wait_link;
	struct request net;
	struct post woken; /* from the list that `wait_link` is in */
	struct timer timer;
	struct call_buffers *buffers;
};

/* Not cleared between uses. */
struct call_buffers {
	char name[FILE_NAME_MAX + 1], name2[FILE_NAME_MAX + 1];
	uint32_t groups[GROUPS_MAX];
	uint8_t head[REQUEST_HEAD_MAX]; /* a path runs on into the next */
	char inline_data[INLINE_DATA_MAX];
};

/* The call ends with -EINTR as soon as that is safe, and may or may not have taken effect. Its
 * `done` may run before this returns. */
void call_cancel(struct call *call);
/* Copies the caller, groups included. */
void call_set_caller(struct call *call, const struct caller *caller);

/* What follows is for the functions that start calls. */

struct call *call_new(const struct requester *from, const struct call_type *type, enum op op);
/* Another call for the same caller, which is cancelled with this one. */
struct call *call_new_child(struct call *parent, const struct call_type *type, enum op op,
                            void (*done)(struct call *));
void call_set_node(struct call *call, struct node *node);
void call_set_node2(struct call *call, struct node *node);
void call_set_file(struct call *call, struct file *file);
/* These return false, having ended the call, if the name is too long. */
bool call_set_name(struct call *call, const char *name);
bool call_set_name2(struct call *call, const char *name);
/* Says where `node` was last seen, if anywhere. */
void call_set_dentry(struct call *call);
/* Has the call fail with -ESTALE if the kernel came to it by a name that has changed. */
void call_check_path(struct call *call);
/* Takes the node's lock for order_join(). */
void call_join(struct call *call, struct node *node, struct extent awaits, struct extent claims);

/* request.data need only be valid until this returns. */
void call_start(struct call *call);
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
/* Gives back the bulk buffer. call_start() finds another. */
void call_free_memory(struct call *call);
/* call->wait, set up to run `done` when it is over. */
struct cache_wait *call_wait(struct call *call, void (*done)(struct cache_wait *wait));
/* For `conclude`: the same, to run that again. */
struct cache_wait *call_wait_to_conclude(struct call *call);

static inline struct call *call_of_wait(struct cache_wait *wait)
{
	return container_of(wait, struct call, wait);
}

/* Drops a reference, and with the last tells the server. Takes NULL. */
void file_put(struct client_lane *lane, struct file *file);
/* Has the server release a file that has no struct file, or no longer. */
void call_release(struct client_lane *lane, uint64_t file_id, uint32_t uid, bool may_wait);

void calls_init(struct client_lane *lane);
/* The session has met a server: reclaims the open files if it is a new incarnation. */
void calls_recover(struct client_lane *lane, const struct server_identity *identity);
/* Has the server open those of the node's files that were opened with no request. */
void files_open_at_server(struct client_lane *lane, struct node *node);
