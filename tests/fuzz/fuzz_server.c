/* The server's handlers, driven by well-formed requests from two sessions in a scratch export. Any
 * input is a sequence of requests, made of the handles and tickets that earlier replies gave.
 *
 * Every reply must decode, the read-only session must change nothing, what lies beside the export
 * must stay untouched, and ended sessions must leave nothing open. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "server/ops/op.h"
#include "server/server.h"
#include "unit/scratch.h"
#include "util/files.h"
#include "util/key/keyfile.h"
#include "util/log.h"
#include "util/loop/thread.h"

#define REQUESTS_MAX 64
#define REMEMBERED 8
#define BULK_SIZE (64 * KIB)
#define PICK(input, array) (array)[read_u8(input) % ARRAY_SIZE(array)]

struct kept {
	uint8_t bytes[HANDLE_MAX];
	size_t length;
};

static char *home;
static struct loop *main_loop;
static struct server *server;
static struct peer peers[2]; /* the second is read-only */
static struct key keys[2];
static struct kept handles[REMEMBERED], tickets[REMEMBERED];
static unsigned handle_count, ticket_count;
static sem_t replied;
static size_t reply_length, reply_bulk_length;

/* The linker sends the handlers' replies here. */
void __wrap_service_reply(struct service_call *call, size_t length, size_t kept_length,
                          uint32_t bulk_length);
void __wrap_service_reply(struct service_call *call, size_t length, size_t kept_length,
                          uint32_t bulk_length)
{
	REQUIRE(length <= NET_BODY_MAX && kept_length <= MIN(length, NET_KEPT_MAX));
	REQUIRE(bulk_length <= (call->direction == BULK_TO_CLIENT ? call->bulk_length : 0));
	reply_length = length;
	reply_bulk_length = bulk_length;
	sem_post(&replied);
}

static char *in_home(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", home, name);
	return path;
}

static void shut_down(void)
{
	loop_join(main_loop);
	server_stop(server);
	loop_run(main_loop);
	server_free(server);
	loop_free(main_loop);
	scratch_remove(home);
}

static void start_up(void)
{
	struct settings *settings;
	struct failure failure;

	log_set_level(LOG_LEVEL_ERROR);
	home = scratch_new();
	make_directory(in_home("export"), 0777);
	make_directory(in_home("outside"), 0777);
	make_file(in_home("outside/a"), "secret", 0666);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *path = in_home(i ? "key1" : "key0");

		REQUIRE(!keyfile_create(path, &failure) && !keyfile_read(path, &keys[i], &failure));
	}
	make_file(in_home("server.conf"),
	          "[server]\nlisten = tcp://127.0.0.1\nstate_dir = state\nthreads = 1\n"
	          "buffer_memory = 1MiB\nmax_open_files = 3\nmax_locks = 4\nmax_watches = 3\n"
	          "[export data]\ndirectory = export\nkey_file = key0\nroot_squash = no\n"
	          "[access readers]\nexport = data\nkey_file = key1\nread_only = yes\n",
	          0600);
	REQUIRE(!settings_load(&(struct arguments){.config_file = in_home("server.conf")}, NULL,
	                       &settings, &failure));
	address_set_port(&settings->listen[0].addresses[0], 0); /* Nobody will connect. */
	sem_init(&replied, 0, 0);
	REQUIRE(!loop_new(&main_loop) && !server_new(settings, main_loop, &server, &failure));
	REQUIRE(!loop_start(main_loop, "main"));
	atexit(shut_down);
}

static struct span recall(struct reader *input, const struct kept *kept, unsigned count)
{
	kept += read_u8(input) % MAX(MIN(count, REMEMBERED), 1);
	return span_of(kept->bytes, count ? kept->length : 0);
}

static void remember(struct kept *kept, unsigned *count, struct span span)
{
	if (!span.length)
		return;
	kept += (*count)++ % REMEMBERED;
	memcpy(kept->bytes, span.at, span.length);
	kept->length = span.length;
}

/* Small, or so large that nothing could be stored: the disk is real. */
static uint64_t pick_number(struct reader *input)
{
	static const uint64_t numbers[] = {
		0, 0, 0, 1, 2, 100, 4095, 4096, 65536, INT64_MAX - 1, INT64_MAX, UINT64_MAX};

	return PICK(input, numbers);
}

static struct file_request pick_request(struct reader *input)
{
	static const char *const names[] = {"a", "b", "c", "a", "b", "c", "outside", "..", "a/b"};
	static const char *const attributes[] = {"user.a", "user.b", "trusted.a", "security.a",
	                                         "system.posix_acl_default"};
	static const char *const texts[] = {"", "a", "../outside", "../outside/a", "..", "text"};
	static const uint32_t ids[] = {0, 0, 0, 4001, 4002, UINT32_MAX};
	static const uint32_t modes[] = {0777,           0777,          0, 06755, 01777,
	                                 S_IFIFO | 0666, S_IFCHR | 0666};
	struct file_request request = {.op = read_u8(input) % OP_COUNT,
	                               .hints = read_u8(input) & 1};
	uint32_t fields = op_table[request.op].request_fields;

