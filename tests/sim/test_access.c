/* Who gets in, and what a peer that breaks the rules can cost. */
#include "sim/mock.h"
#include "unit/unit.h"

#define ck_assert_holds(text, part) ck_assert_msg(strstr(text, part), "got \"%s\"", text)

static struct sim *serving(void)
{
	struct sim *sim = sim_new(0);

	sim_start_server(sim);
	return sim;
}

/* Starts the client, and waits for the server to turn it away. */
static struct path_status refused(struct sim *sim)
{
	sim_start_client(sim);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, sim_path(sim, 0).failed_attempts, MS(10));
	ck_assert_int_eq(sim_path(sim, 0).error, -EACCES);
	return sim_path(sim, 0);
}

static void client_still_works(struct sim *sim)
{
	sim_start_client(sim);
	sim_add_path(sim, 0, 0);

	struct sim_op *op =
		sim_call(sim, (struct sim_op){.direction = BULK_TO_SERVER, .length = 60000});

	ck_assert_int_eq(op->error, 0);
	ck_assert_uint_lt(op->done_ns - op->submitted_ns, MS(1));
}

static struct frame request(uint16_t slot)
{
	return (struct frame){.type = FRAME_REQUEST, .slot = slot, .sequence = 1, .attempt = 1};
}

TEST_LOOP(wrong_key_or_another_exports_is_refused, 2)
{
	struct sim *sim = serving();

	sim->client_config.key = _i ? sim_other_key : (struct key){{42}};

	struct path_status path = refused(sim);

	ck_assert_holds(path.reason, "wrong key for " SIM_TARGET);
	ck_assert_uint_eq(sim->server->begun, 0);
	session_set_key(sim->session, &sim_key);
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(1));
	sim_free(sim);
}

TEST(owners_refusal_reaches_the_client_as_safe_text)
{
	struct sim *sim = serving();

	sim->client_config.target = "/no\033[2Jwhere";

	struct path_status path = refused(sim);

	ck_assert_str_eq(path.reason, "no export /no\\x1b[2Jwhere");
	sim_free(sim);
}

TEST(repeated_refusals_flood_neither_log)
{
	struct sim *sim = sim_new(0);

	sim->client_config.lane_count = 4;
	sim_start(sim, 1);
	sim_keep_log();
	session_set_key(sim->session, &sim_other_key);
	sim_run(sim, MS(50000));
	ck_assert_uint_gt(sim_server_status(sim).refusals, 100);
	ck_assert_uint_eq(sim_log_count("refused: wrong key"), 1);
	ck_assert_uint_eq(sim_log_count("reconnecting: wrong key"), 1);
	sim_free(sim);
}

TEST(client_logs_no_failure_before_its_first_connection)
{
	struct sim *sim = serving();

	sim_keep_log();
	sim->client_config.key = sim_other_key;
	refused(sim);
	ck_assert_uint_eq(sim_log_count("path "), 0);
	sim_free(sim);
}

TEST(session_evicted_while_it_begins_is_never_welcomed)
{
	struct sim *sim = serving();

	sim->server->evicts_in_begin = true;

	struct path_status path = refused(sim);

	ck_assert_str_eq(path.reason, "revoked");
	ck_assert_uint_eq(sim->greetings, 0);
	ck_assert_uint_eq(sim_server_status(sim).sessions, 0);
	ck_assert_int_eq(sim->server->last_end, PEER_EVICTED);
	sim_free(sim);
}

TEST(replayed_handshake_is_refused)
{
	struct sim *sim = serving();
	struct mock *original = mock_log_in(sim, 1, 0), *replay = mock_dial(sim, 1, SIM_TARGET);

	replay->hello = original->hello;
	mock_say_hello(replay);
	mock_send(replay, (struct frame){FRAME_PROOF, .body = original->body,
	                                 .body_length = original->body_length});

	const char *refusal = mock_receive_refusal(replay);

	ck_assert_holds(refusal, "wrong key");
	ck_assert(!original->hung_up);
	mock_free(original);
	mock_free(replay);
	sim_free(sim);
}

