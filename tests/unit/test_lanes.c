/* Four lanes and three server threads, on real loops over loopback TCP, while a further thread
 * gives commands. The simulator has one thread, so this is the test for ThreadSanitizer. */
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/service/service.h"
#include "net/session/session.h"
#include "net/tcp/tcp.h"
#include "unit.h"
#include "util/log.h"
#include "util/loop/thread.h"

#define LANES 4u
#define THREADS 3u
#define WORKERS 24u /* for each lane: three times the queue depth */
#define BULK_SIZE 20000u
#define COMMANDS 60u
#define REPLY_CACHE_ROOM (64 * KIB)

/* Sends one numbered mutation after another. */
struct worker {
	struct request request;
	struct post start;
	struct lane *lane;
	struct {
		uint32_t worker, number;
	} message;
	atomic_uint applied;
};

static struct worker workers[LANES * WORKERS];
static uint64_t reply_caches[LANES][REPLY_CACHE_ROOM / sizeof(uint64_t)];
static atomic_uint replies;
static atomic_bool winding_down;
static sem_t ended;

static int keys(void *owner, const char *target, const union address *from, struct key *found,
                struct failure *refusal)
{
	*found = (struct key){0};
	return 1;
}

static int must_encrypt(void *owner, const char *target, const union address *from,
                        const struct key *key)
{
	return 0;
}

static int admit(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	return 0;
}

static void closing(void *owner, struct peer *peer)
{
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
}

static void *reply_cache_open(void *owner, struct peer *peer, unsigned lane, size_t *size,
                              struct failure *refusal)
{
	REQUIRE(*size <= REPLY_CACHE_ROOM);
	return reply_caches[lane];
}

static void reply_cache_close(void *owner, struct peer *peer, unsigned lane, void *reply_cache,
                              size_t size, bool discard)
{
}

static void serve(void *owner, struct service_call *call)
{
	uint32_t message[2];

	memcpy(message, call->request, sizeof(message));
	REQUIRE(workers[message[0]].applied++ == message[1]);
	REQUIRE(!call->bulk || ((uint8_t *)call->bulk)[BULK_SIZE - 1] == (uint8_t)message[1]);
	service_reply(call, 0, 0, 0);
}

static const struct service_ops ops = {
	keys, must_encrypt, admit, admit, closing, end, reply_cache_open, reply_cache_close, serve};

static void submit(struct worker *worker)
{
	if (worker->request.bulk)
		memset(worker->request.bulk, (uint8_t)worker->message.number, BULK_SIZE);
	lane_submit(worker->lane, &worker->request);
}

static void done(struct request *request, int error, const void *reply, size_t reply_length,
                 uint32_t bulk_length)
{
	struct worker *worker = container_of(request, struct worker, request);

	REQUIRE(!error && ++worker->message.number == worker->applied);
	replies++;
	if (winding_down)
		sem_post(&ended);
	else
		submit(worker);
}

static void start_worker(struct post *post)
{
	struct worker *worker = container_of(post, struct worker, start);

	worker->message.worker = (uint32_t)(worker - workers);
	worker->request = (struct request){.done = done,
	                                   .flags = REQUEST_KEEP,
	                                   .head = &worker->message,
	                                   .head_length = sizeof(worker->message)};
	if (worker->message.worker % 3 == 0) {
		worker->request.direction = BULK_TO_SERVER;
		worker->request.bulk = pool_get(lane_pool(worker->lane), BULK_SIZE);
		worker->request.bulk_length = BULK_SIZE;
	}
	submit(worker);
}

static void has_ended(void *owner)
{
	sem_post(&ended);
}

static void count_peer(void *count, const struct peer_status *status)
{
	++*(unsigned *)count;
}

static struct url listen_somewhere(struct service *service)
{
	struct failure failure;
	union address address;
	struct url url;
	uint16_t dice;
	int error;

