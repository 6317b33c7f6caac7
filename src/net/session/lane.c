/* A request's life: it waits for a slot, then for a path with a credit, then for its reply.
 *
 * It keeps its slot and sequence to the end, which is how the server knows a repeat. It leaves a
 * route only with its reply or after the route's link is fenced, so that the server can no longer
 * reach its buffer. Errors are delivered at the end of the turn, when no list is being walked. */
#include <stdlib.h>

#include "net/session/internal.h"

static bool is_standing(const struct request *request)
{
	return request->flags & REQUEST_STANDING;
}

static void move(struct request *request, enum request_stage stage, struct list *list)
{
	list_remove(&request->link);
	list_append(list, &request->link);
	request->stage = stage;
}

static void take_slot(struct lane *lane, struct request *request, struct slot *slot)
{
	REQUIRE(!slot->request);
	slot->request = request;
	request->slot = (uint16_t)(slot - lane->slots);
	request->sequence = ++lane->sequence;
	request->attempt = 0;
	move(request, STAGE_READY, &lane->ready);
}

static void fill_slots(struct lane *lane)
{
	while (!list_is_empty(&lane->waiting) && !list_is_empty(&lane->free_slots))
		take_slot(lane, list_first(&lane->waiting, struct request, link),
		          list_pop(&lane->free_slots, struct slot, link));
}

static void release_slot(struct lane *lane, struct request *request, bool answered)
{
	struct slot *slot = &lane->slots[request->slot];

	slot->request = NULL;
	if (request->slot == STANDING_SLOT || request->slot > lane->depth)
		return;
	/* The server may still be running an unanswered request, and the next would wait for it. */
	if (answered)
		list_prepend(&lane->free_slots, &slot->link);
	else
		list_append(&lane->free_slots, &slot->link);
}

/* What is counted depends on the request alone, never on the policy that placed it. */
static void count_inflight(struct request *request, int change)
{
	if (!is_standing(request))
		local_counter_add(&request->route->counters.inflight, change);
}

static void leave_route(struct request *request)
{
	if (request->stage == STAGE_SENT)
		count_inflight(request, -1);
	bulk_release(request->route->lane, request);
	request->route = NULL;
	list_remove(&request->link);
}

static void fail_request(struct lane *lane, struct request *request, int error)
{
	if (request->route)
		leave_route(request);
	if (request->stage != STAGE_WAITING)
		release_slot(lane, request, false);
	request->error = error;
	move(request, STAGE_FAILED, &lane->failed);
	loop_defer(lane->loop, &lane->deferred);
}

static struct route *choose_route(struct lane *lane, unsigned *next_turn)
{
	struct candidate candidates[NET_PATHS_MAX];

	for (unsigned i = 0; i < lane->usable_count; i++) {
		const struct route *route = lane->usable[i];

		candidates[i] = (struct candidate){
			.inflight = local_counter_get(&route->counters.inflight),
			.latency_ns = heartbeat_latency_ns(route),
			.blocked = route->is_registering || !channel_can_send(&route->channel),
		};
	}

	int choice =
		policy_choose(lane->session->policy, candidates, lane->usable_count, lane->turn);

	*next_turn = (unsigned)(choice + 1);
	return choice < 0 ? NULL : lane->usable[choice];
}

/* The errors are those of bulk_expose(). */
static int send_request(struct route *route, struct request *request)
{
	struct frame frame = {
		.type = FRAME_REQUEST,
		.slot = request->slot,
		.sequence = request->sequence,
		.attempt = request->attempt + 1,
		.flags = (request->flags & REQUEST_KEEP ? FRAME_KEEP : 0) |
	                 (request->flags & REQUEST_REDO ? FRAME_REDO : 0),
		.body = request->head,
		.body_length = request->head_length,
	};

	REQUIRE(route->state == ROUTE_READY);

	int error = request_has_bulk(request) ? bulk_expose(route, request, &frame) : 0;

	if (error)
		return error;
	if (!channel_send_with(&route->channel, &frame, request->tail, request->tail_length)) {
		bulk_release(route->lane, request);
		return -EAGAIN;
	}
	request->attempt++;
	request->route = route;
	move(request, STAGE_SENT, &route->requests);
	count_inflight(request, +1);
	if (!is_standing(request)) {
		local_counter_add(&route->counters.requests, 1);
		loop_expect_work(route->lane->loop);
	}
	return 0;
}