/* With the key but not the token, before and after a restart; and with both, for another export. */
TEST_LOOP(anothers_session_cannot_be_joined, 3)
{
	struct sim *sim = serving();
	struct mock *owner = mock_log_in(sim, 1, 0);

	if (_i == 1) {
		sim_crash_server(sim->server, false);
		sim_start_server(sim);
	}

	struct mock *intruder = mock_dial(sim, 1, SIM_TARGET);

	if (_i == 2)
		strcpy(intruder->hello.target, SIM_OTHER_TARGET);
	else
		intruder->token.bytes[0] = 2;
	mock_say_hello(intruder);
	mock_prove(intruder, _i == 2 ? &sim_other_key : &sim_key);

	const char *refusal = mock_receive_refusal(intruder);

	ck_assert_holds(refusal, "belongs to another client");
	mock_free(owner);
	mock_free(intruder);
	sim_free(sim);
}

TEST_LOOP(nothing_is_served_before_the_proof, 2)
{
	struct sim *sim = serving();
	struct mock *mock = mock_dial(sim, 1, SIM_TARGET);

	if (_i)
		mock_say_hello(mock);
	mock_send(mock, request(1));
	ck_assert_int_eq(mock_receive(mock).type, 0);
	ck_assert(mock->hung_up);
	ck_assert_uint_eq(sim->server->begun, 0);
	mock_free(mock);
	sim_free(sim);
}

TEST(newer_client_is_told_about_the_version)
{
	struct sim *sim = serving();
	struct mock *mock = mock_dial(sim, 1, SIM_TARGET);

	mock->hello.oldest_version = mock->hello.newest_version = NET_VERSION + 1;
	mock_say_hello(mock);

	const char *refusal = mock_receive_refusal(mock);

	ck_assert_holds(refusal, "upgrade the server");
	SIM_AWAIT(sim, mock->hung_up, MS(2000));
	mock_free(mock);
	sim_free(sim);
}

TEST(client_below_the_oldest_revision_is_refused)
{
	struct sim *sim = sim_new(0);

	sim->server_config.revision = 3;
	sim->server_config.oldest_revision = 2;
	sim->client_config.revision = 1;
	sim_start_server(sim);

	struct path_status path = refused(sim);

	ck_assert_holds(path.reason, "unmount and mount again");
	ck_assert_uint_eq(sim->server->begun, 0);
	sim_free(sim);
}

TEST(client_of_the_oldest_revision_is_admitted_and_told_the_servers)
{
	struct sim *sim = sim_new(0);

	sim->server_config.revision = 3;
	sim->server_config.oldest_revision = sim->client_config.revision = 2;
	sim_start(sim, 1);
	ck_assert_uint_eq(sim->identities[0].revision, 3);
	ck_assert(!(sim->identities[0].incarnation & INCARNATION_OF_OLD_SERVER));
	sim_free(sim);
}

static void note_revision(void *revision, const struct peer_status *status)
{
	*(uint64_t *)revision = status->peer->revision;
}

TEST(session_takes_the_revision_of_its_latest_connection)
{
	struct sim *sim = serving();
	struct mock *old = mock_log_in(sim, 1, 0), *upgraded = mock_dial(sim, 1, SIM_TARGET);
	uint64_t revision = 0;

	upgraded->hello.revision = 5;
	mock_say_hello(upgraded);
	mock_prove(upgraded, &sim_key);
	ck_assert_int_eq(mock_receive(upgraded).type, FRAME_WELCOME);
	service_visit_peers(sim->server->service, note_revision, &revision);
	ck_assert_uint_eq(revision, 5);
	ck_assert_uint_eq(sim->server->begun, 1);
	mock_free(old);
	mock_free(upgraded);
	sim_free(sim);
}

static void restart_with_revision(struct sim *sim, uint64_t revision)
{
	sim_stop_server(sim->server);
	SIM_AWAIT(sim, sim->server->stopped, MS(2000));
	sim->server_config.revision = revision;
	sim_start_server(sim);
}

TEST(requests_wait_while_the_server_is_older_than_the_client)
{
	struct sim *sim = sim_new(0);

	sim->server_config.revision = sim->client_config.revision = 3;
	sim_start(sim, 1);
	restart_with_revision(sim, 2);

	struct sim_op *op = sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP});

	sim_run(sim, MS(10000));

	struct path_status path = sim_path(sim, 0);

	ck_assert_int_eq(path.state, PATH_RECONNECTING);
	ck_assert_holds(path.reason, "upgrade the server first");
	ck_assert_uint_eq(op->starts, 0);
	restart_with_revision(sim, 3);
	SIM_AWAIT(sim, op->done, MS(3000));
	ck_assert_int_eq(op->error, 0);
	sim_free(sim);
}

