#include "cli/control/agent.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/control/mounts.h"
#include "cli/options.h"
#include "client/stats.h"
#include "net/rdma/report.h"
#include "util/key/keyfile.h"
#include "util/log.h"

static struct session *session_of(const struct agent *agent)
{
	return client_session(mount_client(agent->mount));
}

static json_t *describe_path(const struct path_status *status)
{
	json_t *path = json_object();
	char address[ADDRESS_TEXT_MAX] = "";

	if (status->remote.any.sa_family)
		address_format(&status->remote, address);
	json_set_text(path, "url", status->url.text);
	json_set_text(path, "transport", scheme_name(status->url.scheme));
	json_set_text(path, "device", status->device);
	json_set_text(path, "address", address);
	json_set_text(path, "state", path_state_name(status->state));
	json_set_text(path, "reason", status->reason);
	json_object_set_new(path, "standby", json_boolean(status->standby));
	json_set_count(path, "inflight", status->inflight);
	json_set_count(path, "requests", status->requests);
	json_set_count(path, "read_bytes", status->read_bytes);
	json_set_count(path, "written_bytes", status->written_bytes);
	json_set_count(path, "failovers", status->failovers);
	json_set_count(path, "reconnects", status->reconnects);
	json_set_text(path, "cipher", status->cipher);
	json_set_count(path, "integrity_errors", status->integrity_errors);
	json_set_count(path, "rtt_us", status->rtt_us);
	return path;
}

static void describe_session(json_t *reply, const struct session_status *status)
{
	json_t *paths = json_array();

	json_object_set_new(reply, "session", json_hex(&status->id, sizeof(status->id)));
	json_set_text(reply, "policy", policy_name(status->policy));
	json_set_text(reply, "key_fingerprint", status->fingerprint.text);
	json_set_count(reply, "queue_depth", status->queue_depth);
	json_set_count(reply, "lanes", status->lane_count);
	json_set_count(reply, "max_message_size", status->transfer_max);
	json_set_count(reply, "credit_waits", status->credit_waits);
	json_set_count(reply, "slot_waits", status->slot_waits);
	for (unsigned i = 0; i < status->path_count; i++)
		json_array_append_new(paths, describe_path(&status->paths[i]));
	json_object_set_new(reply, "paths", paths);
}

static void describe_cache(json_t *reply, const struct client_stats *stats)
{
	static const char *const limits[LIMIT_COUNT] = {
		[LIMIT_NONE] = "long",         [LIMIT_LINKS] = "links",
		[LIMIT_UNPLACED] = "unplaced", [LIMIT_FILESYSTEM] = "file_system",
		[LIMIT_WATCHES] = "watches",   [LIMIT_NO_NOTICES] = "no_notices",
	};
	json_t *grants = json_object();

	json_set_text(reply, "cache", cache_mode_name(stats->cache));
	json_set_text(reply, "cache_fallback", stats->cache_fallback);
	for (size_t i = 0; i < LIMIT_COUNT; i++)
		json_set_count(grants, limits[i], stats->grants[i]);
	json_object_set_new(reply, "grants", grants);
	json_set_count(reply, "notices", stats->notices);
	json_set_count(reply, "notice_overflows", stats->notice_overflows);
	json_set_count(reply, "nodes", stats->nodes);
	json_set_count(reply, "open_files", stats->open_files);
	json_set_count(reply, "pending_write_bytes", stats->pending_write_bytes);
}

static void describe_rings(json_t *reply, const struct ring_stats *stats)
{
	json_set_count(reply, "rings", stats->rings);
	json_set_count(reply, "ring_memory_bytes", stats->memory_bytes);
	json_set_count(reply, "ring_calls", stats->calls);
	json_set_count(reply, "ring_errors", stats->errors);
	json_set_count(reply, "ring_read_bytes", stats->read_bytes);
	json_set_count(reply, "ring_written_bytes", stats->written_bytes);
}

