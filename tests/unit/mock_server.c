#include "unit/mock_server.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/client.h"
#include "client/ops/open.h"
#include "net/rdma/rdma.h"
#include "net/tcp/tcp.h"
#include "unit/unit.h"
#include "util/loop/thread.h"

bool (*mock_answer)(struct service_call *, const struct file_request *, struct file_reply *);

static struct {
	struct loop *loop;
	struct service *service;
	struct service_call *standing;
	struct client *client;
	struct outcome outcome;
	sem_t done;
} mock;

static int give_key(void *owner, const char *target, const union address *from, struct key *keys,
                    struct failure *refusal)
{
	keys[0] = (struct key){0};
	return 1;
}

static int never_encrypt(void *owner, const char *target, const union address *from,
                         const struct key *key)
{
	return 0;
}

static int admit(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	return 0;
}

static void answer_standing(void *owner, struct peer *peer)
{
	if (mock.standing)
		service_reply(mock.standing, 0, 0, 0);
	mock.standing = NULL;
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
}

static void *reply_cache_open(void *owner, struct peer *peer, unsigned lane, size_t *size,
                              struct failure *refusal)
{
	return xcalloc(1, *size);
}

static void reply_cache_close(void *owner, struct peer *peer, unsigned lane, void *reply_cache,
                              size_t size, bool discard)
{
	free(reply_cache);
}

static void serve(void *owner, struct service_call *call)
{
	struct writer writer = writer_of(call->reply, NET_BODY_MAX);
	struct file_request request;

	REQUIRE(request_decode(&request, call->request, call->request_length) == 0);
	if (call->standing) {
		mock.standing = call;
		return;
	}

	bool is_root = request.op == OP_ATTACH || request.op == OP_READDIR;
	struct file_reply reply = {
		.length =
			call->direction == BULK_TO_SERVER ? call->bulk_length : request.data.length,
		.ticket = span_of_text("ticket"),
		.entry = {span_of_text(is_root ? "root" : "file"),
	                  {.ino = 2 - is_root, .mode = is_root ? S_IFDIR : S_IFREG}},
	};

	if (request.op != OP_ATTACH && mock_answer && mock_answer(call, &request, &reply))
		return;
	reply_encode(&writer, request.op, &reply);
	write_bytes(&writer, reply.data.at, reply.data.length);
	service_reply(call, writer.length, MIN(writer.length, NET_KEPT_MAX), 0);
}

static struct url free_loopback_port(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	union address address;
	socklen_t length = sizeof(address);
	struct url url;

	ck_assert_int_eq(address_parse(&address, "127.0.0.1"), 0);
	ck_assert_int_eq(bind(fd, &address.any, address_length(&address)), 0);
	ck_assert_int_eq(getsockname(fd, &address.any, &length), 0);
	close(fd);
	url_from_address(&url, SCHEME_TCP, &address);
	return url;
}

struct client *mock_start(void)
{
	static const struct service_ops ops = {
		give_key,         never_encrypt,     admit, admit, answer_standing, end,
		reply_cache_open, reply_cache_close, serve};
	struct url url = free_loopback_port();
	struct client_config client;
	struct failure failure;

	sem_init(&mock.done, 0, 0);
	ck_assert_int_eq(loop_new(&mock.loop), 0);

	struct service_config server = {
		.ops = &ops,
		.revision = PROTO_REVISION,
		.queue_depth = 8,
		.session_timeout_ms = 60000,
		.handshake_timeout_ms = 10000,
		.max_sessions = 1,
		.max_connections = 4,
		.max_handshakes = 4,
		.listen_loop = mock.loop,
		.thread_count = 1,
		.loops = &mock.loop,
		.pool_size = 4 * MIB,
		.transports =
			{[SCHEME_TCP] = {transport_tcp_new}, [SCHEME_RDMA] = {transport_rdma_new}},
	};

	ck_assert_int_eq(service_new(&server, &mock.service, &failure), 0);
	ck_assert_int_eq(service_listen(mock.service, SCHEME_TCP, &url.addresses[0], &failure), 0);
	ck_assert_int_eq(loop_start(mock.loop, "mock"), 0);
	client_config_init(&client);
	client.target = "/";
	client.paths = &url;
	client.path_count = client.lane_count = 1;
	ck_assert_int_eq(client_new(&client, &mock.client, &failure), 0);
	return mock.client;
}

static void stopped(void *owner)
{
	sem_post(&mock.done);
}

void mock_stop(void)
{
	client_free(mock.client);
	service_stop(mock.service, stopped);
	semaphore_wait(&mock.done);
	loop_join(mock.loop);
	service_free(mock.service);
	loop_free(mock.loop);
}

static void call_done(struct call *call)
{
	enum op op = call->request.op;

	mock.outcome = (struct outcome){.error = call->error, .reply = call->reply};
	if (!call->error && op == OP_LOOKUP)
		mock.outcome.found = call_found(call);
	if (!call->error && op == OP_OPEN)
		mock.outcome.opened = call_opened(call)->file;
	call->is_delivered = mock.outcome.found || mock.outcome.opened;
	sem_post(&mock.done);
}

static void begin(void *start)
{
	struct requester from = {.lane = client_lane(mock.client, 0), .done = call_done};

	(*(void (**)(const struct requester *))start)(&from);
}

struct outcome mock_run(void (*start)(const struct requester *from))
{
	loop_call(client_lane_loop(client_lane(mock.client, 0)), begin, &start);
	semaphore_wait(&mock.done);
	return mock.outcome;
}
