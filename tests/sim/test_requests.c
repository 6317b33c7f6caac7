/* What becomes of a request when its reply, its path or its server is lost. */
#include "sim/sim.h"
#include "unit/unit.h"

static const struct sim_op mutation = {.flags = REQUEST_KEEP, .storage_ns = MS(10)};

static struct sim_op bulk_write(unsigned flags)
{
	return (struct sim_op){
		.flags = flags, .direction = BULK_TO_SERVER, .length = 20000, .storage_ns = MS(10)};
}

static void await_end(struct sim_op *op, int error, unsigned effects)
{
	SIM_AWAIT(op->sim, op->done, MS(30000));
	ck_assert_int_eq(op->error, error);
	ck_assert_uint_eq(op->effects, effects);
}

static void restart(struct sim *sim, bool reboot)
{
	sim_crash_server(sim->server, reboot);
	sim_start_server(sim);
}

static void lose_it(struct wire *wire)
{
	wire->severed = true;
}

static void deliver_late(struct wire *wire)
{
	wire_hold(wire, SIDE_SERVER, MS(900));
}

TEST(mutation_applies_once_when_its_reply_is_lost)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 2);
	sim_trap(sim, FRAME_REPLY, wire_reset);
	await_end(sim_submit(sim, mutation), 0, 1);
	ck_assert_uint_eq(sim_server_status(sim).repeats, 1);
	sim_free(sim);
}

TEST_LOOP(repeat_takes_over_a_running_call, 2)
{
	struct sim *sim = sim_new(_i);

	sim_start(sim, 2);

	struct sim_op *op =
		sim_submit(sim, (struct sim_op){.direction = _i ? BULK_TO_CLIENT : BULK_TO_SERVER,
	                                        .length = 20000,
	                                        .storage_ns = MS(1000)});

	SIM_AWAIT(sim, op->starts, MS(1));
	sim->fabric.rails[0].cut = true;
	await_end(op, 0, 1);
	ck_assert_uint_eq(op->starts, 1);
	ck_assert_uint_eq(sim_path(sim, 0).failovers, 1);
	sim_free(sim);
}

TEST(late_original_does_not_take_the_call_back_from_its_repeat)
{
	struct sim *sim = sim_new(0);
	struct sim_op slow = bulk_write(REQUEST_KEEP);

	slow.storage_ns = MS(1000);
	sim_start(sim, 2);
	sim_trap(sim, FRAME_REQUEST, deliver_late);
	sim->fabric.rails[0].dial_fault = DIAL_REJECTED;
	await_end(sim_submit(sim, slow), 0, 1);
	ck_assert_uint_eq(sim_path(sim, 1).requests, 1);
	ck_assert_uint_eq(sim_path(sim, 1).reconnects, 0);
	sim_free(sim);
}

TEST(graceful_restart_fails_nothing_and_repeats_nothing)
{
	struct sim *sim = sim_new(0);

	sim->client_config.lane_count = 2;
	sim_start(sim, 2);
	for (unsigned i = 0; i < 40; i++)
		sim_submit(sim, (struct sim_op){
					.lane = i % 2, .flags = REQUEST_KEEP, .storage_ns = MS(5)});
	sim_submit(sim, (struct sim_op){.flags = REQUEST_STANDING, .storage_ns = FOR_EVER});
	sim_run(sim, MS(12));
	sim_stop_server(sim->server);
	SIM_AWAIT(sim, sim->server->stopped, MS(20));
	ck_assert_int_eq(sim->server->last_end, PEER_SHUTDOWN);
	ck_assert_uint_eq(sim_path(sim, 0).inflight, 0);

	sim_start_server(sim);
	for (unsigned i = 0; i < 40; i++)
		await_end(sim->ops[i], 0, 1);
	ck_assert_uint_eq(sim->greetings, 4);
	ck_assert_uint_eq(sim->identities[0].incarnation, sim->identities[1].incarnation);
	sim_free(sim);
}

TEST(after_a_kill_only_a_mutation_that_was_running_is_unknown)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim_trap(sim, FRAME_REPLY, lose_it);

	struct sim_op *finished =
		sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = MS(1)});
	struct sim_op *running = sim_submit(sim, mutation);
	struct sim_op *redoable = sim_submit(sim, bulk_write(REQUEST_KEEP | REQUEST_REDO));

	sim_run(sim, MS(15));

	struct sim_op *unseen = sim_submit(sim, mutation);

	restart(sim, false);
	await_end(finished, 0, 1);
	await_end(running, -ENOTRECOVERABLE, 1);
	await_end(redoable, 0, 2);
	await_end(unseen, 0, 1);
	sim_free(sim);
}