static struct request *first_ready(struct lane *lane, bool takes_bulk)
{
	list_for_each(request, &lane->ready, struct request, link)
		if (takes_bulk || !request_has_bulk(request))
			return request;
	return NULL;
}

void lane_send_ready(struct lane *lane)
{
	bool has_buffers = true;

	fill_slots(lane);
	for (struct request *request; (request = first_ready(lane, has_buffers));) {
		unsigned next_turn;
		struct route *route = choose_route(lane, &next_turn);

		if (!route)
			break;

		int error = send_request(route, request);

		/* After -EAGAIN, the route is blocked at the next choice. */
		if (!error)
			lane->turn = next_turn;
		else if (error == -ENOBUFS)
			fail_request(lane, request, error);
		else if (error == -EBUSY)
			has_buffers = false;
	}
}

void lane_submit(struct lane *lane, struct request *request)
{
	REQUIRE((size_t)request->head_length + request->tail_length <=
	        (request_has_bulk(request) ? NET_BODY_WITH_BULK_MAX : NET_BODY_MAX));
	list_init(&request->link);
	request->route = NULL;
	request->copy = request->ciphertext = NULL;
	request->canceled = false;
	request->submitted_ns = loop_now_ns(lane->loop);
	move(request, STAGE_WAITING, &lane->waiting);

	if (lane->state != LANE_OPEN) {
		fail_request(lane, request, -ESHUTDOWN);
		return;
	}
	if (is_standing(request))
		take_slot(lane, request, &lane->slots[STANDING_SLOT]);
	lane_send_ready(lane);
	if (request->stage != STAGE_SENT && lane->usable_count && !is_standing(request))
		local_counter_add(
			request->stage == STAGE_READY ? &lane->credit_waits : &lane->slot_waits, 1);
}

void lane_cancel(struct lane *lane, struct request *request)
{
	if (request->stage == STAGE_FAILED)
		return;
	if (!request->route || (is_standing(request) && !request_has_bulk(request))) {
		fail_request(lane, request, -ECANCELED);
		return;
	}
	request->canceled = lane->has_canceled = true;
	loop_defer(lane->loop, &lane->deferred);
}

static void count_bytes(struct route *route, const struct request *request,
                        const struct frame *reply)
{
	uint64_t read = reply->bulk_length, written = 0;

	if (request->direction == BULK_TO_SERVER)
		written = request->bulk_length;
	if (request->inline_direction == BULK_TO_SERVER)
		written += request->inline_length;
	else if (request->inline_direction == BULK_TO_CLIENT)
		read += MIN(request->inline_length, reply->body_length);
	local_counter_add(&route->counters.read_bytes, (int64_t)read);
	local_counter_add(&route->counters.written_bytes, (int64_t)(written - request->overhead));
}

const char *lane_receive_reply(struct route *route, const struct frame *frame)
{
	struct lane *lane = route->lane;
	struct request *request = lane->slots[frame->slot].request;

	if (frame->sequence > lane->sequence)
		return "answered a request that was never sent";
	if (!request || request->sequence != frame->sequence)
		return NULL; /* It was given up. */
	if (request->route != route || request->attempt != frame->attempt)
		return "answered a request on the wrong connection";
	if (frame->bulk_length > (request->direction == BULK_TO_CLIENT ? request->bulk_length : 0))
		return "claimed more data than was asked for";
	if (!bulk_receive(route, request, frame))
		return channel_damage;

	leave_route(request);
	release_slot(lane, request, true);
	if (frame->outcome == OUTCOME_SERVED) {
		if (!is_standing(request))
			count_bytes(route, request, frame);
		request->done(request, 0, frame->body, frame->body_length, frame->bulk_length);
	} else {
		request->done(request,
		              frame->outcome == OUTCOME_UNKNOWN ? -ENOTRECOVERABLE : -EMSGSIZE,
		              NULL, 0, 0);
	}
	return NULL;
}