static json_t *append_thread(json_t *array, uint32_t tid, uint32_t uid)
{
	json_t *item = json_object();

	json_set_count(item, "tid", tid);
	json_set_count(item, "uid", uid);
	json_array_append_new(array, item);
	return item;
}

static json_t *list_callers(const struct caller_stats *callers, unsigned count)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < count; i++) {
		json_t *item = append_thread(list, callers[i].tid, callers[i].uid);

		json_set_count(item, "requests", callers[i].requests);
		json_set_count(item, "bytes", callers[i].bytes);
	}
	return list;
}

static void describe_calls(json_t *reply, const struct client_stats *stats)
{
	json_t *ops = json_object(), *running = json_array();

	for (enum op op = 0; op < OP_COUNT; op++) {
		json_t *item = json_object();

		json_set_count(item, "count", stats->ops[op].count);
		json_set_count(item, "errors", stats->ops[op].errors);
		json_object_set_new(item, "latency", json_histogram(&stats->ops[op].latency));
		json_object_set_new(ops, op_table[op].name, item);
	}
	for (unsigned i = 0; i < stats->running_count; i++) {
		const struct running_call *call = &stats->running[i];
		json_t *item = append_thread(running, call->tid, call->uid);

		json_set_text(item, "op", op_table[call->op].name);
		json_set_text(item, "name", call->name);
		json_set_count(item, "age_us", call->age_us);
	}
	json_object_set_new(reply, "ops", ops);
	json_object_set_new(reply, "callers", list_callers(stats->callers, stats->caller_count));
	json_object_set_new(reply, "users", list_callers(stats->users, stats->user_count));
	json_object_set_new(reply, "running", running);
}

static void describe_program(json_t *reply, const struct agent *agent)
{
	bool is_upgrading = agent->is_upgrading;

	json_set_text(reply, "version", PACKAGE_VERSION);
	json_set_count(reply, "upgrades", agent->upgrades);
	json_object_set_new(reply, "upgrading", json_boolean(is_upgrading));
	json_set_text(reply, "upgrade_problem", is_upgrading ? "" : agent->upgrade_problem.text);
}

static void describe(json_t *reply, const struct agent *agent, uint32_t viewer)
{
	struct client *client = mount_client(agent->mount);
	struct client_stats stats = {0};
	struct session_status session;
	struct failure problem, rdma_problem;

	session_get_status(client_session(client), &session);
	client_get_stats(client, viewer, &stats);
	client_problem(client, &problem);
	client_rdma_problem(client, &rdma_problem);
	json_set_text(reply, "source", agent->config->source);
	json_set_text(reply, "directory", agent->config->directory);
	json_set_count(reply, "pid", (uint64_t)getpid());
	json_object_set_new(reply, "read_only",
	                    json_boolean(agent->config->read_only || stats.export_is_read_only));
	json_object_set_new(reply, "export_read_only", json_boolean(stats.export_is_read_only));
	json_set_text(reply, "rdma_problem", rdma_problem.text);
	json_set_text(reply, "problem", problem.text);
	describe_program(reply, agent);
	describe_session(reply, &session);
	describe_cache(reply, &stats);
	describe_calls(reply, &stats);
	describe_rings(reply, mount_ring_stats(agent->mount));
	rdma_report_counts(reply);
}

static int run_status(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	describe(reply, owner, STATS_EVERYONE);
	return 0;
}

static int answer_others(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	const struct agent *agent = owner;

	if (agent->config->allow_other) {
		json_t *status = json_object();

		describe(status, agent, (uint32_t)json_get_count(request, "uid"));
		json_object_set_new(reply, "status", status);
	}
	return 0;
}

/* The command reads the key file, which may be on a disk that hangs. */
static int run_set(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	const char *policy_text = json_get_text(request, "policy");
	const char *key_text = json_get_text(request, "key");
	enum policy policy = POLICY_COUNT;
	struct key key;

	if (*policy_text && options_parse_policy(policy_text, &policy, failure))
		return -EINVAL;
	if (*key_text && !key_from_text(&key, key_text, strlen(key_text)))
		return fail(failure, -EINVAL, "that is not a key");
	if (*policy_text) {
		log_info("the policy is now %s", policy_name(policy));
		session_set_policy(session_of(owner), policy);
	}
	if (*key_text) {
		log_info("changing to a new key");
		session_set_key(session_of(owner), &key);
		explicit_bzero(&key, sizeof(key));
	}
	return 0;
}