TEST(after_a_reboot_every_mutation_that_was_sent_is_unknown)
{
	struct sim *sim = sim_new(0);

	sim->server_config.queue_depth = 3;
	sim_start(sim, 1);

	struct sim_op *sent = sim_submit(sim, mutation);
	struct sim_op *read = sim_submit(sim, (struct sim_op){.storage_ns = MS(10)});
	struct sim_op *redoable = sim_submit(sim, bulk_write(REQUEST_KEEP | REQUEST_REDO));
	struct sim_op *unsent = sim_submit(sim, mutation);

	sim_run(sim, MS(1));
	restart(sim, true);
	await_end(sent, -ENOTRECOVERABLE, 0);
	await_end(read, 0, 1);
	await_end(redoable, 0, 1);
	await_end(unsent, 0, 1);
	ck_assert_uint_eq(sim->identities[0].boot.bytes[0], 1);
	sim_free(sim);
}

static void deliver_late_to_client(struct wire *wire)
{
	wire_hold(wire, SIDE_CLIENT, MS(500));
}

TEST(late_welcome_from_a_dead_server_does_not_displace_the_living_one)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 0);
	sim_trap(sim, FRAME_WELCOME, deliver_late_to_client);
	sim_add_path(sim, 0, 0);
	sim_run(sim, MS(1));
	restart(sim, true);
	sim_add_path(sim, 1, 0);
	SIM_AWAIT(sim, sim_is_connected(sim, 1), MS(1));
	await_end(sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = MS(500)}), 0,
	          1);
	ck_assert(sim_is_connected(sim, 0));
	ck_assert_uint_eq(sim->greetings, 1);
	sim_free(sim);
}

TEST(mutation_applies_once_across_an_outage_that_expires_the_session)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);

	struct sim_op *op = sim_submit(sim, mutation);

	SIM_AWAIT(sim, op->effects, MS(20));
	sim->fabric.rails[0].cut = true;
	sim_run(sim, MS(59000));
	ck_assert_uint_eq(sim->server->ended, 0);
	SIM_AWAIT(sim, !sim_server_status(sim).sessions, MS(2000));
	ck_assert_int_eq(sim->server->last_end, PEER_EXPIRED);
	ck_assert_uint_eq(sim_server_status(sim).connections, 0);

	fabric_mend(&sim->fabric, 0);
	await_end(op, 0, 1);
	ck_assert_uint_eq(sim->greetings, 2);
	sim_free(sim);
}

TEST(server_that_was_itself_stopped_expires_no_session)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim_freeze(sim, sim->server->actors, sim->server->thread_count, MS(200000));
	sim_run(sim, MS(210000));
	ck_assert(sim_is_connected(sim, 0));
	ck_assert_uint_eq(sim->greetings, 1);
	sim_free(sim);
}

TEST(request_that_a_restarted_server_finds_too_large_has_not_run)
{
	struct sim *sim = sim_new(0);
	struct sim_op large = bulk_write(REQUEST_KEEP);

	large.length = 2 * NET_TRANSFER_MIN;
	sim->server_config.pool_size = 4 * large.length;
	sim_start(sim, 1);
	ck_assert_uint_eq(session_transfer_max(sim->session), large.length);
	sim->server_config.transfer_max = NET_TRANSFER_MIN;
	restart(sim, false);
	await_end(sim_submit(sim, large), -EMSGSIZE, 0);
	ck_assert_uint_eq(session_transfer_max(sim->session), NET_TRANSFER_MIN);
	sim_free(sim);
}

TEST_LOOP(outage_timeout_counts_for_each_request, 2)
{
	struct sim *sim = sim_new(0);
	bool silent = _i;

	sim->client_config.outage_timeout_ms = 2000;
	sim_start(sim, 1);

	struct sim_op *slow = sim_submit(sim, (struct sim_op){.direction = BULK_TO_CLIENT,
	                                                      .length = 100,
	                                                      .storage_ns = MS(20000)});
	struct sim_op *untimed = sim_submit(
		sim, (struct sim_op){.flags = REQUEST_NO_TIMEOUT, .storage_ns = MS(20000)});

	sim_run(sim, MS(5000));
	sim->fabric.rails[0].cut = true;
	if (!silent)
		fabric_reset(&sim->fabric, 0);
	sim_run(sim, MS(1900));
	ck_assert(!slow->done);

	struct sim_op *later = sim_submit(sim, mutation);

	SIM_AWAIT(sim, slow->done, MS(silent ? 1100 : 300));
	ck_assert_int_eq(slow->error, -ETIMEDOUT);
	await_end(later, -ETIMEDOUT, 0);
	ck_assert_uint_le(later->done_ns - later->submitted_ns, MS(2200));
	fabric_mend(&sim->fabric, 0);
	SIM_AWAIT(sim, untimed->done, MS(60000));
	ck_assert_int_eq(untimed->error, 0);
	sim_free(sim);
}

