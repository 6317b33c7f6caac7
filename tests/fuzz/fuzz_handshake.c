/* A mock peer sends the real server, or the real client, any messages from any point in the
 * handshake on. Without the key it must get nowhere, and with it must leave nothing behind.
 *
 * The input is a byte that chooses the scene, then messages, each after its 16-bit length. */
#include "fuzz/fuzz.h"
#include "sim/mock.h"

#define MESSAGES_MAX 64
#define STEPS 3 /* none, the first, or all of the handshake is done properly */

static void send_all(struct sim *sim, struct mock **mocks, unsigned count, struct reader *input)
{
	for (unsigned i = 0; i < MESSAGES_MAX && input->left; i++) {
		/* The length's top bits say who sends, and whether time passes afterwards. */
		uint16_t header = read_u16(input);
		size_t length = MIN(header % (NET_MESSAGE_MAX / 2) * (header & 0x1000 ? 2u : 1u),
		                    input->left);
		const void *message = read_span(input, length);

		if (!message)
			break;
		mock_send_bytes(mocks[(header >> 15) % count], message, length);
		if (header & 0x4000)
			sim_run(sim, MS(header & 0x2000 ? 300 : 1));
	}
	sim_run(sim, MS(1));
}

static void face_server(struct sim *sim, unsigned steps, struct reader *input)
{
	struct mock *mocks[2];

	sim->server_config.thread_count = 1;
	sim_start_server(sim);
	for (uint8_t i = 0; i < 2; i++) {
		mocks[i] = steps == 2 ? mock_log_in(sim, 1, i) : mock_dial(sim, 1, SIM_TARGET);
		if (steps == 1)
			mock_say_hello(mocks[i]);
	}
	send_all(sim, mocks, 2, input);
	REQUIRE(sim->server->begun == (steps == 2));
	mock_free(mocks[0]);
	mock_free(mocks[1]);
}

struct probe {
	struct request request;
	unsigned ends;
};

static void probe_done(struct request *request, int error, const void *reply, size_t length,
                       uint32_t bulk_length)
{
	REQUIRE(length <= NET_BODY_MAX && bulk_length <= request->bulk_length);
	container_of(request, struct probe, request)->ends++;
}

static void face_client(struct sim *sim, unsigned steps, struct reader *input)
{
	struct probe probes[3];

	sim_start_client(sim);
	for (unsigned i = 0; i < ARRAY_SIZE(probes); i++) {
		probes[i] = (struct probe){
			{.done = probe_done, .flags = i ? REQUEST_KEEP : REQUEST_STANDING}, 0};
		lane_submit(session_lane(sim->session, 0), &probes[i].request);
	}

	struct mock *server = mock_listen(sim);

	if (steps >= 1)
		mock_challenge(server);
	if (steps == 2) {
		struct welcome terms = mock_terms;

		terms.queue_depth = read_u16(input);
		terms.transfer_max = read_u32(input);
		mock_welcome(server, &sim_key, &terms);
	}
	send_all(sim, &server, 1, input);
	REQUIRE(steps == 2 || sim->greetings == 0);
	mock_free(server);
	sim_close_client(sim);
	for (unsigned i = 0; i < ARRAY_SIZE(probes); i++)
		REQUIRE(probes[i].ends == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader input = reader_of(data, size);
	unsigned scene = read_u8(&input) % (2 * STEPS);
	struct sim *sim = sim_new(0);

	if (scene < STEPS)
		face_server(sim, scene, &input);
	else
		face_client(sim, scene - STEPS, &input);
	sim_free(sim);
	return 0;
}