void lane_review_routes(struct lane *lane)
{
	bool was_up = lane->usable_count > 0;

	lane_for_each_route(route, lane)
		local_counter_set(&route->counters.silent, route->heartbeat.silent);
	/* TCP stands by while RDMA answers. */
	lane->usable_count = 0;
	for (int scheme = SCHEME_RDMA; scheme >= SCHEME_TCP && !lane->usable_count; scheme--)
		lane_for_each_route(route, lane)
			if (route->state == ROUTE_READY && !route->heartbeat.silent &&
			    route->scheme == (enum scheme)scheme)
				lane->usable[lane->usable_count++] = route;
	if (was_up && !lane->usable_count)
		lane->outage_ns = loop_now_ns(lane->loop);
	if (!list_is_empty(&lane->ready) || lane->state == LANE_CLOSING)
		loop_defer(lane->loop, &lane->deferred);
}

/* The server has no record that this was sent. If its slot is gone, it waits ahead of `newer`. */
static void forget_attempts(struct lane *lane, struct request *request, struct list *newer)
{
	unsigned kind = request->flags & (REQUEST_KEEP | REQUEST_REDO);

	if (request->attempt && kind == REQUEST_KEEP) {
		fail_request(lane, request, -ENOTRECOVERABLE);
	} else if (request->slot > lane->depth) {
		release_slot(lane, request, false);
		move(request, STAGE_WAITING, newer);
	}
}

void lane_hold_requests(struct route *route)
{
	list_for_each(request, &route->requests, struct request, link) {
		count_inflight(request, -1);
		request->stage = STAGE_FENCING;
		if (!request->canceled && route->lane->state == LANE_OPEN)
			local_counter_add(&route->counters.failovers, !is_standing(request));
	}
}

void lane_reclaim(struct lane *lane, struct route *route)
{
	struct list *newer_ready = lane->ready.next, *newer_waiting = lane->waiting.next;

	list_for_each(request, &route->requests, struct request, link) {
		if (request->canceled || lane->state != LANE_OPEN) {
			fail_request(lane, request, request->canceled ? -ECANCELED : -ESHUTDOWN);
			continue;
		}
		leave_route(request);
		move(request, STAGE_READY, newer_ready);
		if (route->welcome.epoch != lane->epoch)
			forget_attempts(lane, request, newer_waiting);
	}
	loop_defer(lane->loop, &lane->deferred);
}

static void set_depth(struct lane *lane, unsigned depth)
{
	for (; lane->depth > depth; lane->depth--)
		list_remove(&lane->slots[lane->depth].link);
	while (lane->depth < depth)
		if (!lane->slots[++lane->depth].request)
			list_append(&lane->free_slots, &lane->slots[lane->depth].link);
}

void lane_adopt(struct lane *lane, const struct net_id *server, const struct welcome *welcome)
{
	const struct session_config *config = &lane->session->config;
	struct server_identity identity = {
		.server = *server,
		.boot = welcome->boot,
		.incarnation = welcome->incarnation,
		.revision = welcome->revision,
	};

	if (welcome->incarnation == lane->incarnation && welcome->epoch == lane->epoch)
		return;
	lane_for_each_route(route, lane)
		if (route->state == ROUTE_READY)
			route_fail(route, -ECONNRESET, "the server has begun this session anew");
	set_depth(lane, welcome->queue_depth);
	heartbeat_start(lane, welcome->session_timeout_ms);
	struct list *newer = lane->waiting.next;

	if (welcome->epoch != lane->epoch)
		list_for_each(request, &lane->ready, struct request, link)
			forget_attempts(lane, request, newer);
	lane->incarnation = welcome->incarnation;
	lane->epoch = welcome->epoch;
	if (config->greeted)
		config->greeted(config->owner, lane->index, &identity);
}

static bool has_timed_out(const struct lane *lane, const struct request *request)
{
	uint64_t timeout_ns = lane->session->config.outage_timeout_ms * NS_PER_MS;

	return timeout_ns && !lane->usable_count &&
	       !(request->flags & (REQUEST_NO_TIMEOUT | REQUEST_STANDING)) &&
	       loop_now_ns(lane->loop) >= MAX(request->submitted_ns, lane->outage_ns) + timeout_ns;
}

static void give_up_on_route(struct lane *lane, struct route *route)
{
	list_for_each(request, &route->requests, struct request, link) {
		if (!request->canceled && !has_timed_out(lane, request))
			continue;
		/* Left on a link that came back to life, a change could undo a later one. */
		if (request_has_bulk(request) || (request->flags & REQUEST_KEEP)) {
			route_fail(route, -ETIMEDOUT, "no answer, and a request could not wait");
			return;
		}
		fail_request(lane, request, request->canceled ? -ECANCELED : -ETIMEDOUT);
	}
}

