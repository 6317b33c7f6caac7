/* One request of the kernel's, from its arrival to its reply, on one station's thread. */
#pragma once

#include "fuse/state.h"

enum job_flag {
	JOB_AS_CALLER = BIT(0),     /* the server checks permissions, so send the groups */
	JOB_FRESH_GROUPS = BIT(1),  /* and outdated ones would go wrong with no error */
	JOB_INTERRUPTIBLE = BIT(2), /* any signal ends it; otherwise only one that kills */
	JOB_UNSTOPPABLE = BIT(3),   /* not even that */
	JOB_SEES_ERRORS = BIT(4),   /* `reply` runs on a failure too */
};

struct job {
	fuse_req_t request; /* NULL once it has been answered */
	struct station *station;
	uint64_t unique;
	uint32_t tid;
	unsigned flags;
	bool interrupted;
	struct call *call;
	/* Answers the kernel and calls job_end(), now or later. */
	void (*reply)(struct job *job, struct call *call);
	struct list link;

	/* For the handler's own use. */
	struct node *node;
	struct fuse_file_info info;
	uint64_t offset, size;
	struct lock lock;
	uint32_t options;

	/* For the invalidator. */
	struct post post;
	struct list invalidator_link;
	uint64_t drop_offset;
	bool begins_lull;
	void (*after_drop)(struct job *job);
};

struct job *job_new(fuse_req_t request, void (*reply)(struct job *, struct call *), unsigned flags);
/* The job's call, for the caller to start. After starting it, do not touch the job. */
struct call *job_call(struct job *job);

static inline struct call *job_begin(fuse_req_t request, void (*reply)(struct job *, struct call *),
                                     unsigned flags)
{
	return job_call(job_new(request, reply, flags));
}

/* After a fuse_reply_*(). */
void job_end(struct job *job);
/* Replies with this error, or with plain success, and ends the job. */
void job_reply_status(struct job *job, int error);
/* A `reply` for requests that return nothing. */
void reply_done(struct job *job, struct call *call);

/* From any station. */
void jobs_interrupt(struct mount *mount, uint64_t unique);
/* Fails all of a station's jobs that wait for a call. */
void jobs_abandon(struct station *station);
