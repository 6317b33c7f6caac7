/* Choosing among paths, losing them, and getting them back. */
#include "sim/sim.h"
#include "unit/unit.h"

/* Keeps one request going for a while, and returns the longest that any took. */
static uint64_t longest_stall_ns(struct sim *sim, uint64_t duration_ns)
{
	uint64_t longest_ns = 0;

	for (uint64_t end_ns = sim_now_ns(sim) + duration_ns; sim_now_ns(sim) < end_ns;) {
		struct sim_op *op =
			sim_call(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = MS(2)});

		INSIST(!op->error && op->effects == 1, "error %d", op->error);
		longest_ns = MAX(longest_ns, op->done_ns - op->submitted_ns);
	}
	return longest_ns;
}

static unsigned dials(const struct sim *sim)
{
	return sim->fabric.rails[0].dials + sim->fabric.rails[1].dials;
}

TEST_LOOP(silent_cut_stalls_requests_for_path_timeout_at_most, 8)
{
	struct sim *sim = sim_new(_i);

	sim_start(sim, 2);
	sim_run(sim, MS(27 * _i));
	sim->fabric.rails[0].cut = true;
	ck_assert_uint_le(longest_stall_ns(sim, MS(2000)), MS(810));
	ck_assert_int_eq(sim_path(sim, 0).state, PATH_RECONNECTING);
	ck_assert_uint_eq(sim_path(sim, 0).failovers, 1);
	sim_free(sim);
}

TEST(reset_fails_over_at_once)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	sim_trap(sim, FRAME_REQUEST, wire_reset);
	ck_assert_uint_le(longest_stall_ns(sim, MS(20)), MS(5));
	ck_assert_uint_eq(sim_path(sim, 0).failovers + sim_path(sim, 1).failovers, 1);
	sim_free(sim);
}

TEST_LOOP(mended_path_is_back_within_three_seconds, 16)
{
	struct sim *sim = sim_new(_i);

	sim_start(sim, 2);
	sim->fabric.rails[0].cut = true;
	sim_run(sim, MS(1000 + 2777 * _i));
	fabric_mend(&sim->fabric, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(3000));
	ck_assert_uint_eq(sim_path(sim, 0).reconnects, 1);
	ck_assert_uint_eq(sim_server_status(sim).connections, 2);
	sim_free(sim);
}

TEST(path_that_takes_seconds_to_connect_still_comes_back)
{
	struct sim *sim = sim_new(0);

	sim->client_config.path_timeout_ms = 5000;
	sim_start(sim, 1);
	sim->fabric.rails[0].latency_ns = MS(1500);
	fabric_reset(&sim->fabric, 0);
	SIM_AWAIT(sim, sim_path(sim, 0).reconnects == 1, MS(40000));
	sim_free(sim);
}

TEST_LOOP(stalled_server_or_starved_client_causes_no_reconnect, 8)
{
	struct sim *sim = sim_new(_i);

	sim->fabric.rails[1].latency_ns = MS(30);
	sim_start(sim, 2);
	for (unsigned round = 0; round < 30; round++) {
		uint64_t stall_ns = fabric_random(&sim->fabric, MS(_i % 2 ? 9000 : 40000));

		if (_i % 2)
			sim_freeze(sim, sim->server->actors, sim->server->thread_count, stall_ns);
		else
			sim_freeze(sim, sim->lanes, 1, stall_ns);
		sim_run(sim, stall_ns + MS(100) + fabric_random(&sim->fabric, MS(600)));
	}
	ck_assert_uint_eq(dials(sim), 2);
	sim_free(sim);
}

TEST(frozen_storage_causes_no_reconnect)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	for (unsigned i = 0; i < 8; i++)
		sim_submit(sim, (struct sim_op){.direction = BULK_TO_SERVER,
		                                .length = NET_TRANSFER_MIN,
		                                .storage_ns = MS(30000)});
	SIM_AWAIT(sim, !sim->unfinished, MS(300000));
	ck_assert_uint_gt(sim_server_status(sim).buffer_waits, 0);
	ck_assert_uint_eq(dials(sim), 2);
	sim_free(sim);
}

TEST(when_all_paths_are_silent_the_client_waits_ten_seconds)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	sim->fabric.rails[0].cut = sim->fabric.rails[1].cut = true;
	sim_run(sim, MS(9700));
	ck_assert_uint_eq(dials(sim), 2);
	ck_assert_uint_eq(lane_usable_paths(session_lane(sim->session, 0)), 0);

	struct path_status path = sim_path(sim, 0);

	ck_assert_ptr_nonnull(strstr(path.reason, "no answer"));
	sim_run(sim, MS(500));
	ck_assert_uint_eq(dials(sim), 4);
	sim_free(sim);
}

