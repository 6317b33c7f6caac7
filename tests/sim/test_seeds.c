/* Random load through random faults; then the faults stop, and everything must finish.
 *
 *	test_seeds [FIRST [COUNT]]       SIM_LOG=1 shows both sides' logs */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sim/sim.h"

#define DEFAULT_SEEDS 2000
#define ROUNDS 120
#define ENCRYPTED_EVERY 25 /* such seeds take longer */

struct run {
	struct sim *sim;
	struct sim_op *standing[SIM_LANES_MAX];
	unsigned tap_permille;
	enum {
		NEVER,
		BY_CLIENT,
		BY_SERVER,
		AT_TIMES
	} encrypts;
};

/* What the seeds reached, so that a simulator that stopped provoking anything would be noticed. */
static struct {
	uint64_t steps, ops, repeats, unknown, timed_out, too_large, canceled, halts, nonces,
		tamperings;
} totals;

static char replay_hint[96];

static void print_seed(int signal)
{
	(void)!write(STDERR_FILENO, replay_hint, strlen(replay_hint));
	_exit(EXIT_FAILURE);
}

static unsigned pick(struct sim *sim, unsigned count)
{
	return (unsigned)fabric_random(&sim->fabric, count);
}

/* Spread evenly over the orders of magnitude from 10 us up. */
static uint64_t pick_duration_ns(struct sim *sim, unsigned doublings)
{
	return fabric_random(&sim->fabric, 10 * NS_PER_US << pick(sim, doublings + 1));
}

static void damage(struct sim *sim, struct wire *wire)
{
	enum side side = pick(sim, 2);

	switch (pick(sim, 6)) {
	case 0:
		wire_reset(wire);
		break;
	case 1:
		wire_break(wire, side);
		break;
	case 2:
	case 3:
		wire_break_late(wire, side, pick_duration_ns(sim, 16));
		break;
	default:
		wire_hold(wire, side, pick_duration_ns(sim, 19));
	}
}

static void tap(void *context, struct wire *wire, const struct frame *frame)
{
	struct run *run = context;
	bool idle_talk = frame->type == FRAME_PING || frame->type == FRAME_PONG;

	if (pick(run->sim, idle_talk ? 10000 : 1000) < run->tap_permille)
		damage(run->sim, wire);
}

static void submit_some(struct run *run)
{
	static const struct sim_op kinds[] = {
		{.flags = 0},
		{.flags = REQUEST_KEEP},
		{.flags = REQUEST_KEEP | REQUEST_NO_TIMEOUT},
		{.direction = BULK_TO_CLIENT},
		{.direction = BULK_TO_SERVER, .flags = REQUEST_KEEP},
		{.direction = BULK_TO_SERVER, .flags = REQUEST_KEEP | REQUEST_REDO},
	};
	struct sim *sim = run->sim;
	unsigned lane = pick(sim, sim->client_config.lane_count);

	for (unsigned count = 1 + pick(sim, 8); count > 0; count--) {
		struct sim_op op = kinds[pick(sim, ARRAY_SIZE(kinds))];

		op.lane = lane;
		op.storage_ns = pick(sim, 3) ? pick_duration_ns(sim, pick(sim, 8) ? 8 : 18) : 0;
		if (op.direction != BULK_NONE)
			op.length = 1 + pick(sim, pick(sim, 6) ? 9000 : 80000);
		sim_submit(sim, op);
	}
	if (!run->standing[lane] || run->standing[lane]->done)
		run->standing[lane] = sim_submit(sim, (struct sim_op){.lane = lane,
		                                                      .flags = REQUEST_STANDING,
		                                                      .storage_ns = FOR_EVER});
}

static void cancel_one(struct run *run)
{
	struct sim *sim = run->sim;

	if (sim->op_count)
		sim_cancel(sim->ops[sim->op_count - 1 - pick(sim, MIN(sim->op_count, 12))]);
}

static void damage_rail(struct run *run)
{
	struct sim *sim = run->sim;
	unsigned rail = pick(sim, FABRIC_RAILS);

	if (pick(sim, 3))
		sim->fabric.rails[rail].cut = true;
	else if (pick(sim, 2))
		sim->fabric.rails[rail].dial_fault = pick(sim, DIAL_FAULT_COUNT);
	if (!pick(sim, 3))
		fabric_reset(&sim->fabric, rail);
}

static void mend_rails(struct run *run)
{
	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++) {
		if (pick(run->sim, 2)) {
			run->sim->fabric.rails[rail].dial_fault = DIAL_WORKS;
			fabric_mend(&run->sim->fabric, rail);
		}
	}
}

