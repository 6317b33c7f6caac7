/* One request of the kernel's, from its arrival to its reply, on one reader's thread. */
#pragma once

#include "fuse/state.h"

enum handling {
	HANDLE_AS_CALLER = BIT(0),     /* the server checks permissions, so send the groups */
	HANDLE_FRESH_GROUPS = BIT(1),  /* and outdated ones would go wrong with no error */
	HANDLE_INTERRUPTIBLE = BIT(2), /* any signal ends it; otherwise only one that kills */
	HANDLE_AS_CLOSE = BIT(3),      /* not even that, but an exit need not wait out an outage */
	HANDLE_SEES_ERRORS = BIT(4),   /* `reply` runs on a failure too */
	HANDLE_AS_WRITER = BIT(5),     /* it clears set-id bits, unless root asks */
	HANDLE_WRITE_BACK = BIT(6),    /* the thread may send it before it has acted on a reply */
};

struct kernel_request {
	fuse_req_t req; /* NULL once it has been answered */
	struct kernel_reader *reader;
	uint64_t unique;
	unsigned flags;
	bool is_watched; /* for its caller to be killed */
	bool has_old_groups;
	struct requester requester;
	struct call *call;
	/* Answers the kernel and calls request_end(), now or later. */
	void (*reply)(struct kernel_request *request, struct call *call);
	struct list link;

	struct node *node;           /* referenced: the one that it is about */
	struct fuse_in_header *copy; /* of a request for a lock, which an upgrade may hand on */

	/* For the handler's own use. */
	struct fuse_file_info info;
	uint64_t size;
	uint32_t options;
};

/* The reader on this thread. */
extern _Thread_local struct kernel_reader *current_reader;

struct kernel_request *
request_new(fuse_req_t req, void (*reply)(struct kernel_request *, struct call *), unsigned flags);
/* For the caller to start a call with. After that, do not touch the request. */
const struct requester *request_call(struct kernel_request *request);

static inline const struct requester *
request_begin(fuse_req_t req, void (*reply)(struct kernel_request *, struct call *), unsigned flags)
{
	return request_call(request_new(req, reply, flags));
}

/* After a fuse_reply_*(). */
void request_end(struct kernel_request *request);
/* Replies with this error, or with plain success, and ends the request. */
void request_reply_status(struct kernel_request *request, int error);
/* A `reply` for requests that return nothing. */
void reply_done(struct kernel_request *request, struct call *call);

/* From any reader. */
void requests_interrupt(struct mount *mount, uint64_t unique);
/* Fails all of a reader's requests that wait for a call. */
void requests_abandon(struct kernel_reader *reader);