TEST(requests_on_a_silent_path_move_the_moment_another_connects)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim->fabric.rails[0].cut = true;

	struct sim_op *op = sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP});

	sim_run(sim, MS(2000));
	sim_add_path(sim, 1, 0);
	SIM_AWAIT(sim, op->done, MS(2));
	ck_assert_int_eq(op->error, 0);
	sim_free(sim);
}

TEST(tcp_stands_by_while_rdma_is_up)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim_add_path(sim, SIM_TCP_RAIL, 0);
	SIM_AWAIT(sim, sim_path(sim, SIM_TCP_RAIL).standby, MS(10));
	longest_stall_ns(sim, MS(100));
	ck_assert_uint_eq(sim_path(sim, SIM_TCP_RAIL).requests, 0);

	sim->fabric.rails[0].cut = true;
	ck_assert_uint_le(longest_stall_ns(sim, MS(1000)), MS(810));
	ck_assert(!sim_path(sim, SIM_TCP_RAIL).standby);

	fabric_mend(&sim->fabric, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(3000));

	uint64_t over_tcp = sim_path(sim, SIM_TCP_RAIL).requests;

	longest_stall_ns(sim, MS(100));
	ck_assert_uint_eq(sim_path(sim, SIM_TCP_RAIL).requests, over_tcp);
	sim_free(sim);
}

TEST(min_inflight_uses_both_rails_for_one_request_at_a_time)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	for (unsigned i = 0; i < 10; i++)
		sim_call(sim, (struct sim_op){.direction = i < 6 ? BULK_TO_CLIENT : BULK_TO_SERVER,
		                              .length = 1000});
	for (unsigned rail = 0; rail < 2; rail++) {
		ck_assert_uint_eq(sim_path(sim, rail).read_bytes, 3000);
		ck_assert_uint_eq(sim_path(sim, rail).written_bytes, 2000);
	}
	sim_free(sim);
}

TEST(min_latency_leaves_a_rail_that_has_become_slow)
{
	struct sim *sim = sim_new(0);

	sim->client_config.policy = POLICY_MIN_LATENCY;
	sim->fabric.rails[1].latency_ns = MS(1);
	sim_start(sim, 2);
	sim->fabric.rails[0].latency_ns = MS(10);
	sim_run(sim, MS(450));
	for (unsigned i = 0; i < 100; i++)
		sim_submit(sim, (struct sim_op){0});
	SIM_AWAIT(sim, !sim->unfinished, MS(1000));
	ck_assert_uint_eq(sim_path(sim, 1).requests, 100);
	ck_assert_uint_eq(sim_path(sim, 1).rtt_us, 2000);
	sim_free(sim);
}

static void delay_it(struct wire *wire)
{
	wire_hold(wire, SIDE_SERVER, MS(500));
}

TEST(slow_handshake_is_forgotten_at_the_first_ping)
{
	struct sim *sim = sim_new(0);

	sim_trap(sim, FRAME_HELLO, delay_it);
	sim_start(sim, 1);
	sim_run(sim, MS(201));
	ck_assert_uint_eq(sim_path(sim, 0).rtt_us, 40);
	sim_free(sim);
}

TEST(idle_session_sends_only_heartbeats)
{
	struct sim *sim = sim_new(0);

	sim->client.window = sim->server_window = LINK_WINDOW_MIN;
	sim_start(sim, 1);

	const struct wire *wire = list_first(&sim->fabric.wires, struct wire, link);

	sim_run(sim, MS(10100));
	ck_assert_uint_eq(wire->ends[SIDE_CLIENT].sent, 2 + 50);
	ck_assert_uint_eq(wire->ends[SIDE_SERVER].sent, 2 + 50);
	sim_free(sim);
}

TEST(heartbeat_longer_than_the_servers_timeout_does_not_lose_the_session)
{
	struct sim *sim = sim_new(0);

	sim->client_config.heartbeat_ms = 15000;
	sim->client_config.path_timeout_ms = 60000;
	sim->server_config.session_timeout_ms = 10000;
	sim_start(sim, 1);
	sim_run(sim, MS(100000));
	ck_assert_uint_eq(sim->server->ended, 0);
	ck_assert_uint_eq(sim->fabric.rails[0].dials, 1);
	sim_free(sim);
}

TEST(path_is_disconnected_after_max_reconnects)
{
	struct sim *sim = sim_new(0);

	sim->client_config.max_reconnects = 3;
	sim_start(sim, 1);
	sim->fabric.rails[0].dial_fault = DIAL_REJECTED;
	fabric_reset(&sim->fabric, 0);
	sim_run(sim, MS(30000));
	ck_assert_int_eq(sim_path(sim, 0).state, PATH_DISCONNECTED);
	ck_assert_uint_eq(dials(sim), 1 + 3);

	sim->fabric.rails[0].dial_fault = DIAL_WORKS;
	sim_command(sim, session_reconnect_path, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(10));
	sim_free(sim);
}

