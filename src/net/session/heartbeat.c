/* Every ready route is pinged at each beat, unless its last ping is still out.
 *
 * Silence is counted in beats, not by the clock, so time that this process spent stopped or starved
 * is not held against anyone. A silent route gets no new requests. It loses those it has when the
 * server is known to be running, by being heard elsewhere; otherwise only after a long wait. */
#include "net/session/internal.h"

#define ALL_SILENT_MS 10000u
#define BEATS_PER_TIMEOUT 4u
/* Hearing another route once may be a stalled server waking up, with this one's answer next. */
#define ALIVE_BEATS_NEEDED 2u

static uint64_t quiet_ms(const struct route *route)
{
	return (uint64_t)route->heartbeat.quiet_beats * route->lane->beat_ms;
}

static void drop_silent(struct route *route)
{
	route_fail(route, -ETIMEDOUT, "no answer for %llu ms",
	           (unsigned long long)quiet_ms(route) + route->lane->beat_ms);
}

void heartbeat_send_ping(struct route *route)
{
	if (route->heartbeat.ping == PING_WANTED &&
	    channel_send(&route->channel, FRAME_PING, NULL, 0))
		route->heartbeat.ping = PING_SENT;
}

static void ping(struct route *route)
{
	if (route->heartbeat.ping == PING_NONE) {
		route->heartbeat.ping = PING_WANTED;
		route->heartbeat.ping_ns = loop_now_ns(route->lane->loop);
	}
	heartbeat_send_ping(route);
}

bool heartbeat_receive_pong(struct route *route)
{
	struct heartbeat *heartbeat = &route->heartbeat;

	if (heartbeat->ping != PING_SENT)
		return false;
	heartbeat->ping = PING_NONE;
	latency_add(&heartbeat->latency, loop_now_ns(route->lane->loop) - heartbeat->ping_ns);
	local_counter_set(&route->counters.rtt_ns, heartbeat->latency.smoothed_ns);
	return true;
}

uint64_t heartbeat_latency_ns(const struct route *route)
{
	return MAX(route->heartbeat.latency.smoothed_ns, quiet_ms(route) * NS_PER_MS);
}

void heartbeat_heard(struct route *route)
{
	struct heartbeat *heartbeat = &route->heartbeat;

	heartbeat->heard = true;
	heartbeat->quiet_beats = heartbeat->alive_beats = 0;
	if (heartbeat->silent) {
		heartbeat->silent = false;
		lane_review_routes(route->lane);
	}
}

void heartbeat_route_ready(struct route *route)
{
	local_counter_set(&route->counters.rtt_ns, route->heartbeat.latency.smoothed_ns);
	route->heartbeat.heard = true;
	/* A whole handshake has just passed, in which a running server would have answered them. */
	lane_for_each_route(other, route->lane)
		if (other->heartbeat.silent)
			drop_silent(other);
}

/* Returns whether the route has had its chance. */
static bool judge(struct route *route, bool server_heard)
{
	const struct session_config *config = &route->lane->session->config;
	struct heartbeat *heartbeat = &route->heartbeat;

	if (heartbeat->heard || heartbeat->ping == PING_NONE)
		return false;
	/* In the first beat, the server may have answered another route and then stalled. */
	if (++heartbeat->quiet_beats == 1)
		return false;
	heartbeat->alive_beats += server_heard;

	/* The path may have died up to a beat before the ping left. */
	uint64_t silent_ms = quiet_ms(route) + route->lane->beat_ms;

	heartbeat->silent = silent_ms >= config->path_timeout_ms;
	return heartbeat->silent &&
	       (heartbeat->alive_beats >= ALIVE_BEATS_NEEDED || silent_ms >= ALL_SILENT_MS);
}

static void beat(struct timer *timer)
{
	struct lane *lane = container_of(timer, struct lane, beat);
	bool server_heard = false;

	lane_for_each_route(route, lane)
		server_heard |= route->heartbeat.heard;
	lane_for_each_route(route, lane) {
		if (route->state != ROUTE_READY)
			continue;
		if (judge(route, server_heard))
			drop_silent(route);
		else
			ping(route);
		route->heartbeat.heard = false;
	}
	lane_review_routes(lane);
	lane_give_up_requests(lane);
	timer_start(lane->loop, timer, lane->beat_ms * NS_PER_MS);
}

void heartbeat_start(struct lane *lane, uint64_t session_timeout_ms)
{
	unsigned beat_ms = lane->session->config.heartbeat_ms;

	if (session_timeout_ms)
		beat_ms = (unsigned)MIN(beat_ms, MAX(session_timeout_ms / BEATS_PER_TIMEOUT, 1));
	if (beat_ms == lane->beat_ms)
		return;
	lane->beat_ms = beat_ms;
	lane->beat.fire = beat;
	timer_start(lane->loop, &lane->beat, lane->beat_ms * NS_PER_MS);
}
