/* Encrypted connections: who gets one, and what a faulty or hostile network can do to it. */
#include "sim/mock.h"
#include "unit/unit.h"

#define ck_assert_holds(text, part) ck_assert_msg(strstr(text, part), "got \"%s\"", text)
#define HANDSHAKE_FRAMES 7u

static const struct sim_op work[] = {
	{.flags = REQUEST_KEEP},
	{.flags = REQUEST_KEEP, .direction = BULK_TO_SERVER, .length = 40000},
	{.flags = REQUEST_KEEP, .direction = BULK_TO_SERVER, .length = 40000},
	{.direction = BULK_TO_CLIENT, .length = 40000},
	{.direction = BULK_TO_CLIENT, .length = 40000},
};

static struct sim *encrypting(uint64_t seed)
{
	struct sim *sim = sim_new(seed);

	sim->requires_encryption = true;
	return sim;
}

/* The simulator itself checks the bytes, and that nothing takes effect twice. */
static void do_work(struct sim *sim)
{
	unsigned first = sim->op_count;

	for (size_t i = 0; i < ARRAY_SIZE(work); i++)
		sim_submit(sim, work[i]);
	SIM_AWAIT(sim, !sim->unfinished, MS(60000));
	for (unsigned i = first; i < sim->op_count; i++)
		ck_assert_int_eq(sim->ops[i]->error, 0);
}

TEST_LOOP(either_side_can_require_it, 4)
{
	struct sim *sim = sim_new(0);

	sim->requires_encryption = _i & 1;
	sim->client_config.encrypt = _i & 2;
	sim_start(sim, 2);
	do_work(sim);
	ck_assert_str_eq(sim_path(sim, 1).cipher, _i ? "AES-256-GCM" : "");
	sim_free(sim);
}

/* Returns false if there were not so many messages and transfers. */
static bool survives(enum tampering tampering, unsigned rail, unsigned place, uint64_t seed)
{
	struct sim *sim = encrypting(seed);

	sim->fabric.tampering = tampering;
	sim->fabric.tamper_countdown = place;
	sim_start_server(sim);
	sim_start_client(sim);
	sim_add_path(sim, rail, 0);
	do_work(sim);

	bool was_hit = !sim->fabric.tamper_countdown;

	sim->fabric.tamper_countdown = 0;
	sim_run(sim, MS(1000));
	do_work(sim);

	struct path_status path = sim_path(sim, rail);
	uint64_t errors = path.integrity_errors + sim_server_status(sim).integrity_errors;
	/* In lock step nothing follows a message that is held up, so a timeout finds that. */
	bool is_silence = place <= HANDSHAKE_FRAMES && tampering >= TAMPER_DELAY;

	ck_assert_str_eq(path.cipher, CIPHER_NAME);
	if (sim->fabric.hit_ciphertext && !is_silence)
		ck_assert_msg(errors == 1, "%ju errors for number %u", (uintmax_t)errors, place);
	ck_assert(was_hit || !errors);
	sim_free(sim);
	return was_hit;
}

TEST_LOOP(tampering_at_any_stage_reaches_nobody_and_is_counted, 2 * TAMPER_COUNT)
{
	unsigned place = 1;
	size_t keys;

	while (survives(_i / 2, _i % 2 ? SIM_TCP_RAIL : 0, place, place))
		place++;
	ck_assert_uint_gt(place, HANDSHAKE_FRAMES + 2 * ARRAY_SIZE(work));
	ck_assert_uint_gt(nonces_forget(&keys), place * ARRAY_SIZE(work));
}

TEST_LOOP(no_flipped_bit_of_the_handshake_turns_it_off, HANDSHAKE_FRAMES)
{
	for (uint64_t seed = 0; seed < 40; seed++)
		ck_assert(survives(TAMPER_FLIP, 0, 1 + (unsigned)_i, seed));
}

TEST_LOOP(tampering_is_logged_by_whoever_finds_it, 2)
{
	struct sim *sim = encrypting(0);

	sim_start(sim, 1);
	sim_keep_log();
	sim->fabric.tamper_countdown = 1 + (unsigned)_i;
	do_work(sim);
	ck_assert_uint_eq(sim_log_count("sent data that was changed on its way"), 1);
	sim_free(sim);
}

TEST(keys_change_on_the_way_and_no_nonce_repeats)
{
	struct sim *sim = encrypting(0);
	size_t keys;

	sim->fabric.full_percent = 5;
	sim_start(sim, 1);
	do_work(sim);
	while (sim->op_count < BIT(CIPHER_GENERATION_BITS) - 8)
		sim_call(sim, (struct sim_op){0});
	for (int i = 0; i < 4; i++)
		do_work(sim);
	ck_assert_uint_eq(sim_path(sim, 0).reconnects, 0);
	nonces_forget(&keys);
	ck_assert_uint_eq(keys, 8); /* two for each stream */
	sim_free(sim);
}

