#include "util/control.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/files.h"
#include "util/loop/thread.h"

#define REQUEST_MAX (64 * KIB)
#define REPLY_MAX (64 * MIB)
#define SERVE_TIMEOUT_NS (2 * NS_PER_S) /* how long a stalled caller holds up the next */
#define CALL_TIMEOUT_S 5

struct control {
	const struct control_command *commands;
	void *owner;
	uid_t user;
	int listener, stop;
	/* Closed to make room for a caller when the process is out of descriptors. */
	int spare;
	pthread_t thread;
};

static int wait_for(int fd, short events, uint64_t deadline_ns)
{
	struct pollfd wanted = {.fd = fd, .events = events};
	uint64_t now_ns = monotonic_ns();

	if (now_ns >= deadline_ns)
		return -ETIMEDOUT;
	poll(&wanted, 1, (int)((deadline_ns - now_ns) / NS_PER_MS) + 1);
	return 0;
}

static int send_object(int fd, const json_t *object, uint64_t deadline_ns)
{
	char *text = json_dumps(object, JSON_COMPACT);
	size_t length = text ? strlen(text) : 0;
	int error = text ? 0 : -EINVAL;

	for (size_t done = 0; !error && done < length;) {
		ssize_t sent = send(fd, text + done, length - done, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (sent >= 0)
			done += (size_t)sent;
		else
			error = errno == EAGAIN ? wait_for(fd, POLLOUT, deadline_ns) : -errno;
	}
	free(text);
	shutdown(fd, SHUT_WR);
	return error;
}

/* Reads until the peer has finished. The caller frees *bytes, after an error too. */
static int receive_all(int fd, size_t limit, uint64_t deadline_ns, char **bytes, size_t *length)
{
	size_t capacity = 0;
	int error = 0;

	*bytes = NULL;
	*length = 0;
	while (!error) {
		if (*length == capacity) {
			capacity = MAX(2 * capacity, 16 * KIB);
			*bytes = xrealloc(*bytes, capacity);
		}

		ssize_t got = recv(fd, *bytes + *length, capacity - *length, MSG_DONTWAIT);

		/* A peer that refuses us closes without reading, which ends in a reset. */
		if (!got || (got < 0 && errno == ECONNRESET))
			break;
		if (got < 0)
			error = errno == EAGAIN ? wait_for(fd, POLLIN, deadline_ns) : -errno;
		else if ((*length += (size_t)got) > limit)
			error = -EMSGSIZE;
	}
	return error;
}

static int identify(int fd, struct ucred *peer)
{
	socklen_t size = sizeof(*peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) ? -errno : 0;
}

static socklen_t socket_address(struct sockaddr_un *address, const char *text)
{
	size_t length = strnlen(text, sizeof(address->sun_path) - 1);

	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	memcpy(address->sun_path + 1, text, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static json_t *refusal(const char *text)
{
	return json_pack("{so}", "error", json_text(text));
}

json_t *control_answer(const struct control_command *commands, void *owner, const char *request,
                       size_t length)
{
	json_t *parsed = json_loadb(request, length, JSON_REJECT_DUPLICATES, NULL);
	const char *name = json_get_text(parsed, "command");
	json_t *reply = json_object();
	struct failure failure;

	while (commands->name && strcmp(commands->name, name))
		commands++;
	failure_set(&failure, "the request has no known command");
	if (!commands->name || commands->run(owner, parsed, reply, &failure)) {
		json_decref(reply);
		reply = refusal(failure.text);
	}
	json_decref(parsed);
	return reply;
}

static void add_public_answers(struct control *control, uid_t uid, json_t *reply)
{
	const struct control_command *last = control->commands;
	json_t *request = json_pack("{sI}", "uid", (json_int_t)uid);
	struct failure ignored;

	while (last->name)
		last++;
	if (last->run)
		last->run(control->owner, request, reply, &ignored);
	json_decref(request);
}

static void serve_caller(struct control *control, int fd)
{
	struct ucred peer = {.uid = CONTROL_ANY_USER - 1};
	uint64_t patience_ns = SERVE_TIMEOUT_NS;
	char *request = NULL;
	size_t length;
	json_t *reply;

	/* Another user's request is not read, so it cannot keep the owner waiting. */
	if (identify(fd, &peer) || (peer.uid != 0 && peer.uid != control->user)) {
		reply = refusal(control->user ? "it answers only its owner and root"
		                              : "it answers only root");
		json_object_set_new(reply, "denied", json_true());
		add_public_answers(control, peer.uid, reply);
		patience_ns = 0;
	} else if (receive_all(fd, REQUEST_MAX, monotonic_ns() + SERVE_TIMEOUT_NS, &request,
	                       &length)) {
		reply = refusal("the request is too long, or did not end");
	} else {
		reply = control_answer(control->commands, control->owner, request, length);
	}
	send_object(fd, reply, monotonic_ns() + patience_ns);
	json_decref(reply);
	free(request);
}

static void *serve(void *context)
{
	struct control *control = context;
	struct pollfd wanted[] = {{control->stop, POLLIN, 0}, {control->listener, POLLIN, 0}};

	while (poll(wanted, ARRAY_SIZE(wanted), -1) < 0 || !wanted[0].revents) {
		if (control->spare >= 0)
			close(control->spare);

		int fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd >= 0) {
			serve_caller(control, fd);
			close(fd);
		} else {
			poll(wanted, 1, 50);
		}
		control->spare = fcntl(control->stop, F_DUPFD_CLOEXEC, 0);
	}
	return NULL;
}

static void control_free(struct control *control)
{
	const int fds[] = {control->listener, control->stop, control->spare};

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	free(control);
}

int control_resume(int listener, const struct control_command *commands, void *owner,
                   struct control **started, struct failure *failure)
{
	struct control *control = xcalloc(1, sizeof(*control));

	json_object_seed(0); /* Before there are two threads to do it at once. */
	*control = (struct control){
		.commands = commands, .owner = owner, .user = geteuid(), .listener = listener};
	control->stop = eventfd(0, EFD_CLOEXEC);
	control->spare = fcntl(control->stop, F_DUPFD_CLOEXEC, 0);

	int error = control->stop < 0 ? -errno
	                              : thread_start(&control->thread, "control", serve, control);

	if (error) {
		control_free(control);
		return fail(failure, error, "cannot serve the control socket: %s",
		            error_text(error));
	}
	*started = control;
	return 0;
}

int control_start(const char *name, const struct control_command *commands, void *owner,
                  struct control **started, struct failure *failure)
{
	struct control_address own;
	struct sockaddr_un address;
	uint64_t salt;

	REQUIRE(strlen(name) < CONTROL_NAME_MAX);
	random_bytes(&salt, sizeof(salt));
	snprintf(own.text, sizeof(own.text), "plaitfs/%s/%016" PRIx64 "%016" PRIx64, name,
	         monotonic_ns(), salt);

	socklen_t length = socket_address(&address, own.text);
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (listener >= 0 && !bind(listener, (struct sockaddr *)&address, length) &&
	    !listen(listener, SOMAXCONN))
		return control_resume(listener, commands, owner, started, failure);

	int error = fail(failure, -errno, "cannot make the control socket: %s", error_text(errno));

	if (listener >= 0)
		close(listener);
	return error;
}

int control_suspend(struct control *control)
{
	int listener = control->listener;

	eventfd_write(control->stop, 1);
	pthread_join(control->thread, NULL);
	control->listener = -1;
	control_free(control);
	return listener;
}

void control_stop(struct control *control)
{
	if (control)
		close(control_suspend(control));
}

static int newest_first(const void *a, const void *b)
{
	return strcmp(b, a);
}

size_t control_list(const char *name, struct control_address **addresses)
{
	char *prefix = xasprintf("plaitfs/%s/", name), *line = NULL;
	FILE *table = fopen("/proc/net/unix", "re");
	size_t count = 0, size = 0, kept = 0;

	*addresses = xcalloc(1, sizeof(**addresses));
	while (table && getline(&line, &size, table) > 0) {
		char *found = (*addresses)[count].text;

		if (sscanf(line, "%*s %*s %*s %*s %*s %*s %*s @%107s", found) == 1 &&
		    !strncmp(found, prefix, strlen(prefix)))
			*addresses = xrealloc(*addresses, (++count + 1) * sizeof(**addresses));
	}
	/* A connection in progress is listed under its listener's name. */
	qsort(*addresses, count, sizeof(**addresses), newest_first);
	for (size_t i = 0; i < count; i++)
		if (!kept || strcmp((*addresses)[i].text, (*addresses)[kept - 1].text))
			(*addresses)[kept++] = (*addresses)[i];
	if (table)
		fclose(table);
	free(line);
	free(prefix);
	return kept;
}

static int exchange(int fd, const struct control_address *to, uid_t owner, const json_t *request,
                    json_t **reply, pid_t *pid)
{
	uint64_t deadline_ns = monotonic_ns() + CALL_TIMEOUT_S * NS_PER_S;
	struct timeval timeout = {.tv_sec = CALL_TIMEOUT_S};
	struct sockaddr_un address;
	socklen_t address_size = socket_address(&address, to->text);
	struct ucred peer;
	size_t length;
	char *bytes;

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (connect(fd, (struct sockaddr *)&address, address_size))
		return errno == EAGAIN ? -ETIMEDOUT : -errno;
	if (identify(fd, &peer) || (peer.uid && owner != CONTROL_ANY_USER && peer.uid != owner))
		return -ECONNREFUSED;
	if (pid)
		*pid = peer.pid;
	send_object(fd, request, deadline_ns); /* If it fails, a refusal may still be waiting. */

	int error = receive_all(fd, REPLY_MAX, deadline_ns, &bytes, &length);

	*reply = error ? NULL : json_loadb(bytes, length, 0, NULL);
	free(bytes);
	return error ? error : !length ? -ECONNREFUSED : json_is_object(*reply) ? 0 : -EPROTO;
}

int control_call(const struct control_address *address, uid_t owner, const json_t *request,
                 json_t **reply, pid_t *pid, struct failure *failure)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	*reply = NULL;

	int error = fd < 0 ? -errno : exchange(fd, address, owner, request, reply, pid);

	if (fd >= 0)
		close(fd);

	json_t *public =
		json_object_get(*reply, "denied")
			? json_incref(json_object_get(*reply, json_get_text(request, "command")))
			: NULL;

	if (public) {
		json_decref(*reply);
		*reply = public;
	}
	if (error == -ETIMEDOUT)
		failure_set(failure, "its process did not answer in %d s", CALL_TIMEOUT_S);
	else if (error)
		failure_set(failure, "cannot reach its process: %s", error_text(error));
	else if (json_object_get(*reply, "error"))
		error = fail(failure, json_object_get(*reply, "denied") ? -EACCES : -EREMOTEIO,
		             "%s", json_get_text(*reply, "error"));
	if (error) {
		json_decref(*reply);
		*reply = NULL;
	}
	return error;
}
