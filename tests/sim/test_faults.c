/* Five faults that the kernel's RDMA transports once had. */
#include "sim/sim.h"
#include "unit/unit.h"

#define POLICY_PAIRS (POLICY_COUNT * POLICY_COUNT)

static void submit_many(struct sim *sim, unsigned count, uint64_t storage_ns)
{
	for (unsigned i = 0; i < count; i++)
		sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = storage_ns});
}

static void finish_all(struct sim *sim)
{
	SIM_AWAIT(sim, !sim->unfinished, MS(10000));
	for (unsigned i = 0; i < sim->op_count; i++) {
		ck_assert_int_eq(sim->ops[i]->error, 0);
		ck_assert_uint_eq(sim->ops[i]->effects, 1);
	}
}

TEST_LOOP(policy_never_picks_a_path_that_is_no_longer_connected, POLICY_COUNT)
{
	struct sim *sim = sim_new(_i);

	/* Rail 0 is the one that each policy would like best. */
	sim->client_config.policy = _i;
	sim->fabric.rails[1].latency_ns = MS(5);
	sim_start(sim, 2);
	sim->fabric.rails[0].dial_fault = DIAL_REJECTED;
	fabric_reset(&sim->fabric, 0);
	SIM_AWAIT(sim, !sim_is_connected(sim, 0), MS(1));

	submit_many(sim, 20, 0);
	finish_all(sim);
	ck_assert_uint_eq(sim_path(sim, 0).requests, 0);
	ck_assert_uint_eq(sim_path(sim, 1).requests, 20);
	sim_free(sim);
}

TEST_LOOP(changing_policy_under_load_leaves_inflight_counters_exact, POLICY_PAIRS)
{
	struct sim *sim = sim_new(_i);

	sim->client_config.policy = _i / POLICY_COUNT;
	sim_start(sim, 2);
	submit_many(sim, 6, MS(10));
	ck_assert_uint_eq(sim_path(sim, 0).inflight + sim_path(sim, 1).inflight, 6);

	session_set_policy(sim->session, _i % POLICY_COUNT);
	submit_many(sim, 6, MS(10));
	finish_all(sim);
	ck_assert_uint_eq(sim_path(sim, 0).inflight, 0);
	ck_assert_uint_eq(sim_path(sim, 1).inflight, 0);
	sim_free(sim);
}

TEST_LOOP(changed_queue_depth_halts_the_path_until_a_manual_reconnect, 2)
{
	struct sim *sim = sim_new(_i);
	unsigned new_depth = _i ? 16 : 2;
	struct session_status status;

	sim_start(sim, 1);
	sim_stop_server(sim->server);
	SIM_AWAIT(sim, sim->server->stopped, MS(1000));
	submit_many(sim, 20, 0);
	sim->server_config.queue_depth = new_depth;
	sim_start_server(sim);
	SIM_AWAIT(sim, sim_path(sim, 0).state == PATH_HALTED, MS(3000));

	struct path_status halted = sim_path(sim, 0);
	unsigned dials = sim->fabric.rails[0].dials;

	ck_assert_ptr_nonnull(strstr(halted.reason, "queue_depth changed from 8"));
	sim_run(sim, MS(30000));
	ck_assert_uint_eq(sim->fabric.rails[0].dials, dials);
	ck_assert_uint_eq(sim->unfinished, 20);

	ck_assert_int_eq(sim_command(sim, session_reconnect_path, 0), 0);
	finish_all(sim);
	session_get_status(sim->session, &status);
	ck_assert_uint_eq(status.queue_depth, new_depth);
	submit_many(sim, 40, MS(10));
	sim_run(sim, MS(5));
	ck_assert_uint_eq(sim_path(sim, 0).inflight, new_depth);
	sim_free(sim);
}

/* The fabric fails the run if a link is touched after its error, or left open. */
TEST_LOOP(connecting_survives_an_error_before_the_handshake, DIAL_FAULT_COUNT - 1)
{
	struct sim *sim = sim_new(_i);

	sim->fabric.rails[0].dial_fault = _i + 1;
	sim_start(sim, 0);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, sim_path(sim, 0).failed_attempts == 3, MS(20000));
	ck_assert_int_eq(sim_path(sim, 0).state, PATH_CONNECTING);
	ck_assert_int_lt(sim_path(sim, 0).error, 0);

	sim->fabric.rails[0].dial_fault = DIAL_WORKS;
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(3000));
	ck_assert_int_eq(sim_call(sim, (struct sim_op){0})->error, 0);
	sim_free(sim);
}

/* A first mount gives up on a path that has failed once. */
TEST(stale_rejection_is_tried_again_and_is_no_failed_attempt)
{
	struct sim *sim = sim_new(0);

	sim->client_config.lane_count = 1;
	sim->client_config.max_reconnects = 0;
	sim->fabric.rails[0].dial_fault = DIAL_STALE;
	sim_start(sim, 0);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, sim->fabric.rails[0].dials == 3, MS(1));
	ck_assert_uint_eq(sim_path(sim, 0).failed_attempts, 0);
	sim->fabric.rails[0].dial_fault = DIAL_WORKS;
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(10));
	sim_free(sim);
}

static void break_client(struct wire *wire)
{
	wire_break_late(wire, SIDE_CLIENT, 0);
}

static void break_server(struct wire *wire)
{
	wire_break(wire, SIDE_SERVER);
}

TEST_LOOP(connecting_survives_an_error_at_each_message_of_the_handshake, 4 * 3)
{
	static void (*const damages[])(struct wire *) = {wire_reset, break_client, break_server};
	struct sim *sim = sim_new(_i);

	sim_start(sim, 0);
	sim_trap(sim, FRAME_HELLO + _i % 4, damages[_i / 4]);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(11000));
	ck_assert_uint_eq(sim->fabric.rails[0].dials, 2);
	ck_assert_int_eq(sim_call(sim, (struct sim_op){0})->error, 0);

	sim_run(sim, MS(11000));
	ck_assert_uint_eq(sim_server_status(sim).connections, 1);
	ck_assert_uint_eq(sim_server_status(sim).handshakes, 0);
	sim_free(sim);
}

static void note_credit(void *context, struct wire *wire, const struct frame *frame)
{
	*(bool *)context |= frame->type == FRAME_CREDIT;
}

TEST(returned_credit_sends_what_was_queued_in_the_same_step)
{
	struct sim *sim = sim_new(0);
	const struct end *client;
	bool credit_sent = false;

	sim->server_window = LINK_WINDOW_MIN;
	sim_start(sim, 1);
	client = &list_first(&sim->fabric.wires, struct wire, link)->ends[SIDE_CLIENT];
	submit_many(sim, 8, MS(50));
	ck_assert_uint_eq(sim->fabric.rails[0].requests, LINK_WINDOW_MIN - 1);

	sim->fabric.tap = note_credit;
	sim->fabric.tap_context = &credit_sent;
	SIM_AWAIT(sim, credit_sent, MS(1));
	SIM_AWAIT(sim, !client->credits_coming, MS(1));
	ck_assert_uint_gt(sim->fabric.rails[0].requests, LINK_WINDOW_MIN - 1);
	finish_all(sim);
	sim_free(sim);
}
