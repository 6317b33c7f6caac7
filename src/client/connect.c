#include "client/connect.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/discover.h"
#include "client/ops/exchange.h"
#include "client/state/node.h"
#include "client/state/state.h"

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

static void adopt_root(struct client *client, const struct file_reply *attached)
{
	client->attach_flags = attached->flags;
	client->kernel_skips_checks = (attached->flags & RIGHTS_ALL_SQUASH) &&
	                              client->cache_mode != CACHE_STATIC &&
	                              !client->config.opens_devices;
	names_lock(client);
	client->root = node_get(node_look_up(client, &attached->entry, 0));
	node_unlock(client, client->root);
	names_unlock(client);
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

	adopt_root(client, reply);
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
	if (*config->target == TARGET_BY_KEY)
		return 0;

	int error = attach(client, config, &reply, buffer, failure);

	if (error)
		return error;
	snprintf(client->no_rdma_path, sizeof(client->no_rdma_path), "%s",
	         config->discover
	                 ? discover_paths(client->session, &status->paths[0].remote, reply.data)
	                 : "no rdma:// path was given");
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

void client_problem(struct client *client, struct failure *problem)
{
	struct session_status *status = xmalloc(sizeof(*status));

	session_get_status(client->session, status);
	problem->text[0] = '\0';
	for (unsigned i = 0; i < status->path_count && !any_is_connected(status); i++)
		if (status->paths[i].error == -EACCES && status->paths[i].reason[0])
			failure_set(problem,
			            "the server refuses this mount, which has the key %s: %s",
			            status->fingerprint.text, status->paths[i].reason);
	free(status);
	client_lock(client);
	if (!net_id_equal(&client->server.server, &client->first_server))
		failure_set(problem, "%s", SERVER_WAS_REPLACED);
	client_unlock(client);
}