	request.caller.uid = request.caller.gid = PICK(input, ids);
	request.node = recall(input, handles, handle_count);
	request.node2 = recall(input, handles, handle_count);
	request.name =
		span_of_text(fields & HAS_XATTR ? PICK(input, attributes) : PICK(input, names));
	request.name2 = span_of_text(PICK(input, names));
	if ((fields & HAS_PLACE) && read_u8(input) % 2)
		request.node2 = request.name = span_of_text("");
	request.file = read_u8(input) % 5;
	request.file2 = read_u8(input) % 5;
	request.offset = pick_number(input);
	request.offset2 = pick_number(input);
	request.length = pick_number(input);
	request.flags = read_u8(input);
	request.mode = PICK(input, modes);
	request.umask = request.flags & 077;
	request.rdev = makedev(1, 3);
	request.change = (struct change){.bits = request.flags,
	                                 .mode = request.mode,
	                                 .uid = request.caller.uid,
	                                 .size = request.length};
	request.lock = (struct lock){request.file2 % 2, request.offset, request.offset2, 1,
	                             read_u8(input) % 3};
	request.ticket = recall(input, tickets, ticket_count);
	request.data = span_of_text(fields & HAS_DATA ? PICK(input, texts) : "");
	return request;
}

static void serve(void *call)
{
	server->service_ops.serve(&server->sessions, call);
}

static void check_items(enum op op, struct span data)
{
	struct reader reader = reader_of(data.at, data.length);
	struct listed listed;
	struct notice notice;

	while (op == OP_READDIR && listed_read(&reader, &listed))
		remember(handles, &handle_count, listed.entry.handle);
	while ((op == OP_NOTICES || op == OP_RECALLS) && notice_read(&reader, &notice))
		;
	REQUIRE(!reader.failed);
	REQUIRE(op != OP_READ || !data.length || !memmem(data.at, data.length, "secret", 6));
}

static void exchange(struct peer *peer, const struct file_request *request, bool in_bulk)
{
	static uint8_t message[NET_BODY_MAX], answer[NET_BODY_MAX], bulk[BULK_SIZE];
	static struct server_op scratch;
	const struct op_info *op = &op_table[request->op];
	struct writer writer = writer_of(message, sizeof(message));
	struct service_call call = {.peer = peer,
	                            .request = message,
	                            .keep = true,
	                            .reply = answer,
	                            .scratch = &scratch};
	struct file_reply reply;

	if (in_bulk && ((op->request_fields | op->reply_fields) & HAS_DATA)) {
		call.direction = op->reply_fields & HAS_DATA ? BULK_TO_CLIENT : BULK_TO_SERVER;
		call.bulk_length = (uint32_t)MAX(MIN(request->length, BULK_SIZE), 1);
		call.bulk = bulk + BULK_SIZE - call.bulk_length;
	}
	request_encode(&writer, request);
	if (!call.bulk)
		write_bytes(&writer, request->data.at, request->data.length);
	call.request_length = (uint32_t)writer.length;
	loop_call(server->loops[0], serve, &call);
	semaphore_wait(&replied);

	REQUIRE(!reply_decode(&reply, request->op, answer, reply_length));
	REQUIRE(reply.status || peer == peers || !(request_traits(request) & OP_MODIFIES));
	check_items(request->op, call.bulk ? span_of(call.bulk, reply_bulk_length) : reply.data);
	remember(handles, &handle_count, reply.entry.handle);
	remember(tickets, &ticket_count, reply.ticket);
}

static void begin_sessions(void)
{
	struct failure failure;
	union address from;

	REQUIRE(!address_parse(&from, "127.0.0.1"));
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		peers[i] =
			(struct peer){.id = {{(uint8_t)i}}, .target = "/data", .label = "fuzzer"};
		REQUIRE(!server->service_ops.begin(&server->sessions, &peers[i], &keys[i], &from,
		                                   &failure));
		/* So that a request for notices never waits. */
		server->service_ops.closing(&server->sessions, &peers[i]);
	}
}

static void end_sessions(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		server->service_ops.end(&server->sessions, &peers[i], PEER_SHUTDOWN);
	sessions_release_deferred(&server->sessions);
	for (uint64_t deadline_ns = monotonic_ns() + 10 * NS_PER_S;
	     server->sessions.file_budget.used; usleep(50))
		REQUIRE(monotonic_ns() < deadline_ns);
}

static bool is_unchanged(const char *name, struct stat before)
{
	struct stat after = stat_of(in_home(name));

	return !memcmp(&before.st_ctim, &after.st_ctim, sizeof(after.st_ctim));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader input = reader_of(data, size);

	if (!server)
		start_up();

	struct stat top = stat_of(home), outside = stat_of(in_home("outside"));
	struct stat secret = stat_of(in_home("outside/a"));

	handle_count = ticket_count = 0;
	begin_sessions();
	exchange(peers, &(struct file_request){.op = OP_ATTACH}, false);
	for (int i = 0; i < REQUESTS_MAX && input.left; i++) {
		uint8_t how = read_u8(&input);
		struct file_request request = pick_request(&input);

		exchange(&peers[how % 4 == 3], &request, how & 4);
	}
	end_sessions();
	REQUIRE(is_unchanged(".", top) && is_unchanged("outside", outside) &&
	        is_unchanged("outside/a", secret));
	scratch_empty(in_home("export"));
	REQUIRE(!chmod(in_home("export"), 0777));
	return 0;
}