static void time_out_queue(struct lane *lane, struct list *queue)
{
	list_for_each(request, queue, struct request, link)
		if (has_timed_out(lane, request))
			fail_request(lane, request, -ETIMEDOUT);
}

void lane_give_up_requests(struct lane *lane)
{
	lane_for_each_route(route, lane)
		if (route->heartbeat.silent)
			give_up_on_route(lane, route);
	if (!lane->usable_count && lane->session->config.outage_timeout_ms) {
		time_out_queue(lane, &lane->ready);
		time_out_queue(lane, &lane->waiting);
	}
}

static void finish_closing(struct lane *lane)
{
	lane_for_each_route(route, lane)
		if (route->state != ROUTE_IDLE || route->is_fencing)
			return;
	lane->state = LANE_CLOSED;
	session_lane_closed(lane->session);
}

static void run_deferred(struct task *task)
{
	struct lane *lane = container_of(task, struct lane, deferred);

	if (lane->has_canceled) {
		lane->has_canceled = false;
		lane_give_up_requests(lane);
	}
	for (struct request *request; (request = list_pop(&lane->failed, struct request, link));)
		request->done(request, request->error, NULL, 0, 0);
	lane_send_ready(lane);
	if (lane->state == LANE_CLOSING)
		finish_closing(lane);
}

static void start_closing(struct lane *lane)
{
	lane->state = LANE_CLOSING;
	timer_stop(lane->loop, &lane->beat);
	list_for_each(request, &lane->ready, struct request, link)
		fail_request(lane, request, -ESHUTDOWN);
	list_for_each(request, &lane->waiting, struct request, link)
		fail_request(lane, request, -ESHUTDOWN);
	lane_for_each_route(route, lane)
		route_say_goodbye(route);
	loop_defer(lane->loop, &lane->deferred);
}

static void woken(struct post *post)
{
	struct lane *lane = container_of(post, struct lane, wake);

	if (lane->state == LANE_OPEN && !paths_apply(lane))
		start_closing(lane);
}

int lane_new(struct session *session, unsigned index, struct failure *failure)
{
	const struct session_config *config = &session->config;
	struct loop *loop = config->loops[index];
	struct pool *pool;
	int error = pool_new(loop, config->pool_size, &pool);

	if (error)
		return fail(failure, error, "cannot allocate %zu KiB of buffers: %s",
		            config->pool_size / KIB, error_text(error));

	struct lane *lane = xcalloc(1, sizeof(*lane));

	lane->session = session;
	lane->index = index;
	lane->loop = loop;
	lane->pool = pool;
	lane->wake.run = woken;
	lane->deferred.run = run_deferred;
	lane->outage_ns = loop_now_ns(loop);
	list_init(&lane->free_slots);
	list_init(&lane->waiting);
	list_init(&lane->ready);
	list_init(&lane->failed);
	transports_make(lane->transports, config->transports, loop, pool, config->tos);
	heartbeat_start(lane, 0);
	session->lanes[index] = lane;
	return 0;
}

void lane_free(struct lane *lane)
{
	if (!lane)
		return;
	lane_for_each_route(route, lane) {
		REQUIRE(route->state == ROUTE_IDLE && !route->is_fencing);
		explicit_bzero(&route->key, sizeof(route->key));
		free(route);
	}
	timer_stop(lane->loop, &lane->beat);
	task_cancel(&lane->deferred);
	transports_free(lane->transports);
	pool_free(lane->pool);
	pool_free(lane->ciphertext_pool);
	free(lane->plaintext);
	free(lane);
}

struct pool *lane_pool(struct lane *lane)
{
	return lane->pool;
}

void lane_forget_region(struct lane *lane, struct region *region, struct fence *fence)
{
	region->forgotten = fence;
	if (region_is_registered(region))
		lane->transports[SCHEME_RDMA]->ops->forget_region(region);
	else
		fence->done(fence);
}

unsigned lane_usable_paths(const struct lane *lane)
{
	return lane->usable_count;
}

size_t lane_inflight(const struct lane *lane)
{
	size_t count = 0;

	for (unsigned i = 0; i < lane->usable_count; i++)
		count += local_counter_get(&lane->usable[i]->counters.inflight);
	return count;
}
