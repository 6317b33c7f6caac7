/* One lane's connection on one path: dial, HELLO, perhaps TLS, PROOF, ready. Whatever goes wrong at
 * any step ends in route_fail(), which closes the link. The next is dialled only after that one's
 * fence. */
#include <stdarg.h>
#include <stdio.h>

#include "net/session/internal.h"

#define BACKOFF_FIRST_NS (50 * NS_PER_MS)
#define BACKOFF_DOUBLINGS 5u
#define GUESS_DOUBLINGS 9u       /* most guesses that fail will never work */
#define STABLE_NS (2 * NS_PER_S) /* a connection that lasts this long clears the back-off */
#define TCP_DIAL_NS (5 * NS_PER_S)
#define SHORT_DIAL_NS (2200 * NS_PER_MS)
#define LONG_DIAL_NS (8 * NS_PER_S)
#define SETUP_MAX_NS (120 * NS_PER_S)
#define HANDSHAKE_NS (10 * NS_PER_S)
#define GOODBYE_NS NS_PER_S
#define QUICK_RETRIES 5u

static const unsigned route_moves[ROUTE_STATE_COUNT] = {
	[ROUTE_IDLE] = BIT(ROUTE_IDLE) | BIT(ROUTE_BACKOFF) | BIT(ROUTE_DIALING),
	[ROUTE_BACKOFF] = BIT(ROUTE_IDLE) | BIT(ROUTE_DIALING),
	[ROUTE_DIALING] = BIT(ROUTE_IDLE) | BIT(ROUTE_GREETING),
	[ROUTE_GREETING] = BIT(ROUTE_IDLE) | BIT(ROUTE_SECURING) | BIT(ROUTE_PROVING),
	[ROUTE_SECURING] = BIT(ROUTE_IDLE) | BIT(ROUTE_PROVING),
	[ROUTE_PROVING] = BIT(ROUTE_IDLE) | BIT(ROUTE_REGISTERING),
	[ROUTE_REGISTERING] = BIT(ROUTE_IDLE) | BIT(ROUTE_READY),
	[ROUTE_READY] = BIT(ROUTE_IDLE),
};

static void enter(struct route *route, enum route_state next)
{
	REQUIRE(route_moves[route->state] & BIT(next));
	REQUIRE(next != ROUTE_IDLE || !route->channel.link);
	route->state = next;
}

static uint64_t now_ns(const struct route *route)
{
	return loop_now_ns(route->lane->loop);
}

static void rest(struct route *route, uint64_t delay_ns)
{
	enter(route, ROUTE_BACKOFF);
	timer_start(route->lane->loop, &route->timer, delay_ns);
}

/* The delay counts from the start of the failed attempt, so one that hung is followed at once. */
static void back_off(struct route *route, uint64_t spent_ns)
{
	unsigned doublings =
		MIN(route->backoff, route->is_guess ? GUESS_DOUBLINGS : BACKOFF_DOUBLINGS);
	uint64_t delay_ns = BACKOFF_FIRST_NS << doublings;
	uint64_t jitter;

	loop_random(route->lane->loop, &jitter, sizeof(jitter));
	delay_ns -= jitter % (delay_ns / 2);
	route->backoff = doublings + 1;
	rest(route, delay_ns - MIN(spent_ns, delay_ns));
}

void route_start(struct route *route)
{
	route->address = route->addresses_tried = route->failed_attempts = route->backoff = 0;
	rest(route, 0);
}

static void fenced(struct fence *fence)
{
	struct route *route = container_of(fence, struct route, fence);

	route->is_fencing = false;
	lane_reclaim(route->lane, route);
	if (route->state == ROUTE_BACKOFF && !timer_is_running(&route->timer))
		timer_start(route->lane->loop, &route->timer, 0);
}

void route_stop(struct route *route)
{
	timer_stop(route->lane->loop, &route->timer);
	if (route->channel.link) {
		route->is_fencing = true;
		lane_hold_requests(route);
		channel_close(&route->channel, &route->fence);
	}
	enter(route, ROUTE_IDLE);
	route->heartbeat = (struct heartbeat){0};
	route->owes_goodbye = route->is_registering = false;
	local_counter_set(&route->counters.rtt_ns, 0);
	lane_review_routes(route->lane);
}

static void connection_lost(struct route *route, int error, const char *reason)
{
	if (now_ns(route) - route->since_ns >= STABLE_NS)
		route->backoff = 0;
	if (paths_report_down(route, error, reason))
		back_off(route, 0);
}