TEST(commands_name_paths_that_exist_and_spare_the_last)
{
	struct sim *sim = sim_new(0);
	struct session_status status;

	sim_start(sim, 2);
	ck_assert_int_eq(sim_add_path(sim, 1, 0), -EEXIST);
	ck_assert_int_eq(sim_command(sim, session_disconnect_path, 2), -ENOENT);
	ck_assert_int_eq(sim_command(sim, session_remove_path, 0), 0);
	ck_assert_int_eq(sim_command(sim, session_remove_path, 1), -EBUSY);
	ck_assert_int_eq(sim_add_path(sim, 2, 0), 0);
	session_get_status(sim->session, &status);
	ck_assert_uint_eq(status.path_count, 2);
	ck_assert_str_eq(status.paths[0].url.host, "198.18.1.1");
	ck_assert_str_eq(status.paths[1].url.host, "198.18.2.1");
	sim_free(sim);
}

TEST(name_with_several_addresses_tries_the_next_at_once)
{
	struct sim *sim = sim_new(0);
	struct url url = sim_url(0);

	url.addresses[url.address_count++] = sim_url(1).addresses[0];
	sim->fabric.rails[0].dial_fault = DIAL_REJECTED;
	sim_start(sim, 0);
	session_add_path(sim->session, &url, PATH_TENTATIVE);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(1));
	sim_free(sim);
}

TEST(each_change_of_state_is_logged_once_for_all_lanes)
{
	struct sim *sim = sim_new(0);

	sim_keep_log();
	sim->client_config.lane_count = 4;
	sim_start(sim, 2);
	sim->fabric.rails[0].cut = true;
	sim_run(sim, MS(20000));
	fabric_mend(&sim->fabric, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(10000));
	ck_assert_uint_eq(sim_log_count("198.18.0.1: reconnecting: no answer for 800 ms"), 1);
	ck_assert_uint_eq(sim_log_count("198.18.0.1: connected"), 2);
	ck_assert_uint_eq(sim_log_count("\n"), 4);
	sim_free(sim);
}

/* A second server, on rail 1 only. */
static struct sim_server *start_other_server(struct sim *sim)
{
	struct sim_server *ours = sim->server;

	sim->server_config.server.bytes[0]++;

	struct sim_server *other = sim_start_server(sim);

	sim->fabric.rails[0].server = &ours->host;
	sim->server = ours;
	return other;
}

TEST(guessed_path_to_another_server_is_dropped_before_any_proof)
{
	struct sim *sim = sim_new(0);
	struct session_status status;

	sim_start(sim, 1);

	struct sim_server *other = start_other_server(sim);

	sim_add_path(sim, 1, PATH_TENTATIVE);
	SIM_AWAIT(sim, sim_path(sim, 1).state == PATH_STATE_COUNT, MS(10));
	session_get_status(sim->session, &status);
	ck_assert_ptr_nonnull(strstr(status.rdma_problem, "a different server"));
	ck_assert_uint_eq(other->begun, 0);
	sim_free(sim);
}

TEST_LOOP(guessed_path_that_is_down_stays_out_of_sight_until_it_answers_or_is_added, 2)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim_keep_log();
	sim->fabric.rails[1].dial_fault = DIAL_NO_ROUTE;
	sim_add_path(sim, 1, PATH_TENTATIVE);
	sim_run(sim, MS(600000));
	ck_assert_int_eq(sim_path(sim, 1).state, PATH_STATE_COUNT);
	ck_assert_uint_lt(sim->fabric.rails[1].dials, 60);
	ck_assert_uint_eq(sim_log_count("\n"), 1);

	sim->fabric.rails[1].dial_fault = DIAL_WORKS;
	if (_i)
		ck_assert_int_eq(sim_add_path(sim, 1, 0), 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 1), MS(_i ? 1 : 26000));
	sim_free(sim);
}

TEST(path_to_another_server_does_not_capture_the_mount_in_an_outage)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);

	struct sim_server *other = start_other_server(sim);

	sim_add_path(sim, 1, 0);
	sim_crash_server(sim->server, false);
	sim_run(sim, MS(30000));
	ck_assert_int_eq(sim_path(sim, 1).error, -EXDEV);
	ck_assert_uint_eq(other->begun, 0);
	sim_free(sim);
}

TEST(server_that_lost_its_state_is_accepted_where_it_used_to_answer)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	sim_crash_server(sim->server, false);
	sim_forget_reply_caches(sim);
	sim->server_config.server.bytes[0] = 77;
	sim_start_server(sim);
	SIM_AWAIT(sim, sim_path(sim, 0).reconnects && sim_path(sim, 1).reconnects, MS(1000));
	ck_assert_uint_eq(sim->identities[0].server.bytes[0], 77);
	sim_free(sim);
}