TEST(connections_follow_a_changed_requirement_with_no_error)
{
	struct sim *sim = sim_new(0);

	sim->client_config.lane_count = 2;
	sim->client_config.max_reconnects = 0;
	sim_start(sim, 2);
	for (int round = 0; round < 4; round++) {
		sim_submit(sim, (struct sim_op){.flags = REQUEST_KEEP, .storage_ns = MS(20)});
		sim_run(sim, MS(1));
		sim->requires_encryption = !sim->requires_encryption;
		service_review_encryption(sim->server->service);
		do_work(sim);
		SIM_AWAIT(sim, sim_is_connected(sim, 0) && sim_is_connected(sim, 1), MS(2000));
		for (unsigned rail = 0; rail < 2; rail++)
			ck_assert_str_eq(sim_path(sim, rail).cipher, round % 2 ? "" : CIPHER_NAME);
	}
	ck_assert_uint_eq(sim->server->begun, 1);
	sim_free(sim);
}

TEST(plain_connection_serves_nothing_once_encryption_is_required)
{
	struct sim *sim = sim_new(0);

	sim_start_server(sim);

	struct mock *plain = mock_log_in(sim, 1, 0);

	sim->requires_encryption = true;
	service_review_encryption(sim->server->service);

	const char *refusal = mock_receive_refusal(plain);

	ck_assert_str_eq(refusal, "");
	mock_send(plain, (struct frame){FRAME_REQUEST, .slot = 1, .sequence = 1, .attempt = 1});
	ck_assert_int_ne(mock_receive(plain).type, FRAME_REPLY);
	mock_free(plain);
	sim_free(sim);
}

TEST(false_hint_does_not_get_a_plain_connection)
{
	struct sim *sim = encrypting(0);

	sim_start_server(sim);

	struct mock *mock = mock_dial(sim, 1, SIM_TARGET);

	mock_say_hello(mock);
	mock_prove(mock, &sim_key);
	mock_receive_refusal(mock);
	ck_assert_uint_eq(sim->server->begun, 0);
	mock_free(mock);
	sim_free(sim);
}

TEST(client_that_insists_proves_nothing_to_a_server_that_does_not_encrypt)
{
	struct sim *sim = sim_new(0);

	sim->client_config.encrypt = true;
	sim_start_client(sim);

	struct mock *old = mock_listen(sim);

	mock_challenge(old);
	ck_assert_int_eq(mock_receive(old).type, 0);

	struct path_status path = sim_path(sim, 0);

	ck_assert_holds(path.reason, "encrypt=yes");
	mock_free(old);
	sim_free(sim);
}

TEST_LOOP(wrong_key_is_named_as_without_encryption, 2)
{
	struct sim *sim = encrypting(0);

	sim->client_config.encrypt = _i;
	sim->client_config.key = sim_other_key;
	sim_start_server(sim);
	sim_start_client(sim);
	sim_add_path(sim, 0, 0);
	SIM_AWAIT(sim, sim_path(sim, 0).failed_attempts, MS(10));

	struct path_status path = sim_path(sim, 0);

	ck_assert_holds(path.reason, "wrong key for " SIM_TARGET);
	sim_free(sim);
}

struct region_read {
	struct request request;
	bool done;
};

static void region_read_done(struct request *request, int error, const void *reply, size_t length,
                             uint32_t bulk_length)
{
	container_of(request, struct region_read, request)->done = !error;
}

TEST(program_sees_no_byte_of_a_changed_transfer)
{
	static char memory[40000], zeros[sizeof(memory)];
	struct sim *sim = encrypting(0);
	struct region region;

	sim_start(sim, 1);
	region_init(&region, memory, sizeof(memory));

	/* The server takes this request for a repeat of the operation. */
	struct sim_op *op = sim_call(sim, work[3]);
	struct region_read read = {{.done = region_read_done,
	                            .head = &op->id,
	                            .head_length = sizeof(op->id),
	                            .direction = BULK_TO_CLIENT,
	                            .bulk = memory,
	                            .region = &region,
	                            .bulk_length = sizeof(memory)},
	                           false};

	sim->fabric.tamper_countdown = 2;
	lane_submit(session_lane(sim->session, 0), &read.request);
	SIM_AWAIT(sim, sim_path(sim, 0).integrity_errors, MS(10));
	ck_assert_mem_eq(memory, zeros, sizeof(memory));
	SIM_AWAIT(sim, read.done, MS(1000));
	ck_assert(op_matches(op, memory));
	sim_free(sim);
}