static void attempt_failed(struct route *route, int error, const char *reason)
{
	if (error == -EAGAIN && !route->failed_attempts && route->quick_retries++ < QUICK_RETRIES) {
		rest(route, 0);
		return;
	}
	route->quick_retries = 0;
	/* A refusal from one of a name's addresses says more than silence from another. */
	if (!route->addresses_tried || route->error != -EACCES) {
		route->error = error;
		snprintf(route->reason, sizeof(route->reason), "%s", reason);
	}
	route->address = (route->address + 1) % route->address_count;
	if (++route->addresses_tried < route->address_count) {
		rest(route, 0);
		return;
	}
	route->addresses_tried = 0;
	route->failed_attempts++;
	if (paths_report_down(route, route->error, route->reason))
		back_off(route, now_ns(route) - route->since_ns);
}

void route_fail(struct route *route, int error, const char *format, ...)
{
	bool was_ready = route->state == ROUTE_READY;
	char reason[REASON_MAX];
	va_list arguments;

	/* First, since the words may be the link's. */
	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);

	route_stop(route);
	if (route->lane->state != LANE_OPEN)
		return;
	if (was_ready)
		connection_lost(route, error, reason);
	else
		attempt_failed(route, error, reason);
}

static void fail_protocol(struct route *route, const char *violation)
{
	bool is_damage = violation == channel_damage;

	local_counter_add(&route->counters.integrity_errors, is_damage);
	route_fail(route, is_damage ? -EBADMSG : -EPROTO, "the server %s", violation);
}

static void send_step(struct route *route, enum frame_type type, const struct writer *body,
                      enum route_state next)
{
	REQUIRE(!body->failed);
	if (channel_send(&route->channel, type, body->start, body->length))
		enter(route, next);
	else
		route_fail(route, -ENOBUFS, "no room to send the handshake");
}

static void link_established(void *owner)
{
	struct route *route = owner;
	struct lane *lane = route->lane;
	uint8_t body[NET_BODY_MAX];
	struct writer writer = writer_of(body, sizeof(body));
	struct hello hello = {
		.oldest_version = NET_VERSION,
		.newest_version = NET_VERSION,
		.insists = lane->session->config.encrypt,
		.revision = lane->session->config.revision,
		.path = (uint8_t)route->index,
		.dial = ++lane->dials,
	};

	memcpy(hello.target, lane->session->target, sizeof(hello.target));
	memcpy(hello.label, lane->session->label, sizeof(hello.label));
	loop_random(lane->loop, hello.nonce, sizeof(hello.nonce));
	handshake_hint_key(&route->key, &hello, hello.key_hint);
	handshake_write_hello(&route->handshake, &writer, &hello);
	route->heartbeat.ping_ns = now_ns(route);
	timer_start(lane->loop, &route->timer, HANDSHAKE_NS);
	send_step(route, FRAME_HELLO, &writer, ROUTE_GREETING);
}

static void send_proof(struct route *route)
{
	uint8_t body[MAC_SIZE + KEY_SIZE];
	struct writer writer = writer_of(body, sizeof(body));

	handshake_write_proof(&route->handshake, &writer, &route->key,
	                      &route->lane->session->token);
	send_step(route, FRAME_PROOF, &writer, ROUTE_PROVING);
}

static void receive_tls(struct route *route, struct reader flight)
{
	if (!channel_step_tls(&route->channel, flight))
		fail_protocol(route, channel_damage);
	else if (route->channel.cipher)
		send_proof(route);
}

static void start_tls(struct route *route)
{
	struct key shared = handshake_tls_key(&route->handshake, &route->key);

	route->channel.tls = tls_new(&shared, false);
	explicit_bzero(&shared, sizeof(shared));
	enter(route, ROUTE_SECURING);
	receive_tls(route, (struct reader){0});
}

static void receive_challenge(struct route *route, struct reader reader)
{
	struct challenge challenge;
	struct failure failure;

	if (handshake_read_challenge(&route->handshake, reader, &challenge)) {
		fail_protocol(route, "sent a malformed challenge");
		return;
	}
	route->server = challenge.server;
	/* A stand-in until the first ping, not a sample: accepting can keep a server busy. */
	route->heartbeat.latency.smoothed_ns = now_ns(route) - route->heartbeat.ping_ns;

	int error = paths_check_server(route, &failure);

	if (error)
		route_fail(route, error, "%s", failure.text);
	else if (challenge.encrypts)
		start_tls(route);
	else if (route->lane->session->config.encrypt)
		route_fail(route, -EACCES,
		           "this mount has encrypt=yes, and the server did not agree to encrypt: "
		           "if it is of release 0.1.0, upgrade the server first");
	else
		send_proof(route);
}

