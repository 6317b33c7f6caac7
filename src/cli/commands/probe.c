/* A client waits out a broken path for ever, so each probe runs in a process of its own, which
 * reports after every stage and is killed if it falls silent. */
#include "cli/commands/probe.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/log.h"

#define CONNECT_TIMEOUT_MS 30000
#define STAGE_TIMEOUT_MS 4000
#define BULK_SIZE (256 * KIB)
#define UNOPENED_FILE 1

static int exchange(struct client *client, const struct file_request *request,
                    struct file_reply *reply, void *buffer, struct probe *probe)
{
	int error = client_exchange(client, request, reply, buffer);

	return error ? fail(&probe->failure, error, "%s", error_text(error)) : 0;
}

static int try_small(struct client *client, void *buffer, struct probe *probe)
{
	struct file_request request = {.op = OP_ATTACH, .length = INLINE_DATA_MAX};
	uint64_t start_ns = monotonic_ns();
	struct session_status status;
	struct file_reply reply;
	int error = exchange(client, &request, &reply, buffer, probe);

	probe->small_us = (monotonic_ns() - start_ns) / NS_PER_US;
	if (!error && !reply.status && reply.data.length)
		memcpy(probe->offered, reply.data.at, MIN(reply.data.length, INLINE_DATA_MAX));
	session_get_status(client_session(client), &status);
	memcpy(probe->device, status.paths[0].device, sizeof(probe->device));
	snprintf(probe->cipher, sizeof(probe->cipher), "%s", status.paths[0].cipher);
	return error;
}

/* The server fetches a write's data before it finds that the file was never opened. A listing is
 * the most that can be had in the other direction without knowing a file. */
static int try_bulk(struct client *client, void *buffer, struct probe *probe)
{
	size_t size = MIN(BULK_SIZE, session_transfer_max(client_session(client)));
	void *data = xcalloc(1, size);
	struct file_request pull = {
		.op = OP_WRITE, .file = UNOPENED_FILE, .data = span_of(data, size)};
	struct file_request push = {
		.op = OP_READDIR,
		.caller = {.uid = geteuid(), .gid = getegid()},
		.node = client_root(client),
		.length = size,
		.flags = READDIR_PLUS,
	};
	uint64_t start_ns = monotonic_ns();
	struct file_reply reply;
	int error = exchange(client, &pull, &reply, buffer, probe);

	probe->bulk_us = (monotonic_ns() - start_ns) / NS_PER_US;
	probe->bulk_bytes = size;
	free(data);
	return error ? error : exchange(client, &push, &reply, buffer, probe);
}

static void report(int fd, int error, struct probe *probe)
{
	probe->error = error;
	probe->reached += !error;
	send(fd, probe, sizeof(*probe), MSG_NOSIGNAL);
}

static void run_stages(struct client_config config, const struct url *url, enum probe_stage goal,
                       int fd)
{
	struct probe probe = {0};
	struct client *client;

	config.paths = url;
	config.path_count = config.lane_count = 1;
	config.discover = false;
	config.cache = CACHE_NONE;
	report(fd, client_new(&config, &client, &probe.failure), &probe);
	if (probe.error)
		return;

	void *buffer = xmalloc(BULK_SIZE + EXCHANGE_SLACK);

	if (goal >= PROBE_SMALL)
		report(fd, try_small(client, buffer, &probe), &probe);
	if (goal >= PROBE_BULK && !probe.error)
		report(fd, try_bulk(client, buffer, &probe), &probe);
	client_free(client);
	free(buffer);
}

/* Returns once the child has closed its end, or fallen silent. */
static void follow(int fd, enum probe_stage goal, struct probe *probe)
{
	struct pollfd wanted = {.fd = fd, .events = POLLIN};
	int timeout_ms = CONNECT_TIMEOUT_MS;

	while (poll(&wanted, 1, timeout_ms) > 0 && recv(fd, probe, sizeof(*probe), 0) > 0)
		timeout_ms = STAGE_TIMEOUT_MS;
	if (!probe->error && probe->reached < goal)
		probe->error =
			fail(&probe->failure, -ETIMEDOUT, "no answer in %d s", timeout_ms / 1000);
}

void probe_path(const struct client_config *config, const struct url *url, enum probe_stage goal,
                struct probe *probe)
{
	int ends[2];

	*probe = (struct probe){0};
	fflush(stdout);

	pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -1 : fork();

	if (child < 0) {
		probe->error = fail(&probe->failure, -errno, "cannot start a process: %s",
		                    error_text(errno));
		return;
	}
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		log_set_level(LOG_LEVEL_ERROR);
		run_stages(*config, url, goal, ends[1]);
		_exit(EXIT_SUCCESS);
	}
	close(ends[1]);
	follow(ends[0], goal, probe);
	close(ends[0]);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}