TEST(canceled_request_on_a_live_path_ends_with_its_reply)
{
	struct sim *sim = sim_new(0);

	sim->server_config.queue_depth = 1;
	sim_start(sim, 1);

	struct sim_op *sent = sim_submit(sim, mutation), *waiting = sim_submit(sim, mutation);

	sim_cancel(sent);
	sim_cancel(waiting);
	ck_assert(!waiting->done);
	await_end(waiting, -ECANCELED, 0);
	await_end(sent, 0, 1);
	sim_free(sim);
}

TEST(canceled_transfer_on_a_silent_path_is_fenced_and_ends_at_once)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);
	sim->fabric.rails[0].cut = true;

	struct sim_op *op = sim_submit(sim, bulk_write(REQUEST_KEEP));

	sim_run(sim, MS(1000));
	sim_cancel(op);
	SIM_AWAIT(sim, op->done, MS(1));
	fabric_mend(&sim->fabric, 0);
	sim_run(sim, MS(5000));
	await_end(op, -ECANCELED, 0);
	sim_free(sim);
}

TEST(abandoned_mutation_leaves_no_link_open_that_could_deliver_it)
{
	struct sim *sim = sim_new(0);

	sim_start(sim, 1);

	struct wire *wire = list_first(&sim->fabric.wires, struct wire, link);

	sim->fabric.rails[0].cut = true;

	struct sim_op *op = sim_submit(sim, mutation);

	sim_run(sim, MS(1000));
	sim_cancel(op);
	await_end(op, -ECANCELED, 0);
	ck_assert_int_eq(wire->ends[SIDE_CLIENT].state, END_CLOSED);
	sim_free(sim);
}

TEST(new_request_waits_behind_an_abandoned_one_in_its_slot)
{
	struct sim *sim = sim_new(0);

	sim->server_config.queue_depth = 1;
	sim_start(sim, 1);

	struct sim_op *old =
		sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = MS(1000)});

	SIM_AWAIT(sim, old->starts, MS(1));
	sim_cancel(old);
	fabric_reset(&sim->fabric, 0);

	struct sim_op *new = sim_submit(sim, mutation);

	sim_run(sim, MS(1900));
	ck_assert_uint_eq(new->starts, 0);
	await_end(new, 0, 1);
	await_end(old, -ECANCELED, 1);
	sim_free(sim);
}

TEST(standing_request_has_a_slot_of_its_own_and_shows_in_no_counter)
{
	struct sim *sim = sim_new(0);

	sim->server_config.queue_depth = 1;
	sim_start(sim, 1);

	struct sim_op *standing =
		sim_submit(sim, (struct sim_op){.flags = REQUEST_STANDING, .storage_ns = FOR_EVER});

	await_end(sim_submit(sim, mutation), 0, 1);
	ck_assert_uint_eq(standing->starts, 1);
	ck_assert_uint_eq(sim_path(sim, 0).requests, 1);
	ck_assert_uint_eq(sim_path(sim, 0).inflight, 0);
	sim_close_client(sim);
	ck_assert_int_eq(standing->error, -ESHUTDOWN);
	sim_free(sim);
}

TEST(goodbye_ends_the_session_and_discards_its_reply_caches)
{
	struct sim *sim = sim_new(0);

	sim->client_config.lane_count = 3;
	sim_start(sim, 2);

	uint64_t start_ns = sim_now_ns(sim);

	sim_close_client(sim);
	ck_assert_uint_lt(sim_now_ns(sim) - start_ns, MS(1));
	SIM_AWAIT(sim, !sim_server_status(sim).sessions, MS(1));
	ck_assert_int_eq(sim->server->last_end, PEER_LEFT);
	ck_assert(list_is_empty(&sim->reply_caches));
	sim_free(sim);
}

TEST_LOOP(evicted_client_begins_again_unless_banned, 2)
{
	struct sim *sim = sim_new(0);
	struct session_status status;
	bool ban = _i;

	sim->client_config.lane_count = 2;
	sim_start(sim, 1);
	session_get_status(sim->session, &status);
	ck_assert_int_eq(service_evict(sim->server->service, &(struct net_id){0}, "", ban),
	                 -ENOENT);
	ck_assert_int_eq(service_evict(sim->server->service, &status.id, "go away", ban), 0);
	sim_run(sim, MS(5000));

	struct path_status path = sim_path(sim, 0);

	ck_assert_int_eq(sim->server->last_end, PEER_EVICTED);
	ck_assert_str_eq(path.reason, ban ? "go away" : "");
	ck_assert_uint_eq(sim->server->begun, ban ? 1 : 2);
	sim_free(sim);
}
