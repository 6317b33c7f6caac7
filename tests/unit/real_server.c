#include "unit/real_server.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/files.h"
#include "util/key/keyfile.h"
#include "util/log.h"

#define EXIT_SKIPPED 77
#define CLIENTS_MAX 8

struct file_reply answer;

static char *home;
static char reply_caches[] = "/dev/shm/plaitfs-test-XXXXXX";
static pid_t server_pid;
static uid_t server_uid;
static uint16_t port;
static struct client *clients[CLIENTS_MAX];
static void **buffers;
static size_t buffer_count;

__attribute__((constructor)) static void require_root(void)
{
	if (geteuid() == 0)
		return;
	puts("these tests need root, to run a server that acts as other users");
	exit(getenv("CI") ? EXIT_FAILURE : EXIT_SKIPPED);
}

static int server_end(int signal)
{
	int status;

	kill(server_pid, signal);
	REQUIRE(waitpid(server_pid, &status, 0) == server_pid);
	server_pid = 0;
	return status;
}

static void lab_close(void)
{
	for (size_t i = 0; i < CLIENTS_MAX; i++)
		if (clients[i])
			disconnect(clients[i]);

	int status = server_pid ? server_end(SIGTERM) : 0;

	if (status)
		fprintf(stderr, "plaitfsd ended with %#x:\n%s", (unsigned)status, text_of("log"));
	scratch_remove(home);
	scratch_remove(reply_caches);
	REQUIRE(status == 0);
}

static uint16_t free_port(void)
{
	union address address;
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	REQUIRE(!address_parse(&address, "127.0.0.1"));
	REQUIRE(!bind(fd, &address.any, sizeof(address.v4)) &&
	        !getsockname(fd, &address.any, &length));
	close(fd);
	return address_port(&address);
}

void lab_open(void)
{
	struct failure failure;

	log_set_level(LOG_LEVEL_ERROR);
	home = scratch_new();
	REQUIRE(!chdir(home) && mkdtemp(reply_caches) && !chmod(reply_caches, 01777));
	atexit(lab_close);
	make_directory("data", 0777);
	make_directory("other", 0777);
	make_directory("outside", 0777);
	make_directory("state", 0700);
	make_file("outside/secret", "secret", 0666);
	make_file("log", "", 0666);
	REQUIRE(!keyfile_create("./key", &failure) && !keyfile_create("./key2", &failure));
	port = free_port();
}

/* By descriptor, since the server's user may not be able to reach the build directory. */
static _Noreturn void become_server(void)
{
	char *self = realpath("/proc/self/exe", NULL);
	FILE *program = fopen(xasprintf("%s/../../plaitfsd", path_parent(self)), "re");
	const char *arguments[] = {"plaitfsd", "-c", "server.conf", NULL};

	REQUIRE(program && freopen("log", "a", stderr));
	setenv("RUNTIME_DIRECTORY", reply_caches, 1);
	setenv("NOTIFY_SOCKET", "notify", 1);
	REQUIRE(!setgroups(0, NULL) && !setgid(server_uid) && !setuid(server_uid));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	fexecve(fileno(program), (char **)arguments, environ);
	_exit(EXIT_FAILURE);
}

static void launch(void)
{
	struct sockaddr_un address = {AF_UNIX, "notify"};
	struct timeval patience = {.tv_sec = 20};
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	char notice[64];

	unlink("notify");
	REQUIRE(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !chmod("notify", 0666));
	REQUIRE(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	server_pid = fork();
	if (!server_pid)
		become_server();
	ck_assert_msg(recv(fd, notice, sizeof(notice), 0) > 0, "no server: %s", text_of("log"));
	close(fd);
}

void server_start(const char *server_lines, const char *export_lines, uid_t uid)
{
	char *config = xasprintf("[server]\nlisten = tcp://127.0.0.1:%u\nstate_dir = state\n"
	                         "buffer_memory = 4MiB\n%s"
	                         "[export other]\ndirectory = other\nkey_file = key\n" NO_SQUASH
	                         "[export data]\ndirectory = data\nkey_file = key\n%s",
	                         port, server_lines, export_lines);

	make_file("server.conf", config, 0644);
	free(config);
	server_uid = uid;
	REQUIRE(!chown("state", uid, uid) && !chown("key", uid, uid) && !chown("key2", uid, uid));
	launch();
}

void server_restart(int signal)
{
	int status = server_end(signal);

	ck_assert_int_eq(status, signal == SIGKILL ? SIGKILL : 0);
	launch();
}

struct client *serve_data(const char *export_lines)
{
	lab_open();
	server_start("", export_lines, 0);
	return connect_to("/data");
}

int try_to_connect(const char *target, const char *key_file, struct client **client,
                   struct failure *failure)
{
	struct client_config config;
	struct url url;
	char text[32];

	snprintf(text, sizeof(text), "tcp://127.0.0.1:%u", port);
	client_config_init(&config);
	REQUIRE(!url_parse(&url, text, failure) && !url_resolve(&url, failure));
	REQUIRE(!keyfile_read(key_file, &config.key, failure));
	config.target = target;
	config.paths = &url;
	config.path_count = config.lane_count = 1;
	config.discover = false;
	config.cache = CACHE_STATIC; /* so that the test alone asks for notices */

	int error = client_new(&config, client, failure);
	size_t free_slot = 0;

	while (clients[free_slot])
		REQUIRE(++free_slot < CLIENTS_MAX);
	clients[free_slot] = error ? NULL : *client;
	return error;
}

struct client *connect_to(const char *target)
{
	struct failure failure = {""};
	struct client *client;
	int error = try_to_connect(target, "key", &client, &failure);

	ck_assert_msg(!error, "%s", failure.text);
	return client;
}

void disconnect(struct client *client)
{
	for (size_t i = 0; i < CLIENTS_MAX; i++)
		if (clients[i] == client)
			clients[i] = NULL;
	client_free(client);
}

int send_request(struct client *client, struct file_request request)
{
	void *buffer = xmalloc(MIN(request.length, NET_TRANSFER_MAX) + EXCHANGE_SLACK);

	buffers = xrealloc(buffers, (buffer_count + 1) * sizeof(buffer));
	buffers[buffer_count++] = buffer;
	ck_assert_int_eq(client_exchange(client, &request, &answer, buffer), 0);
	return (int)answer.status;
}

struct span handle_of(struct client *client, const char *path)
{
	char *copy = xstrdup(path), *rest = copy;
	struct span handle = client_root(client);
	uid_t owner = 0;

	for (const char *name; (name = strsep(&rest, "/"));) {
		EXPECT(0, client, OP_LOOKUP, .caller = AS(owner), .node = handle,
		       .name = TEXT(name));
		handle = answer.entry.handle;
		owner = answer.entry.attributes.uid;
	}
	free(copy);
	return handle;
}

uint64_t open_as(struct client *client, uid_t uid, const char *path, uint32_t flags)
{
	static uint64_t last_id = 1000;

	EXPECT(0, client, OP_OPEN, .caller = AS(uid), .node = handle_of(client, path),
	       .file = ++last_id, .flags = flags);
	return last_id;
}
