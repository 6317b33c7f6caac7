/* Checking that a call reaches what its path names now, and not what the kernel has cached. */
#include "client/cache/retries.h"
#include "client/call/internal.h"

static bool is_on_name(const struct call *call)
{
	return op_table[call->request.op].request_fields & HAS_NAME;
}

void call_check_names(struct call *call)
{
	struct client *client = call->lane->client;
	const struct file_request *request = &call->request;

	/* The last name of a rename's walk is its target. */
	if (request->op == OP_RENAME)
		call->checks = retries_choose_checks(client, call->tid, call->node2, request->name2,
		                                     &call->walked);
	else
		call->checks = retries_choose_checks(
			client, call->tid, call->node,
			is_on_name(call) ? request->name : (struct span){0}, &call->walked);
	/* One that has waited for the file's lock can have come by a name of long ago. */
	if (!call->tid && (request->change.bits & CHANGE_SIZE))
		call->checks |= CHECK_PLACE;
}

static bool path_is_in_doubt(struct call *call)
{
	struct client *client = call->lane->client;
	/* A needless refusal costs a first try only a walk, so its own may have been slow. */
	bool is_strict =
		(call->checks & CHECK_FIRST_TRY) && (request_traits(&call->request) & OP_MODIFIES);
	uint64_t slack_ns = call->checks & CHECK_FIRST_TRY ? LATE_WAKE_NS : 0;

	/* Only a new walk checks the name that it came by. */
	if (is_strict && !is_on_name(call) && cache_has_second_names(call->node))
		return true;
	if (call->walked.asked.stamp)
		return cache_path_raced(client, call->walked.asked,
		                        is_on_name(call) ? call->node : call->node->parent);
	if (cache_links_are_in_doubt(
		    client,
		    is_on_name(call) && (!call->tid || call->refused_ns) ? call->node : NULL,
		    is_strict ? slack_ns : 0))
		return true;
	if (!is_on_name(call))
		return cache_path_is_in_doubt(client, is_strict ? call->node : call->node->parent,
		                              slack_ns);
	return cache_path_is_in_doubt(client, call->node, slack_ns) ||
	       (call->node2 && cache_path_is_in_doubt(client, call->node2, slack_ns));
}

bool checks_add(struct call *call)
{
	struct client *client = call->lane->client;
	struct file_request *request = &call->request;
	bool opens = request->op == OP_OPEN || request->op == OP_CREATE;
	unsigned checks = call->checks;

	client_lock(client);

	bool in_doubt = (checks & CHECK_PATH) && path_is_in_doubt(call);

	request->last_notice = cache_last_heard(client);
	client_unlock(client);
	/* A notice since the walk may be of a name that was only made. The server knows if any was
	 * lost. */
	if (in_doubt && call->walked.heard && !call->unheard && (checks & CHECK_UNHEARD) &&
	    (call->lane->features & FEATURE_NAME_CHECKS)) {
		request->last_notice = call->walked.heard;
		in_doubt = false;
	}
	if (opens)
		request->flags &= ~(uint32_t)OPEN_CHECK;
	if (call->lane->features & FEATURE_NAME_CHECKS) {
		request->hints |= checks & CHECK_UNHEARD ? HINT_CHECK_PATH : 0;
		request->hints |=
			(checks & CHECK_PLACE) && !is_on_name(call) ? HINT_CHECK_PLACE : 0;
		if (!(checks & CHECK_FIRST_TRY))
			request->cached_size = 0;
	} else if ((checks & CHECK_PLACE) && opens) {
		request->flags |= OPEN_CHECK;
	}
	return !in_doubt;
}

void checks_note_end(struct call *call)
{
	struct client *client = call->lane->client;

	if (loop_now_ns(call->lane->loop) < call->started_ns + LATE_WAKE_NS ||
	    call->request.op == OP_NOTICES || call->request.op == OP_LOCK)
		return;
	client_lock(client);
	retries_note_outage(client, call->started_ns);
	if (!call->is_ours && (call->request.op == OP_LOOKUP || call->request.op == OP_GETATTR))
		cache_walks_were_held(client);
	client_unlock(client);
}

static bool has_heard(struct call *call)
{
	client_lock(call->lane->client);

	bool heard = cache_last_heard(call->lane->client) >= call->unheard;

	client_unlock(call->lane->client);
	return heard;
}

/* What changes after the call began is no concern of its. */
static void heard_more(struct call *call)
{
	if (has_heard(call))
		call->checks &= ~CHECK_UNHEARD;
	call_dispatch(call);
}

void checks_await_notices(struct call *call)
{
	struct client *client = call->lane->client;

	if (!call->unheard)
		call->unheard = call->reply.last_notice;
	client_lock(client);

	bool waits = cache_last_heard(client) == call->request.last_notice &&
	             call_wait(call, NULL, LATE_WAKE_NS, heard_more);

	client_unlock(client);
	if (!waits)
		heard_more(call);
}

/* Its second try will be checked too, so the kernel must have dropped what is outdated by then. */
static void await_certainty(struct call *call)
{
	struct client *client = call->lane->client;

	client_lock(client);

	/* The kernel holds the directory of a call on a name, and expires nothing there meanwhile.
	 */
	uint64_t patience_ns = is_on_name(call) && cache_names_are_due(call->node)
	                               ? 2 * WAKE_NS
	                               : 3 * LATE_WAKE_NS;
	bool waits = !call->cancelled && !client->closing &&
	             loop_now_ns(call->lane->loop) < call->refused_ns + patience_ns &&
	             (path_is_in_doubt(call) || cache_path_is_in_doubt(client, call->node, 0)) &&
	             call_wait(call, NULL, WAKE_NS / 2, await_certainty);

	if (!waits && is_on_name(call) && !call->tid)
		cache_excuse_links(call->node);
	client_unlock(client);
	if (!waits)
		call_conclude(call);
}

void checks_conclude_stale(struct call *call)
{
	client_lock(call->lane->client);
	retries_expect(call->lane->client, call->tid,
	               call->checks && !is_on_name(call) ? call->node : NULL, call->checks);
	client_unlock(call->lane->client);
	call->refused_ns = loop_now_ns(call->lane->loop);
	call->walked = (struct fresh_walk){0};
	if (call->checks && !(call->checks & CHECK_FIRST_TRY))
		await_certainty(call);
	else
		call_conclude(call);
}