	address_parse(&address, "127.0.0.1");
	do {
		random_bytes(&dice, sizeof(dice));
		address_set_port(&address, 10000 + dice % 20000);
		error = service_listen(service, SCHEME_TCP, &address, &failure);
	} while (error == -EADDRINUSE);
	ck_assert_msg(!error, "%s", failure.text);
	url_from_address(&url, SCHEME_TCP, &address);
	return url;
}

static void give_commands(struct session *session, struct service *service, const struct url *urls)
{
	static struct session_status status;

	for (unsigned i = 0; i < COMMANDS; i++) {
		unsigned peers = 0;

		for (unsigned wanted = replies + 200; replies < wanted;)
			sched_yield();
		session_set_policy(session, i % POLICY_COUNT);
		session_get_status(session, &status);
		service_visit_peers(service, count_peer, &peers);
		REQUIRE(peers <= 1 && status.paths[0].inflight <= LANES * status.queue_depth);

		if (i % 10 == 9) {
			service_evict(service, &status.id, "evicted", false);
		} else if (i % 3) {
			REQUIRE(!session_reconnect_path(session, &urls[i % 2]));
		} else {
			REQUIRE(!session_remove_path(session, &urls[i % 2]));
			REQUIRE(!session_add_path(session, &urls[i % 2], 0));
		}
	}
}

TEST(four_lanes_apply_each_mutation_once_under_commands_from_another_thread)
{
	struct loop *loops[LANES + THREADS];
	struct service *service;
	struct session *session;
	struct failure failure;

	log_set_level(LOG_LEVEL_ERROR);
	sem_init(&ended, 0, 0);
	for (unsigned i = 0; i < ARRAY_SIZE(loops); i++)
		ck_assert_int_eq(loop_new(&loops[i]), 0);

	struct service_config server = {
		.ops = &ops,
		.queue_depth = WORKERS / 3,
		.session_timeout_ms = 60000,
		.handshake_timeout_ms = 10000,
		.max_sessions = 1,
		.max_connections = 64,
		.max_handshakes = 64,
		.listen_loop = loops[LANES],
		.thread_count = THREADS,
		.loops = loops + LANES,
		.pool_size = 4 * NET_TRANSFER_MIN,
		.transports[SCHEME_TCP].make = transport_tcp_new,
	};
	struct session_config client = {
		.target = "/",
		.heartbeat_ms = 20,
		.path_timeout_ms = 800,
		.max_reconnects = -1,
		.lane_count = LANES,
		.loops = loops,
		.pool_size = MIB,
		.transports[SCHEME_TCP].make = transport_tcp_new,
	};

	ck_assert_int_eq(service_new(&server, &service, &failure), 0);
	ck_assert_int_eq(session_new(&client, &session, &failure), 0);

	struct url urls[] = {listen_somewhere(service), listen_somewhere(service)};

	for (unsigned i = 0; i < ARRAY_SIZE(loops); i++)
		ck_assert_int_eq(loop_start(loops[i], "loop"), 0);
	for (unsigned i = 0; i < ARRAY_SIZE(urls); i++)
		ck_assert_int_eq(session_add_path(session, &urls[i], 0), 0);
	for (unsigned i = 0; i < ARRAY_SIZE(workers); i++) {
		workers[i].lane = session_lane(session, i % LANES);
		workers[i].start.run = start_worker;
		loop_post(loops[i % LANES], &workers[i].start);
	}
	give_commands(session, service, urls);

	winding_down = true;
	for (unsigned i = 0; i < ARRAY_SIZE(workers); i++)
		semaphore_wait(&ended);
	session_close(session, has_ended);
	service_stop(service, has_ended);
	semaphore_wait(&ended);
	semaphore_wait(&ended);
	for (unsigned i = 0; i < ARRAY_SIZE(loops); i++)
		loop_join(loops[i]);
	session_free(session);
	service_free(service);
	for (unsigned i = 0; i < ARRAY_SIZE(loops); i++)
		loop_free(loops[i]);
}