TEST(server_without_the_key_is_sent_no_request)
{
	struct sim *sim = sim_new(0);

	sim_start_client(sim);
	sim_submit(sim, (struct sim_op){0});

	struct mock *server = mock_listen(sim);

	mock_challenge(server);
	mock_welcome(server, &sim_other_key, &mock_terms);
	ck_assert_int_eq(mock_receive(server).type, 0);

	struct path_status path = sim_path(sim, 0);

	ck_assert_int_eq(path.error, -EACCES);
	ck_assert_holds(path.reason, "could not prove");
	ck_assert_uint_eq(sim->greetings, 0);
	mock_free(server);
	sim_free(sim);
}

TEST_LOOP(server_that_breaks_the_rules_loses_its_connection, 5)
{
	struct sim *sim = sim_new(0);

	sim_start_client(sim);

	struct sim_op *op =
		sim_submit(sim, (struct sim_op){.direction = BULK_TO_CLIENT, .length = 100});
	struct mock *server = mock_listen(sim);

	mock_challenge(server);
	mock_welcome(server, &sim_key, &mock_terms);

	struct frame reply = mock_receive(server);

	reply.type = _i == 0 ? FRAME_PONG : FRAME_REPLY;
	reply.bulk_length += _i == 1;
	reply.sequence += _i == 2;
	reply.attempt += _i == 3;
	reply.credits = _i == 4 ? 2 : 1;
	mock_send(server, reply);
	SIM_AWAIT(sim, server->hung_up, MS(1));
	ck_assert(!op->done);
	mock_free(server);
	sim_free(sim);
}

TEST(idle_connections_make_way_for_a_real_client_and_then_time_out)
{
	static struct mock *idle[200];
	struct sim *sim = serving();

	for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
		idle[i] = mock_dial(sim, (uint8_t)i, SIM_TARGET);
	ck_assert_uint_eq(sim_server_status(sim).handshakes, sim->server_config.max_handshakes);
	client_still_works(sim);
	ck_assert(idle[0]->hung_up && !idle[ARRAY_SIZE(idle) - 1]->hung_up);

	sim_run(sim, MS(sim->server_config.handshake_timeout_ms + 600));
	ck_assert_uint_eq(sim_server_status(sim).handshakes, 0);
	for (size_t i = 0; i < ARRAY_SIZE(idle); i++) {
		ck_assert(idle[i]->hung_up);
		mock_free(idle[i]);
	}
	sim_free(sim);
}

TEST(clients_that_dial_at_once_are_let_in_without_displacing_each_other)
{
	struct sim *sim = sim_new(0);

	sim->server_config.thread_count = 1;
	sim->server_config.max_handshakes = 8;
	sim->client_config.lane_count = SIM_LANES_MAX;
	sim_start(sim, FABRIC_RAILS);
	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++)
		ck_assert_uint_eq(sim->fabric.rails[rail].dials, SIM_LANES_MAX);
	sim_free(sim);
}

TEST(idle_connection_makes_way_when_memory_for_connections_runs_out)
{
	struct sim *sim = serving();
	struct mock *idle = mock_dial(sim, 1, SIM_TARGET);

	sim->fabric.rails[0].dial_fault = DIAL_NOT_ACCEPTED;
	sim_start_client(sim);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, idle->hung_up, MS(1));
	mock_free(idle);
	sim_free(sim);
}

TEST_LOOP(client_past_a_limit_is_told_which_and_others_go_on, 2)
{
	struct sim *sim = sim_new(0);

	*(_i ? &sim->server_config.max_sessions : &sim->server_config.max_connections) = 1;
	sim_start_server(sim);

	struct mock *first = mock_log_in(sim, 1, 0);
	struct path_status path = refused(sim);

	ck_assert_holds(path.reason, _i ? "max_sessions" : "max_connections");

	/* A connection that replaces another needs no room of its own. */
	struct mock *again = mock_log_in(sim, 1, 0);

	mock_send(again, request(1));
	ck_assert_int_eq(mock_receive(again).type, FRAME_REPLY);
	ck_assert(first->hung_up);
	mock_send(again, (struct frame){.type = FRAME_GOODBYE});
	SIM_AWAIT(sim, sim_is_connected(sim, 0), MS(3000));
	mock_free(first);
	mock_free(again);
	sim_free(sim);
}