static void command_path(struct run *run)
{
	static int (*const commands[])(struct session *, const struct url *) = {
		session_remove_path, session_disconnect_path, session_reconnect_path,
		session_reconnect_path};
	struct sim *sim = run->sim;
	unsigned rail = pick(sim, FABRIC_RAILS);

	totals.halts += sim_path(sim, rail).state == PATH_HALTED;
	if (sim_add_path(sim, rail, pick(sim, 4) ? 0 : PATH_TENTATIVE))
		sim_command(sim, commands[pick(sim, ARRAY_SIZE(commands))], rail);
}

static void change_policy(struct run *run)
{
	session_set_policy(run->sim->session, pick(run->sim, POLICY_COUNT));
}

static void freeze_a_loop(struct run *run)
{
	struct sim *sim = run->sim;
	struct actor *actor = pick(sim, 2)
	                              ? &sim->lanes[pick(sim, sim->client_config.lane_count)]
	                              : &sim->server->actors[pick(sim, sim->server->thread_count)];

	sim_freeze(sim, actor, 1, pick_duration_ns(sim, 19));
}

static void end_server(struct run *run)
{
	struct sim *sim = run->sim;
	struct session_status status;

	if (!sim->server->service)
		return;
	totals.repeats += sim_server_status(sim).repeats;
	session_get_status(sim->session, &status);
	if (!pick(sim, 4))
		service_evict(sim->server->service, &status.id, "evicted", false);
	else if (!pick(sim, 3))
		sim_stop_server(sim->server);
	else
		sim_crash_server(sim->server, !pick(sim, 3));
}

static void configure_server(struct sim *sim)
{
	sim->server_config.thread_count = 1 + pick(sim, SIM_THREADS_MAX);
	sim->server_config.pool_size = (4 + pick(sim, 2)) * NET_TRANSFER_MIN;
	sim->server_window = LINK_WINDOW_MIN + pick(sim, 2) * pick(sim, 12);
	if (!sim->server || !pick(sim, 4))
		sim->server_config.queue_depth = 1 + pick(sim, 12);
}

static void restart_server(struct run *run)
{
	if (run->sim->server->crashed || run->sim->server->stopped) {
		configure_server(run->sim);
		sim_start_server(run->sim);
	}
}

/* Without encryption, tampering would reach the data. */
static void test_encryption(struct run *run)
{
	struct sim *sim = run->sim;

	if (run->encrypts == AT_TIMES && !pick(sim, 10) && sim->server->service) {
		sim->requires_encryption = !sim->requires_encryption;
		service_review_encryption(sim->server->service);
	} else if (run->encrypts != AT_TIMES && !sim->fabric.tamper_countdown) {
		sim->fabric.tamper_countdown = 1 + pick(sim, 100);
		sim->fabric.tampering = pick(sim, TAMPER_COUNT);
		totals.tamperings++;
	}
}

static void act(struct run *run)
{
	static const struct {
		unsigned weight;
		void (*action)(struct run *run);
	} actions[] = {
		{44, submit_some},  {5, cancel_one},   {5, damage_rail},
		{10, mend_rails},   {8, command_path}, {3, change_policy},
		{3, freeze_a_loop}, {3, end_server},   {19, restart_server},
	};
	unsigned ticket = pick(run->sim, 100), chosen = 0;

	while (ticket >= actions[chosen].weight)
		ticket -= actions[chosen++].weight;
	actions[chosen].action(run);
	if (run->encrypts)
		test_encryption(run);
}

static void set_up(struct run *run)
{
	struct sim *sim = run->sim;
	struct session_config *config = &sim->client_config;

	config->encrypt = run->encrypts == BY_CLIENT;
	sim->requires_encryption = run->encrypts == BY_SERVER;
	config->lane_count = 1 + pick(sim, 3);
	config->policy = pick(sim, POLICY_COUNT);
	config->outage_timeout_ms = pick(sim, 3) ? 0 : 100 + pick(sim, 2000);
	config->max_reconnects = pick(sim, 5) ? -1 : (int)pick(sim, 4);
	sim->client.window = LINK_WINDOW_MIN + pick(sim, 2) * pick(sim, 12);
	sim->server_config.session_timeout_ms = pick(sim, 2) ? 60000 : 1500;
	sim->fabric.full_percent = pick(sim, 3) * 5;
	sim->fabric.slow_percent = pick(sim, 3) * 50;
	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++) {
		sim->fabric.rails[rail].latency_ns = pick_duration_ns(sim, 8);
		sim->fabric.rails[rail].jitter_ns = pick_duration_ns(sim, 8);
	}
	configure_server(sim);
	sim_start_server(sim);
	sim_start_client(sim);
	for (unsigned count = 1 + pick(sim, 4); count > 0; count--)
		sim_add_path(sim, pick(sim, FABRIC_RAILS), 0);
	run->tap_permille = pick(sim, 4) * 8;
	sim->fabric.tap = tap;
	sim->fabric.tap_context = run;
}

