#include "client/connect.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/ops/exchange.h"
#include "client/state/node.h"
#include "client/state/state.h"
#include "net/rdma/rdma.h"

#define CONNECT_NS (10 * NS_PER_S)
#define ATTACH_NS (20 * NS_PER_S)
/* Once one path is up, the others get this long before we go on without them. */
#define STRAGGLER_NS (2 * NS_PER_S)

static bool any_is_connected(const struct session_status *status)
{
	for (unsigned i = 0; i < status->path_count; i++)
		if (status->paths[i].state == PATH_CONNECTED)
			return true;
	return false;
}

static bool all_have_answered(const struct session_status *status)
{
	for (unsigned i = 0; i < status->path_count; i++) {
		const struct path_status *path = &status->paths[i];

		if (path->state == PATH_CONNECTING &&
		    (!path->failed_attempts || path->error == -ETIMEDOUT))
			return false;
	}
	return true;
}

static bool first_is_decided(const struct session_status *status)
{
	return any_is_connected(status) || all_have_answered(status);
}

static void await_paths(struct client *client, struct session_status *status,
                        bool (*ready)(const struct session_status *), uint64_t timeout_ns)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ns;

	for (bool in_time = true; in_time;) {
		client_lock(client);

		uint64_t changes = client->changes;

		client_unlock(client);
		session_get_status(client->session, status);
		if (ready(status))
			return;
		client_lock(client);
		while (in_time && client->changes == changes)
			in_time =
				condition_wait_until(&client->changed, &client->lock, deadline_ns);
		client_unlock(client);
	}
}

static int explain_no_path(const struct session_status *status, struct failure *failure)
{
	int error = -EHOSTUNREACH;

	failure->text[0] = '\0';
	for (unsigned i = 0; i < status->path_count; i++) {
		const struct path_status *path = &status->paths[i];
		const char *reason = path->reason[0] ? path->reason : "no answer";

		/* The server's own refusal says more than any path that did not reach it. */
		if (path->error == -EACCES)
			return fail(failure, -EACCES, "%s: %s", path->url.text, reason);
		failure_set(failure, "%s%s%s: %s", failure->text, i ? "; " : "", path->url.text,
		            reason);
		error = path->error ? path->error : error;
	}
	return error;
}

static void add_named_path(struct client *client, const char *text, bool have_rdma)
{
	union address numeric;
	struct failure ignored;
	struct url url;

	/* Only numeric addresses, and none that would lead back to this machine. */
	if (url_parse(&url, text, &ignored) || address_parse(&numeric, url.host) ||
	    address_is_loopback(&numeric) || address_is_wildcard(&numeric) ||
	    url_resolve(&url, &ignored))
		return;
	if (url.scheme == SCHEME_RDMA && !have_rdma)
		return;
	session_add_path(client->session, &url, PATH_TENTATIVE);
}

static void discover(struct client *client, const struct session_status *status, struct span urls)
{
	struct rdma_port_info port;
	char *text = xcalloc(1, urls.length + 1), *rest = memcpy(text, urls.at, urls.length);

	if (address_is_loopback(&status->paths[0].remote)) {
		client->no_rdma_path = "the server was reached over loopback";
	} else {
		bool have_rdma = transport_rdma_ports(&port, 1) > 0;

		client->no_rdma_path = have_rdma ? "the server names no RDMA address"
		                                 : "this machine has no RDMA device";
		for (const char *line; (line = strsep(&rest, "\n"));)
			add_named_path(client, line, have_rdma);
	}
	free(text);
}

void client_adopt_root(struct client *client, const struct file_reply *attached)
{
	client_lock(client);
	client->attach_flags = attached->flags;
	client->root = node_get(node_look_up(client, &attached->entry, (struct span){0}));
	client_unlock(client);
}

static int attach(struct client *client, const struct client_config *config,
                  struct file_reply *reply, void *buffer, struct failure *failure)
{
	struct file_request request = {.op = OP_ATTACH};
	int error = client_exchange_within(client, &request, reply, buffer, ATTACH_NS);

	if (error)
		return fail(failure, error, "the server gave no usable answer for %s: %s",
		            config->target, error_text(error));
	if (reply->status)
		error = reply->status > STATUS_ERRNO_MAX ? -EIO : -(int)reply->status;
	else if (!S_ISDIR(reply->entry.attributes.mode))
		error = -ENOTDIR;
	if (error)
		return fail(failure, error, "the server cannot open %s: %s", config->target,
		            error_text(error));

	client_adopt_root(client, reply);
	return 0;
}

static int bring_up(struct client *client, const struct client_config *config,
                    struct session_status *status, struct failure *failure)
{
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;

	for (unsigned i = 0; i < config->path_count; i++) {
		int error = session_add_path(client->session, &config->paths[i], 0);

		if (error)
			return fail(failure, error, "%s: %s", config->paths[i].text,
			            error == -EEXIST ? "this path is given twice"
			                             : "too many paths");
	}
	await_paths(client, status, first_is_decided, CONNECT_NS);
	if (!any_is_connected(status))
		return explain_no_path(status, failure);

	int error = attach(client, config, &reply, buffer, failure);

	if (error)
		return error;
	client->no_rdma_path = "no rdma:// path was given";
	if (config->discover)
		discover(client, status, reply.data);
	await_paths(client, status, all_have_answered, STRAGGLER_NS);
	return 0;
}

int client_connect(struct client *client, const struct client_config *config,
                   struct failure *failure)
{
	struct session_status *status = xmalloc(sizeof(*status));
	int error = bring_up(client, config, status, failure);

	free(status);
	return error;
}

void client_rdma_problem(struct client *client, struct failure *problem)
{
	struct session_status *status = xmalloc(sizeof(*status));

	session_get_status(client->session, status);
	failure_set(problem, "%s",
	            status->rdma_problem[0] ? status->rdma_problem : client->no_rdma_path);
	for (unsigned i = 0; i < status->path_count; i++) {
		const struct path_status *path = &status->paths[i];

		if (path->url.scheme != SCHEME_RDMA)
			continue;
		if (path->state == PATH_CONNECTED) {
			problem->text[0] = '\0';
			break;
		}
		failure_set(problem, "%s: %s", path->url.text,
		            path->reason[0] ? path->reason : path_state_name(path->state));
	}
	free(status);
}
