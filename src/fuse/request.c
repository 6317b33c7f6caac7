/* The kernel interrupts a request once, for the first signal of any kind. Programs do not expect
 * EINTR from a file, so we go on, and watch the caller for a signal that kills it. */
#include "fuse/request.h"

#include <stdlib.h>

#include "fuse/reader.h"

#define KILL_WATCH_NS (100 * NS_PER_MS)

struct interrupt {
	struct post post;
	struct station *station;
	uint64_t unique;
};

struct job *job_new(fuse_req_t request, void (*reply)(struct job *, struct call *), unsigned flags)
{
	struct station *station = station_current();
	struct job *job = xmalloc(sizeof(*job));

	*job = (struct job){.request = request,
	                    .station = station,
	                    .unique = station->unique,
	                    .tid = (uint32_t)fuse_req_ctx(request)->pid,
	                    .flags = flags,
	                    .reply = reply};
	list_append(&station->jobs, &job->link);
	return job;
}

void job_end(struct job *job)
{
	/* A program that has its answer usually asks again at once. */
	loop_expect_work(job->station->loop);
	list_remove(&job->link);
	free(job);
}

void job_reply_status(struct job *job, int error)
{
	if (error == -ESTALE)
		retries_expect(&job->station->mount->retries, job->tid, NULL);
	fuse_reply_err(job->request, -error);
	job_end(job);
}

void reply_done(struct job *job, struct call *call)
{
	job_reply_status(job, call->error);
}

static void call_done(struct call *call)
{
	struct job *job = call->context;

	job->call = NULL;
	if (!job->request)
		free(job);
	else if (call->error && !(job->flags & JOB_SEES_ERRORS))
		job_reply_status(job, call->error);
	else
		job->reply(job, call);
}

static bool identify(struct job *job, struct call *call, bool fresh)
{
	const struct fuse_ctx *context = fuse_req_ctx(job->request);
	struct caller caller = {.uid = context->uid, .gid = context->gid};
	bool remembered = false;

	/* Root needs no groups, and squashed root gets none. */
	if ((job->flags & JOB_AS_CALLER) && caller.uid &&
	    client_sends_groups(job->station->mount->client))
		remembered = caller_find_groups(&job->station->groups, job->request, &caller, fresh,
		                                loop_now_ns(job->station->loop));
	call_set_caller(call, job->tid, &caller);
	return remembered;
}

static bool recheck_caller(struct call *call)
{
	struct job *job = call->context;

	call->recheck_caller = NULL;
	if (job->request)
		identify(job, call, true);
	return job->request && job->station->groups.changed;
}

struct call *job_call(struct job *job)
{
	job->call = call_new(job->station->lane, call_done, job);
	if (identify(job, job->call, job->flags & JOB_FRESH_GROUPS))
		job->call->recheck_caller = recheck_caller;
	return job->call;
}

/* The call may have to outlast the request, until the network has let go of its buffer. */
static void abandon(struct job *job, int error)
{
	fuse_reply_err(job->request, error);
	job->request = NULL;
	list_remove(&job->link);
	call_cancel(job->call);
}

static struct job *find_killed(struct station *station, bool *any_interrupted)
{
	list_for_each(job, &station->jobs, struct job, link) {
		if (!job->interrupted)
			continue;
		*any_interrupted = true;
		if (job->call && caller_is_being_killed(job->tid))
			return job;
	}
	return NULL;
}

static void watch_for_kills(struct timer *timer)
{
	struct station *station = container_of(timer, struct station, kill_watch);
	bool any_interrupted = false;

	/* From the start each time, since ending one job can end others. */
	for (struct job *job; (job = find_killed(station, &any_interrupted));)
		abandon(job, EINTR);
	if (any_interrupted)
		timer_start(station->loop, timer, KILL_WATCH_NS);
}

static void interrupt_job(struct job *job)
{
	struct station *station = job->station;

	if (job->flags & JOB_UNSTOPPABLE)
		return;
	job->interrupted = true;
	station->kill_watch.fire = watch_for_kills;
	/* Most requests are over before the first look. */
	if (!timer_is_running(&station->kill_watch))
		timer_start(station->loop, &station->kill_watch, KILL_WATCH_NS / 10);
	if ((job->flags & JOB_INTERRUPTIBLE) && job->call)
		call_cancel(job->call);
}

static void deliver(struct post *post)
{
	struct interrupt *interrupt = container_of(post, struct interrupt, post);

	list_for_each(job, &interrupt->station->jobs, struct job, link) {
		if (job->unique == interrupt->unique) {
			interrupt_job(job);
			break;
		}
	}
	free(interrupt);
}

void jobs_interrupt(struct mount *mount, uint64_t unique)
{
	for (unsigned i = 0; i < mount->station_count; i++) {
		struct interrupt *interrupt = xcalloc(1, sizeof(*interrupt));

		interrupt->post.run = deliver;
		interrupt->station = &mount->stations[i];
		interrupt->unique = unique;
		loop_post(mount->stations[i].loop, &interrupt->post);
	}
}

static struct job *first_with_call(struct station *station)
{
	list_for_each(job, &station->jobs, struct job, link)
		if (job->call)
			return job;
	return NULL;
}

void jobs_abandon(struct station *station)
{
	timer_stop(station->loop, &station->kill_watch);
	for (struct job *job; (job = first_with_call(station));)
		abandon(job, EIO);
}