static void stop_faults(struct run *run)
{
	struct sim *sim = run->sim;

	sim->fabric.tap = NULL;
	sim->fabric.tamper_countdown = 0;
	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++) {
		sim->fabric.rails[rail].dial_fault = DIAL_WORKS;
		fabric_mend(&sim->fabric, rail);
	}
	SIM_AWAIT(sim, !sim->server->stopping || sim->server->crashed || sim->server->stopped,
	          MS(60000));
	restart_server(run);
}

/* Only what waits for an administrator gets one. */
static bool tend_paths(struct sim *sim)
{
	bool all_connected = true;

	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++) {
		enum path_state state = sim_path(sim, rail).state;

		if (state == PATH_HALTED || state == PATH_DISCONNECTED)
			sim_command(sim, session_reconnect_path, rail);
		all_connected &= state == PATH_CONNECTED || state == PATH_STATE_COUNT;
	}
	return all_connected;
}

static void finish_everything(struct sim *sim)
{
	/* A request on each lane finds out any connection that is dead without knowing it. */
	for (unsigned lane = 0; lane < sim->client_config.lane_count; lane++)
		sim_submit(sim, (struct sim_op){.lane = lane, .flags = REQUEST_NO_TIMEOUT});
	for (uint64_t waited_ms = 0; !tend_paths(sim) || sim->unfinished; waited_ms += 250) {
		INSIST(waited_ms < 300000, "%u requests never finished", sim->unfinished);
		sim_run(sim, MS(250));
	}
}

static void count_outcomes(const struct sim *sim)
{
	totals.steps += sim->steps;
	totals.ops += sim->op_count;
	for (unsigned i = 0; i < sim->op_count; i++) {
		totals.unknown += sim->ops[i]->error == -ENOTRECOVERABLE;
		totals.timed_out += sim->ops[i]->error == -ETIMEDOUT;
		totals.too_large += sim->ops[i]->error == -EMSGSIZE;
		totals.canceled += sim->ops[i]->error == -ECANCELED;
	}
}

/* Returns a fingerprint of all that happened. */
static uint64_t run_seed(unsigned long seed)
{
	struct sim *sim = sim_new(seed);
	struct run run = {.sim = sim,
	                  .encrypts = seed % ENCRYPTED_EVERY ? NEVER : BY_CLIENT + pick(sim, 3)};
	size_t keys;

	snprintf(replay_hint, sizeof(replay_hint),
	         "seed %lu failed; replay it with: test_seeds %lu 1\n", seed, seed);
	set_up(&run);
	for (unsigned round = 0; round < ROUNDS; round++) {
		act(&run);
		sim_run(sim, pick_duration_ns(sim, 17));
	}
	/* Some sessions are closed under load. */
	if (pick(sim, 8)) {
		stop_faults(&run);
		finish_everything(sim);
	}
	count_outcomes(sim);

	uint64_t fingerprint = sim->fabric.random ^ sim_now_ns(sim);

	sim_free(sim);
	totals.nonces += nonces_forget(&keys);
	return fingerprint;
}

int main(int argc, char **argv)
{
	unsigned long first = argc > 1 ? strtoul(argv[1], NULL, 0) : 0;
	unsigned long count = argc > 2 ? strtoul(argv[2], NULL, 0) : DEFAULT_SEEDS;
	uint64_t fingerprint = 0;

	signal(SIGABRT, print_seed);
	signal(SIGALRM, print_seed);
	signal(SIGSEGV, print_seed);
	for (unsigned long seed = first; seed < first + count; seed++) {
		alarm(60);
		fingerprint = run_seed(seed);
	}
	printf("%lu seeds, %lu steps, %lu requests: %lu repeats, %lu unknown, %lu timed out, "
	       "%lu too large, %lu canceled, %lu halts; %lu nonces, %lu tamperings\n",
	       count, totals.steps, totals.ops, totals.repeats, totals.unknown, totals.timed_out,
	       totals.too_large, totals.canceled, totals.halts, totals.nonces, totals.tamperings);
	if (count >= DEFAULT_SEEDS) {
		INSIST(run_seed(first + count - 1) == fingerprint, "a seed did not replay");
		INSIST(totals.repeats && totals.unknown && totals.timed_out && totals.too_large &&
		               totals.canceled && totals.halts && totals.nonces &&
		               totals.tamperings,
		       "the seeds no longer reach every outcome");
	}
	return EXIT_SUCCESS;
}