static void become_ready(struct route *route)
{
	struct lane *lane = route->lane;

	timer_stop(lane->loop, &route->timer);
	route->incarnation = route->welcome.incarnation;
	route->since_ns = now_ns(route);
	route->addresses_tried = route->failed_attempts = route->quick_retries = 0;
	lane_adopt(lane, &route->server, &route->welcome);

	channel_open(&route->channel);
	enter(route, ROUTE_READY);
	heartbeat_route_ready(route);
	lane_review_routes(lane);
	lane_send_ready(lane);
}

static void finish_handshake(struct route *route)
{
	struct failure failure;
	int error = bulk_expose_pool(route);

	if (error == -EINPROGRESS)
		return;
	if (error)
		failure_set(&failure, "cannot allocate buffers: %s", error_text(error));
	else
		error = paths_admit(route, &route->welcome, &failure);
	if (!error) {
		become_ready(route);
	} else if (error == -EAGAIN || error == -ECANCELED) {
		route_stop(route);
		if (error == -EAGAIN)
			rest(route, 0);
	} else {
		route_fail(route, error, "%s", failure.text);
	}
}

static void receive_welcome(struct route *route, struct reader reader)
{
	int error = handshake_read_welcome(&route->handshake, reader, &route->key, &route->welcome);

	if (error) {
		route_fail(route, error, "the server %s",
		           error == -EACCES ? "could not prove that it has the key"
		                            : "sent a malformed welcome");
		return;
	}
	if (route->welcome.revision < route->lane->session->config.revision) {
		route_fail(route, -EACCES, SERVER_IS_TOO_OLD);
		return;
	}
	enter(route, ROUTE_REGISTERING);
	finish_handshake(route);
}

static void flush(struct route *route)
{
	if (route->owes_goodbye)
		route->owes_goodbye = !channel_send(&route->channel, FRAME_GOODBYE, NULL, 0);
	heartbeat_send_ping(route);
	lane_send_ready(route->lane);
	channel_return_credits(&route->channel);
}

static void receive_when_ready(struct route *route, const struct frame *frame)
{
	const char *violation = NULL;

	heartbeat_heard(route);
	if (frame->type == FRAME_REPLY)
		violation = lane_receive_reply(route, frame);
	else if (frame->type == FRAME_PONG)
		violation =
			heartbeat_receive_pong(route) ? NULL : "answered a ping that was not sent";
	else if (frame->type != FRAME_CREDIT)
		violation = "sent an unexpected message";

	if (violation)
		fail_protocol(route, violation);
	else
		flush(route);
}

static void link_received(void *owner, const void *message, size_t length)
{
	struct route *route = owner;
	struct frame frame;
	_Alignas(max_align_t) uint8_t plain[NET_MESSAGE_MAX];
	const char *violation = channel_receive(&route->channel, message, length, plain, &frame);

	if (violation)
		fail_protocol(route, violation);
	else if (frame.type == FRAME_REFUSE && !frame.body_length)
		route_fail(route, -EAGAIN, "the server's encrypt setting has changed");
	else if (frame.type == FRAME_REFUSE)
		route_fail(route, route->state >= ROUTE_REGISTERING ? -ECONNRESET : -EACCES, "%.*s",
		           (int)frame.body_length, (const char *)frame.body);
	else if (route->state == ROUTE_READY)
		receive_when_ready(route, &frame);
	else if (route->state == ROUTE_GREETING && frame.type == FRAME_CHALLENGE)
		receive_challenge(route, reader_of(frame.body, frame.body_length));
	else if (route->state == ROUTE_SECURING && frame.type == FRAME_TLS)
		receive_tls(route, reader_of(frame.body, frame.body_length));
	else if (route->state == ROUTE_PROVING && frame.type == FRAME_WELCOME)
		receive_welcome(route, reader_of(frame.body, frame.body_length));
	else
		fail_protocol(route, "sent an unexpected message");
}

static void link_writable(void *owner)
{
	struct route *route = owner;

	route->channel.full = false;
	if (route->state == ROUTE_READY)
		flush(route);
}