/* The command asks DNS, so that a slow answer does not hold up status. */
static int take_url(struct url *url, const json_t *request, struct failure *failure)
{
	const json_t *addresses = json_object_get(request, "addresses");

	if (url_parse(url, json_get_text(request, "url"), failure))
		return -EINVAL;
	for (size_t i = 0; i < MIN(json_array_size(addresses), URL_ADDRESSES_MAX); i++) {
		const char *text = json_string_value(json_array_get(addresses, i));
		union address *address = &url->addresses[url->address_count++];

		if (!text || address_parse(address, text))
			return fail(failure, -EINVAL, "an address is not numeric");
		address_set_port(address, url->port);
	}
	return 0;
}

static int add_path(struct session *session, const struct url *url)
{
	return url->address_count ? session_add_path(session, url, 0) : -EDESTADDRREQ;
}

static int explain_path_error(int error, const char *url, struct failure *failure)
{
	switch (error) {
	case 0:
		return 0;
	case -EEXIST:
		return fail(failure, error, "%s is already one of its paths", url);
	case -ENOENT:
		return fail(failure, error, "%s is not one of its paths; plaitfs status lists them",
		            url);
	case -ENOSPC:
		return fail(failure, error, "a mount may have %u paths at most", NET_PATHS_MAX);
	case -EBUSY:
		return fail(failure, error, "%s is its last path; add another first", url);
	default:
		return fail(failure, error, "%s: %s", url, error_text(error));
	}
}

static int run_path(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	static const struct {
		const char *name;
		int (*run)(struct session *session, const struct url *url);
	} actions[] = {
		{"add", add_path},
		{"remove", session_remove_path},
		{"disconnect", session_disconnect_path},
		{"reconnect", session_reconnect_path},
	};
	struct url url;

	if (take_url(&url, request, failure))
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (!strcmp(actions[i].name, json_get_text(request, "action")))
			return explain_path_error(actions[i].run(session_of(owner), &url), url.text,
			                          failure);
	return fail(failure, -EINVAL, "the request has no known action");
}

/* The command has told the kernel. */
static int run_remount(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	const struct agent *agent = owner;
	struct mount_config *config = agent->config;

	config->read_only = json_is_true(json_object_get(request, "read_only"));
	config->sync = json_is_true(json_object_get(request, "sync"));
	config->noatime = json_is_true(json_object_get(request, "noatime"));
	config->nodiratime = json_is_true(json_object_get(request, "nodiratime"));
	mount_follow_flags(agent->mount, config);
	return 0;
}

static int run_quit(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	const struct agent *agent = owner;

	mount_interrupt(agent->mount);
	return 0;
}

/* The command learns the outcome from the status. */
static int run_upgrade(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	struct agent *agent = owner;

	if (atomic_exchange(&agent->is_upgrading, true))
		return fail(failure, -EBUSY, "it is being upgraded already");
	mount_wake(agent->mount);
	return 0;
}

const struct control_command agent_commands[] = {
	{"status", run_status}, {"set", run_set},         {"path", run_path},
	{"quit", run_quit},     {"upgrade", run_upgrade}, {"remount", run_remount},
	{NULL, answer_others},
};

int agent_start(struct agent *agent, struct failure *failure)
{
	char name[CONTROL_NAME_MAX];
	struct mounts mounts;
	int error = mounts_select(&mounts, agent->config->directory, false, failure);

	if (!error) {
		mounted_control_name(mounts.all, name);
		error = control_start(name, agent_commands, agent, &agent->control, failure);
	}
	mounts_fini(&mounts);
	return error;
}

void agent_stop(struct agent *agent)
{
	control_stop(agent->control);
	agent->control = NULL;
}