TEST(client_stopped_in_a_transfer_holds_a_quarter_of_the_pool_for_ten_seconds)
{
	struct sim *sim = sim_new(0);

	sim->server_config.thread_count = 1;
	sim_start_server(sim);

	struct pool *pool = service_pool(sim->server->service, 0);
	struct mock *stopped = mock_log_in(sim, 1, 0);

	for (uint16_t slot = 1; slot <= 8; slot++) {
		struct frame write = request(slot);

		write.direction = BULK_TO_SERVER;
		write.bulk_length = NET_TRANSFER_MIN / 2;
		mock_send(stopped, write);
	}
	client_still_works(sim);
	sim_run(sim, MS(9900));
	ck_assert_uint_eq(pool_used(pool), pool_size(pool) / 4);
	SIM_AWAIT(sim, stopped->hung_up, MS(700));
	ck_assert_uint_eq(pool_used(pool), 0);
	mock_free(stopped);
	sim_free(sim);
}

TEST_LOOP(client_that_never_returns_credits_is_dropped, 2)
{
	struct sim *sim = serving();
	struct mock *non_reader = mock_log_in(sim, 1, 0);
	bool overspends = _i;

	sim_keep_log();
	for (unsigned i = 0; i < (overspends ? 1000 : 8); i++) {
		struct frame frame = request(1 + i % 8);

		frame.sequence = 1 + i;
		mock_send(non_reader, frame);
	}
	client_still_works(sim);
	SIM_AWAIT(sim, non_reader->hung_up, MS(overspends ? 1 : 10600));
	ck_assert_uint_eq(sim_log_count(overspends ? "without a credit" : "took no reply"), 1);
	for (unsigned i = 0; i < LINK_WINDOW_MIN; i++)
		ck_assert_int_eq(mock_receive(non_reader).type, FRAME_REPLY);
	ck_assert_int_eq(mock_receive(non_reader).type, 0);
	mock_free(non_reader);
	sim_free(sim);
}

TEST_LOOP(client_that_breaks_the_rules_loses_its_connection, 4)
{
	struct sim *sim = serving();
	struct mock *mock = mock_log_in(sim, 1, 0);
	struct frame frame = request(_i == 0 ? sim->server_config.queue_depth + 1 : 1);

	frame.credits = _i == 1;
	frame.type = _i == 2 ? FRAME_HELLO : FRAME_REQUEST;
	frame.bulk_length = _i == 3;
	mock_send(mock, frame);
	ck_assert_int_eq(mock_receive(mock).type, 0);
	ck_assert(mock->hung_up);
	mock_free(mock);
	sim_free(sim);
}

TEST(session_that_said_goodbye_is_not_begun_again_by_a_late_handshake)
{
	struct sim *sim = serving();
	struct mock *leaving = mock_log_in(sim, 1, 0), *late = mock_dial(sim, 1, SIM_TARGET);

	mock_say_hello(late);
	mock_send(leaving, (struct frame){.type = FRAME_GOODBYE});
	mock_prove(late, &sim_key);
	ck_assert_str_eq(mock_receive_refusal(late), "the session has ended");
	ck_assert_uint_eq(sim_server_status(sim).sessions, 0);
	mock_free(leaving);
	mock_free(late);
	sim_free(sim);
}

static void copy_status(void *context, const struct peer_status *status)
{
	*(struct peer_status *)context = *status;
}

TEST(server_lists_each_session_with_its_paths)
{
	struct sim *sim = sim_new(0);
	struct peer_status status;

	sim->client_config.lane_count = 3;
	sim_start(sim, 2);
	sim_call(sim, (struct sim_op){.lane = 2});
	service_visit_peers(sim->server->service, copy_status, &status);
	ck_assert_str_eq(status.peer->label, "sim");
	ck_assert_uint_eq(status.requests, 1);
	ck_assert_uint_eq(status.path_count, 2);
	ck_assert_uint_eq(status.paths[1].connections, 3);
	ck_assert_int_eq(status.paths[1].scheme, SCHEME_RDMA);
	sim_free(sim);
}
