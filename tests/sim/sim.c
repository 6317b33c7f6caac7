/* The scheduler, and what it checks after every step. */
#include "sim/sim.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "net/session/internal.h"
#include "util/log.h"

const struct key sim_key = {{1}}, sim_other_key = {{2}};

void sim_add_actor(struct sim *sim, struct actor *actor)
{
	actor->loop =
		loop_new_virtual(&sim->fabric.now_ns, fabric_random(&sim->fabric, UINT64_MAX));
	list_append(&sim->actors, &actor->link);
}

void sim_remove_actor(struct actor *actor)
{
	list_remove(&actor->link);
	loop_free(actor->loop);
	actor->loop = NULL;
}

void sim_freeze(struct sim *sim, struct actor *actors, unsigned count, uint64_t duration_ns)
{
	for (unsigned i = 0; i < count; i++)
		actors[i].frozen_until_ns = sim_now_ns(sim) + duration_ns;
}

/* Each of a receiver's receives is in exactly one place. */
static void check_direction(const struct end *from, const struct credits *sender,
                            const struct end *to, const struct credits *receiver)
{
	INSIST(sender->available + to->paid_coming + receiver->owed + from->credits_coming ==
	               to->link.window,
	       "credits are not conserved");
}

static void check_credits(const struct wire *wire)
{
	const struct end *client = &wire->ends[SIDE_CLIENT], *server = &wire->ends[SIDE_SERVER];

	if (client->state != END_OPEN || server->state != END_OPEN || !client->host->is_product ||
	    !server->host->is_product || wire->tampered)
		return;

	const struct channel *route = end_channel(client), *conn = end_channel(server);

	if (route->open && conn->open) {
		check_direction(client, &route->credits, server, &conn->credits);
		check_direction(server, &conn->credits, client, &route->credits);
		INSIST(route->credits.available || conn->credits.available ||
		               client->credits_coming || server->credits_coming,
		       "both ends are out of credits for good");
	}
}

static void check_lane(const struct lane *lane)
{
	bool all_can_send = lane->usable_count > 0;

	lane_for_each_route(route, lane) {
		uint64_t inflight = 0;

		list_for_each(request, &route->requests, struct request, link)
			inflight += !(request->flags & REQUEST_STANDING) && !route->is_fencing;
		INSIST(local_counter_get(&route->counters.inflight) == inflight,
		       "a counter is skewed");
	}
	for (unsigned i = 0; i < lane->usable_count; i++) {
		INSIST(lane->usable[i]->state == ROUTE_READY, "a policy could pick a lost path");
		all_can_send &= channel_can_send(&lane->usable[i]->channel);
	}
	/* Or it may wait for room for its ciphertext. */
	all_can_send &= !lane->ciphertext_pool || !pool_used(lane->ciphertext_pool);
	INSIST(!all_can_send || list_is_empty(&lane->ready), "a request waits beside a credit");
}

bool sim_step(struct sim *sim, uint64_t deadline_ns)
{
	struct actor *next = NULL;
	uint64_t next_ns = deadline_ns, ties = 0;

	list_for_each(actor, &sim->actors, struct actor, link) {
		uint64_t due_ns = MAX(loop_next_due_ns(actor->loop), actor->frozen_until_ns);

		due_ns = MAX(due_ns, sim_now_ns(sim));
		if (due_ns < next_ns)
			ties = 0;
		if (due_ns <= next_ns && fabric_random(&sim->fabric, ++ties) == 0) {
			next = actor;
			next_ns = due_ns;
		}
	}
	sim->fabric.now_ns = next_ns;
	if (!next)
		return false;

	sim->steps++;
	loop_step(next->loop);
	list_for_each(wire, &sim->fabric.wires, struct wire, link)
		check_credits(wire);
	for (unsigned i = 0; sim->session && i < sim->client_config.lane_count; i++)
		if (next == &sim->lanes[i])
			check_lane(session_lane(sim->session, i));
	list_for_each(server, &sim->servers, struct sim_server, link)
		if (server->stopped && server->service)
			sim_reap_server(server);
	return true;
}

void sim_run(struct sim *sim, uint64_t duration_ns)
{
	uint64_t deadline_ns = sim_now_ns(sim) + duration_ns;

	while (sim_step(sim, deadline_ns))
		;
}

static void fire_trap(void *context, struct wire *wire, const struct frame *frame)
{
	struct sim *sim = context;

	if (frame->type == sim->trap_type) {
		sim->fabric.tap = NULL;
		sim->trap(wire);
	}
}

void sim_trap(struct sim *sim, enum frame_type type, void (*damage)(struct wire *wire))
{
	sim->trap_type = type;
	sim->trap = damage;
	sim->fabric.tap = fire_trap;
	sim->fabric.tap_context = sim;
}

void sim_keep_log(void)
{
	log_set_level(LOG_LEVEL_INFO);
	dup2(memfd_create("log", 0), STDERR_FILENO);
}

unsigned sim_log_count(const char *phrase)
{
	static char text[64 * KIB];
	ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);
	unsigned count = 0;

	text[MAX(length, 0)] = '\0';
	for (const char *at = text; (at = strstr(at, phrase)); at++)
		count++;
	return count;
}

struct sim *sim_new(uint64_t seed)
{
	struct sim *sim = xcalloc(1, sizeof(*sim));

	log_set_level(getenv("SIM_LOG") ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR);
	fabric_init(&sim->fabric, seed);
	list_init(&sim->actors);
	list_init(&sim->servers);
	list_init(&sim->reply_caches);
	sim->client = (struct host){.fabric = &sim->fabric, .window = 16, .is_product = true};
	sim->server_window = 16;
	sim->client_config = (struct session_config){
		.target = SIM_TARGET,
		.label = "sim",
		.key = sim_key,
		.policy = POLICY_MIN_INFLIGHT,
		.heartbeat_ms = 200,
		.path_timeout_ms = 800,
		.max_reconnects = -1,
		.lane_count = 1,
		.pool_size = 512 * KIB,
	};
	sim->server_config = (struct service_config){
		.server = {{1}},
		.queue_depth = 8,
		.session_timeout_ms = 60000,
		.handshake_timeout_ms = 10000,
		.max_sessions = 16,
		.max_connections = 256,
		.max_handshakes = 64,
		.thread_count = 2,
		.pool_size = 4 * NET_TRANSFER_MIN,
	};
	return sim;
}

void sim_start(struct sim *sim, unsigned rail_count)
{
	sim_start_server(sim);
	sim_start_client(sim);
	for (unsigned rail = 0; rail < rail_count; rail++)
		INSIST(sim_add_path(sim, rail, 0) == 0, "rail %u", rail);
	for (unsigned rail = 0; rail < rail_count; rail++)
		SIM_AWAIT(sim, sim_is_connected(sim, rail), MS(1000));
}

void sim_free(struct sim *sim)
{
	sim->fabric.tap = NULL;
	sim->fabric.tamper_countdown = 0;
	list_for_each(actor, &sim->actors, struct actor, link)
		actor->frozen_until_ns = 0;
	if (sim->session)
		sim_close_client(sim);
	list_for_each(server, &sim->servers, struct sim_server, link) {
		sim_stop_server(server);
		SIM_AWAIT(sim, !server->service, MS(120000));
	}
	INSIST(list_is_empty(&sim->actors), "a mock was left running");
	fabric_fini(&sim->fabric);
	sim_forget_reply_caches(sim);
	list_for_each(server, &sim->servers, struct sim_server, link)
		free(server);
	for (unsigned i = 0; i < sim->op_count; i++)
		free(sim->ops[i]);
	free(sim->ops);
	free(sim);
}
