/* The kernel interrupts a request once, for the first signal of any kind. Programs do not expect
 * EINTR from a file, so we go on, and watch the caller for a signal that kills it. */
#include "fuse/request.h"

#include <stdlib.h>

#include "client/ops/io.h"

#define KILL_WATCH_NS (100 * NS_PER_MS)

struct interrupt {
	struct post post;
	struct kernel_reader *reader;
	uint64_t unique;
};

_Thread_local struct kernel_reader *current_reader;

static void watch_for_kills(struct timer *timer);

static void watch_caller(struct kernel_request *request, uint64_t delay_ns)
{
	struct kernel_reader *reader = request->reader;

	request->is_watched = true;
	reader->kill_watch.fire = watch_for_kills;
	if (!timer_is_running(&reader->kill_watch))
		timer_start(reader->loop, &reader->kill_watch, delay_ns);
}

struct kernel_request *
request_new(fuse_req_t req, void (*reply)(struct kernel_request *, struct call *), unsigned flags)
{
	struct kernel_reader *reader = current_reader;
	struct kernel_request *request = xmalloc(sizeof(*request));

	*request = (struct kernel_request){.req = req,
	                                   .reader = reader,
	                                   .unique = reader->header->unique,
	                                   .requester.tid = (uint32_t)fuse_req_ctx(req)->pid,
	                                   .flags = flags,
	                                   .reply = reply,
	                                   .node = reader->node ? node_get(reader->node) : NULL};
	list_append(&reader->requests, &request->link);
	/* An exit sends no interrupt. */
	if (flags & HANDLE_AS_CLOSE)
		watch_caller(request, KILL_WATCH_NS);
	return request;
}

static void request_free(struct kernel_request *request)
{
	node_put(request->reader->mount->client, request->node);
	free(request->copy);
	free(request);
}

void request_end(struct kernel_request *request)
{
	/* A program that has its answer usually asks again at once. */
	loop_expect_work(request->reader->loop);
	list_remove(&request->link);
	request_free(request);
}

void request_reply_status(struct kernel_request *request, int error)
{
	fuse_reply_err(request->req, -error);
	request_end(request);
}

void reply_done(struct kernel_request *request, struct call *call)
{
	request_reply_status(request, call->error);
}

static void call_done(struct call *call)
{
	struct kernel_request *request = call->context;

	request->call = NULL;
	if (!request->req)
		request_free(request);
	else if (call->error && !(request->flags & HANDLE_SEES_ERRORS))
		request_reply_status(request, call->error);
	else
		request->reply(request, call);
}

/* Returns whether the groups are those that we remembered. */
static bool identify(struct kernel_request *request, bool fresh)
{
	const struct fuse_ctx *context = fuse_req_ctx(request->req);
	struct caller *caller = &request->requester.caller;

	*caller = (struct caller){.uid = context->uid, .gid = context->gid};
	/* Root needs no groups, and squashed root gets none. */
	return (request->flags & HANDLE_AS_CALLER) && caller->uid &&
	       client_sends_groups(request->reader->mount->client) &&
	       caller_find_groups(&request->reader->groups, request->req, caller, fresh,
	                          loop_now_ns(request->reader->loop));
}

/* The kernel has let the call through, so it may know better than the server. */
static bool recheck_caller(struct call *call)
{
	struct kernel_request *request = call->context;

	call->recheck_caller = NULL;
	if (!request->req)
		return false;
	if (call->reply.status == EACCES && caller_overrides_modes(request->requester.tid))
		call->hints |= HINT_OWNER;
	if (request->has_old_groups) {
		identify(request, true);
		call_set_caller(call, &request->requester.caller);
	}
	return (call->hints & HINT_OWNER) ||
	       (request->has_old_groups && request->reader->groups.changed);
}

const struct requester *request_call(struct kernel_request *request)
{
	struct requester *from = &request->requester;

	if (!(request->flags & HANDLE_WRITE_BACK))
		cache_thread_is_back(request->reader->mount->client, from->tid);
	request->has_old_groups = identify(request, request->flags & HANDLE_FRESH_GROUPS);
	from->lane = request->reader->lane;
	from->is_on_path = request->node;
	from->done = call_done;
	from->context = request;
	from->call = &request->call;
	if (request->flags & HANDLE_AS_CALLER)
		from->recheck_caller = recheck_caller;
	if ((request->flags & HANDLE_AS_WRITER) && !from->caller.uid)
		from->hints = HINT_KEEP_SET_ID;
	return from;
}

/* The call may have to outlast the request, until the network has let go of its buffer. A close
 * still has to unlock. */
static void abandon(struct kernel_request *request, int error)
{
	fuse_reply_err(request->req, error);
	request->req = NULL;
	list_remove(&request->link);
	if (!(request->flags & HANDLE_AS_CLOSE))
		call_cancel(request->call);
}

static bool caller_has_given_up(const struct kernel_request *request)
{
	if (request->flags & HANDLE_AS_CLOSE)
		return flush_awaits_absent_server(request->call) &&
		       (caller_is_exiting(request->requester.tid) ||
		        caller_is_being_killed(request->requester.tid));
	return caller_is_being_killed(request->requester.tid);
}

static struct kernel_request *find_killed(struct kernel_reader *reader, bool *any_watched)
{
	list_for_each(request, &reader->requests, struct kernel_request, link) {
		if (!request->is_watched)
			continue;
		*any_watched = true;
		if (request->call && caller_has_given_up(request))
			return request;
	}
	return NULL;
}

static void watch_for_kills(struct timer *timer)
{
	struct kernel_reader *reader = container_of(timer, struct kernel_reader, kill_watch);
	bool any_watched = false;

	/* From the start each time, since ending one request can end others. */
	for (struct kernel_request *request; (request = find_killed(reader, &any_watched));)
		abandon(request, EINTR);
	if (any_watched)
		timer_start(reader->loop, timer, KILL_WATCH_NS);
}

static void interrupt_request(struct kernel_request *request)
{
	/* Most requests are over before the first look. */
	watch_caller(request, KILL_WATCH_NS / 10);
	if ((request->flags & HANDLE_INTERRUPTIBLE) && request->call)
		call_cancel(request->call);
}

static void deliver(struct post *post)
{
	struct interrupt *interrupt = container_of(post, struct interrupt, post);

	list_for_each(request, &interrupt->reader->requests, struct kernel_request, link) {
		if (request->unique == interrupt->unique) {
			interrupt_request(request);
			break;
		}
	}
	free(interrupt);
}

void requests_interrupt(struct mount *mount, uint64_t unique)
{
	for (unsigned i = 0; i < mount->reader_count; i++) {
		struct interrupt *interrupt = xcalloc(1, sizeof(*interrupt));

		interrupt->post.run = deliver;
		interrupt->reader = &mount->readers[i];
		interrupt->unique = unique;
		loop_post(mount->readers[i].loop, &interrupt->post);
	}
}

static struct kernel_request *first_with_call(struct kernel_reader *reader)
{
	list_for_each(request, &reader->requests, struct kernel_request, link)
		if (request->call)
			return request;
	return NULL;
}

void requests_abandon(struct kernel_reader *reader)
{
	timer_stop(reader->loop, &reader->kill_watch);
	for (struct kernel_request *request; (request = first_with_call(reader));)
		abandon(request, EIO);
}
