/* Checking that a call reaches what its path names now, and not what the kernel has cached.
 *
 * Another mount's change returns only once our kernel has dropped the name, so any walk that used
 * the name began before that, and is in order. That leaves the changes that did not wait: a local
 * program's, and those that found us behind. Only the server knows which they were. So the request
 * says up to which notice its path is good, and the server refuses it if such a change came later.
 * The server also checks the call's last name, since a local program's change may have no notice
 * yet. */
#include "client/cache/names.h"
#include "client/cache/retries.h"
#include "client/call/internal.h"

/* A thread with no id gets its refusal only once the doubt is over, so that is kept short. */
#define BLIND_WALK_NS (40 * NS_PER_MS)
#define DOUBT_MAX_NS (3 * NS_PER_S)
#define NOTICE_NS NS_PER_S

static bool is_on_name(const struct call *call)
{
	return op_table[call->request.op].request_fields & HAS_NAME;
}

static bool has_two_names(const struct call *call)
{
	return op_table[call->request.op].request_fields & HAS_NAME2;
}

/* The last step of the call's walk, which for a rename is its target. */
static struct node *last_node(const struct call *call)
{
	return has_two_names(call) ? call->node2 : call->node;
}

static struct span last_name(const struct call *call)
{
	return has_two_names(call) ? call->request.name2
	       : is_on_name(call)  ? call->request.name
	                           : NO_NAME;
}

void call_check_path(struct call *call)
{
	struct client *client = call->lane->client;
	struct path_check *check = &call->check;

	check->attempt = (uint8_t)retries_classify(client, call->tid, last_node(call),
	                                           last_name(call), &check->since);
	check->is_wanted = check->attempt != ATTEMPT_RETRY && client_takes_grants(client);
	if (check->attempt != ATTEMPT_EITHER)
		check->since = 0;
	check->walked_ns = loop_clock_ns(call->lane->loop);
}

static uint64_t path_is_good_until(const struct call *call, uint64_t walked_ns)
{
	struct client *client = call->lane->client;
	uint64_t window_ns = call->tid ? WALK_NS : BLIND_WALK_NS;
	uint64_t number = names_path_is_good_until(client, call->node, walked_ns, window_ns,
	                                           call->check.since);

	if (has_two_names(call))
		number = MIN(number, names_path_is_good_until(client, call->node2, walked_ns,
		                                              window_ns, call->check.since));
	return number;
}

void checks_add(struct call *call)
{
	struct client *client = call->lane->client;
	struct file_request *request = &call->request;
	struct path_check *check = &call->check;
	/* In this order, since a lost name becomes a loss before its notice counts as heard. */
	uint64_t heard = cache_last_heard(client);
	bool has_aliases = false;

	if (!is_on_name(call) && check->attempt == ATTEMPT_FIRST) {
		names_lock(client);
		check->of_name = names_is_granted(client, call->node);
		has_aliases = call->node->has_aliases;
		names_unlock(client);
	}

	uint64_t good_until = path_is_good_until(call, check->walked_ns);

	/* Only a new walk checks the name that it came by. */
	if (has_aliases && call->tid && (request_traits(request) & OP_MODIFIES))
		good_until = 0;
	check->is_suspect = good_until != PATH_IS_GOOD;
	request->hints |= check->of_name ? HINT_CHECK_PLACE : 0;
	/* What changes after the call began is no concern of its. */
	if (check->is_suspect || !check->unheard || heard < check->unheard) {
		request->hints |= HINT_CHECK_PATH;
		request->last_notice = check->is_suspect ? good_until : MAX(heard, check->since);
	}
}

static void heard_more(struct cache_wait *wait)
{
	call_dispatch(call_of_wait(wait));
}

void checks_hear_more(struct call *call)
{
	if (call->check.is_suspect) {
		call_end(call, -ESTALE);
		return;
	}
	if (!call->check.unheard)
		call->check.unheard = call->reply.last_notice;
	if (!cache_await_notices(call_wait(call, heard_more), call->request.last_notice, NOTICE_NS))
		call_dispatch(call);
}

/* The retry of a thread with no id is checked too, so nothing may be in doubt by then. But the
 * kernel has locked the directory of a call on a name, and expires nothing there meanwhile. */
static void await_certainty(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);
	struct client *client = call->lane->client;
	uint64_t patience_ns = is_on_name(call) ? 2 * BLIND_WALK_NS : DOUBT_MAX_NS;
	uint64_t now_ns = loop_now_ns(call->lane->loop);

	/* The retry may come to an object that has lost another name, as in a swap. */
	if (cache_last_dropped(client, false) < call->reply.last_notice)
		call->check.unsettled_ns = now_ns;
	if (!call->is_cancelled && !client->closing &&
	    now_ns < call->check.refused_ns + patience_ns &&
	    (now_ns < call->check.unsettled_ns + BLIND_WALK_NS * 5 / 4 ||
	     path_is_good_until(call, now_ns) != PATH_IS_GOOD)) {
		timer_start(call->lane->loop, timer, BLIND_WALK_NS / 4);
		return;
	}
	retries_expect(client, 0, last_node(call), last_name(call), true, call->reply.last_notice);
	call_conclude(call);
}

void checks_conclude_stale(struct call *call)
{
	struct client *client = call->lane->client;

	if (call->tid || !call->check.is_wanted) {
		retries_expect(client, call->tid, last_node(call), last_name(call),
		               call->check.is_wanted, call->reply.last_notice);
		call_conclude(call);
		return;
	}
	if (call->check.of_name && call->reply.status != STATUS_UNHEARD)
		names_refute(client, call->node);
	call->check.refused_ns = call->check.unsettled_ns = loop_now_ns(call->lane->loop);
	call->timer.fire = await_certainty;
	await_certainty(&call->timer);
}