static void link_registered(void *owner)
{
	struct route *route = owner;

	route->is_registering = false;
	if (route->state == ROUTE_REGISTERING)
		finish_handshake(route);
	else
		flush(route);
}

static void link_progressed(void *owner)
{
	struct route *route = owner;

	if (route->state == ROUTE_READY)
		heartbeat_heard(route);
}

static void *link_locate(void *owner, uint32_t tag, uint64_t offset, uint32_t length,
                         enum bulk_direction direction)
{
	return bulk_locate(owner, tag, offset, length, direction);
}

static void link_failed(void *owner, int error, const char *reason)
{
	struct route *route = owner;

	/* The transport's own headers have no tag. */
	if (route->channel.cipher && error == -EPROTO)
		fail_protocol(route, channel_damage);
	else
		route_fail(route, error, "%s", reason);
}

static const struct link_events route_events = {
	.established = link_established,
	.received = link_received,
	.writable = link_writable,
	.registered = link_registered,
	.progressed = link_progressed,
	.locate = link_locate,
	.failed = link_failed,
};

/* A mended path should be found within about two seconds. TCP repeats its SYN that often for the
 * first five. RDMA's connection manager repeats itself only after four, so its attempts are cut
 * short. But a loaded machine needs longer: a working path's round trip shows by how much, and
 * where there is none, the first attempt and every eighth are long. */
static uint64_t dial_timeout_ns(const struct route *route)
{
	const struct lane *lane = route->lane;

	if (route->scheme == SCHEME_TCP)
		return TCP_DIAL_NS;
	if (!route->failed_attempts && !route->incarnation)
		return LONG_DIAL_NS;
	if (lane->usable_count)
		return MIN(SHORT_DIAL_NS + 16 * heartbeat_latency_ns(lane->usable[0]),
		           LONG_DIAL_NS);
	return route->failed_attempts % 8 == 7 ? LONG_DIAL_NS : SHORT_DIAL_NS;
}

static void dial(struct route *route)
{
	struct lane *lane = route->lane;
	struct transport *transport = lane->transports[route->scheme];
	struct link_intro intro = intro_make(&lane->session->id, lane->index);
	struct link *link = NULL;
	struct failure failure;
	int error;

	if (route->is_fencing)
		return;
	if (!route->addresses_tried)
		route->since_ns = now_ns(route);
	enter(route, ROUTE_DIALING);
	handshake_init(&route->handshake, &intro);
	if (transport)
		error = transport->ops->dial(transport, &route->addresses[route->address],
		                             &route->from, &intro, &route_events, route, &link,
		                             &failure);
	else
		error = fail(&failure, -ENODEV, "%s is not available", scheme_name(route->scheme));
	if (error) {
		route_fail(route, error, "%s", failure.text);
		return;
	}
	route->channel.link = link;
	timer_start(lane->loop, &route->timer, dial_timeout_ns(route));
}

/* Giving up on a slow device or machine would only add to its work. */
static void check_dial(struct route *route)
{
	uint64_t timeout_ns = dial_timeout_ns(route), asked_ns = route->channel.link->asked_ns;
	uint64_t due_ns = MIN(asked_ns, route->since_ns + SETUP_MAX_NS) + timeout_ns;

	if (asked_ns && now_ns(route) < due_ns)
		timer_start(route->lane->loop, &route->timer,
		            MIN(due_ns - now_ns(route), timeout_ns));
	else
		route_fail(route, -ETIMEDOUT, "connection timed out");
}

static void timer_fired(struct timer *timer)
{
	struct route *route = container_of(timer, struct route, timer);

	if (route->state == ROUTE_BACKOFF)
		dial(route);
	else if (route->state == ROUTE_DIALING)
		check_dial(route);
	else
		route_fail(route, -ETIMEDOUT, "the handshake timed out");
}

struct route *route_new(struct lane *lane, unsigned index)
{
	struct route *route = xcalloc(1, sizeof(*route));

	route->lane = lane;
	route->index = index;
	route->timer.fire = timer_fired;
	route->fence.done = fenced;
	list_init(&route->requests);
	return route;
}

void route_say_goodbye(struct route *route)
{
	if (route->state != ROUTE_READY || route->heartbeat.silent) {
		route_stop(route);
		return;
	}
	/* The server answers by hanging up. Closing first could lose the message. */
	route->owes_goodbye = true;
	timer_start(route->lane->loop, &route->timer, GOODBYE_NS);
	flush(route);
}
