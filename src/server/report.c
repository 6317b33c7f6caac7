#include "server/report.h"

#include <limits.h>
#include <unistd.h>

#include "net/rdma/report.h"
#include "server/fs/fd.h"
#include "server/server.h"
#include "server/state/records.h"
#include "util/text/json.h"

#define LOCKS_LISTED_MAX 100
#define MEASURE_NS (200 * NS_PER_MS)

struct totals {
	uint64_t open_files, locks;
};

static void list_holder(struct hash_link *link, void *locks)
{
	const struct lock_holder *holder = container_of(link, struct lock_holder, link);
	char file[PATH_MAX] = "";

	if (json_array_size(locks) == LOCKS_LISTED_MAX ||
	    readlink(fd_path(holder->fd).text, file, sizeof(file) - 1) < 0)
		return;
	for (unsigned i = 0; i < holder->ranges.count && json_array_size(locks) < LOCKS_LISTED_MAX;
	     i++) {
		const struct range *range = &holder->ranges.items[i];
		json_t *lock = json_object();

		json_set_text(lock, "file", file);
		json_set_text(lock, "kind", holder->is_flock ? "flock" : "posix");
		json_set_text(lock, "mode", range->type == LOCK_TYPE_WRITE ? "write" : "read");
		json_set_count(lock, "start", range->start);
		json_set_count(lock, "length",
		               range->end == LOCK_END_OF_FILE ? 0 : range->end - range->start + 1);
		json_array_append_new(locks, lock);
	}
}

static json_t *list_paths(const struct peer_status *status)
{
	json_t *paths = json_array();
	char text[ADDRESS_TEXT_MAX];

	for (unsigned i = 0; i < status->path_count; i++) {
		const struct peer_path_status *found = &status->paths[i];
		json_t *path = json_object();

		json_set_text(path, "transport", scheme_name(found->scheme));
		json_set_text(path, "local", address_format(&found->local, text));
		json_set_text(path, "remote", address_format(&found->remote, text));
		json_set_text(path, "device", found->device);
		json_set_text(path, "cipher", found->cipher);
		json_set_count(path, "connections", found->connections);
		json_array_append_new(paths, path);
	}
	return paths;
}

static void list_client(void *clients, const struct peer_status *status)
{
	struct server_session *session = status->peer->context;
	json_t *client = json_object(), *locks = json_array();
	char id[ID_TEXT_SIZE];

	json_set_text(client, "id", id_format(&session->id, id));
	json_set_text(client, "label", session->label);
	json_set_text(client, "export", session->target);
	json_set_text(client, "directory", session->export->directory);
	pthread_mutex_lock(&session->mutex);
	json_set_text(client, "access", session->access_name);
	json_set_text(client, "key_fingerprint", session->fingerprint.text);
	json_object_set_new(client, "read_only", json_boolean(session->rights.read_only));
	pthread_mutex_unlock(&session->mutex);
	json_set_count(client, "age_ms", status->age_ms);
	json_set_count(client, "silent_ms", status->silent_ms);
	json_set_count(client, "requests", status->requests);
	json_set_count(client, "repeats", status->repeats);
	json_set_count(client, "read_bytes", session->usage.read_bytes);
	json_set_count(client, "written_bytes", session->usage.written_bytes);
	json_set_count(client, "open_files", session->files.count);
	json_set_count(client, "locks", session->locks.count);
	json_set_count(client, "watches", session->subscriber.watch_count);
	json_object_set_new(client, "paths", list_paths(status));
	if (session->locks.count)
		locks_visit(&session->locks, list_holder, locks);
	json_object_set_new(client, "held_locks", locks);
	json_array_append_new(clients, client);
}

static int run_clients(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	struct server *server = owner;
	json_t *clients = json_array();

	service_visit_peers(server->service, list_client, clients);
	json_set_text(reply, "state_dir", server->state_dir);
	json_object_set_new(reply, "clients", clients);
	return 0;
}

static int run_evict(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	const char *text = json_get_text(request, "id");
	struct server *server = owner;
	struct net_id id;
	const char *rest = id_parse(&id, text);

	if (!rest || *rest ||
	    service_evict(server->service, &id, "evicted by the server's administrator",
	                  json_is_true(json_object_get(request, "ban"))))
		return fail(failure, -ENOENT, "no client has the id \"%s\"", text);
	return 0;
}

static json_t *list_ops(struct server *server)
{
	json_t *ops = json_object();

	for (int op = 0; op < OP_COUNT; op++) {
		struct op_counters sum = {0};
		json_t *one = json_object();

		for (unsigned i = 0; i < server->io_thread_count; i++) {
			const struct op_counters *part = &server->io_threads[i].ops[op];

			sum.count += part->count;
			sum.errors += part->errors;
			sum.handed_off += part->handed_off;
			histogram_merge(&sum.latency, &part->latency);
		}
		json_set_count(one, "count", sum.count);
		json_set_count(one, "errors", sum.errors);
		json_set_count(one, "handed_off", sum.handed_off);
		json_object_set_new(one, "latency", json_histogram(&sum.latency));
		json_object_set_new(ops, op_table[op].name, one);
	}
	return ops;
}

static bool add_to_totals(struct subscriber *subscriber, void *context)
{
	const struct server_session *session = server_session_of(subscriber);
	struct totals *totals = context;

	totals->open_files += session->files.count;
	totals->locks += session->locks.count;
	return false;
}

static bool visit_exports(struct sessions *sessions, bool starts)
{
	bool any_is_measuring = false;

	pthread_mutex_lock(&sessions->export_table_mutex);
	for (unsigned i = 0; i < sessions->export_table->settings->export_count; i++) {
		if (starts)
			export_measure(sessions->export_table->exports[i], sessions->workers);
		any_is_measuring |= sessions->export_table->exports[i]->is_measuring;
	}
	pthread_mutex_unlock(&sessions->export_table_mutex);
	return any_is_measuring;
}

/* A disk that does not answer keeps its last figures. */
static void measure_exports(struct sessions *sessions)
{
	uint64_t deadline_ns = monotonic_ns() + MEASURE_NS;

	for (bool starts = true; visit_exports(sessions, starts) && monotonic_ns() < deadline_ns;
	     starts = false)
		usleep(1000);
}

static json_t *list_exports(struct sessions *sessions)
{
	json_t *exports = json_array();

	measure_exports(sessions);
	pthread_mutex_lock(&sessions->export_table_mutex);
	for (unsigned i = 0; i < sessions->export_table->settings->export_count; i++) {
		const struct export *export = sessions->export_table->exports[i];
		json_t *item = json_object();

		json_set_text(item, "export", export->path);
		json_set_count(item, "size_bytes", export->size_bytes);
		json_set_count(item, "available_bytes", export->available_bytes);
		json_set_count(item, "files", export->files);
		json_set_count(item, "available_files", export->available_files);
		json_array_append_new(exports, item);
	}
	pthread_mutex_unlock(&sessions->export_table_mutex);
	return exports;
}

static void list_usage(void *clients, const struct peer_status *status)
{
	const struct server_session *session = status->peer->context;
	json_t *client = usage_describe(&session->usage);
	char id[ID_TEXT_SIZE], address[ADDRESS_TEXT_MAX];

	json_set_text(client, "id", id_format(&session->id, id));
	json_set_text(client, "label", session->label);
	json_set_text(client, "address",
	              status->path_count ? address_format(&status->paths[0].remote, address) : "");
	json_set_text(client, "export", session->export->path);
	json_array_append_new(clients, client);
}

static int run_usage(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	struct server *server = owner;
	json_t *clients = json_array();

	service_visit_peers(server->service, list_usage, clients);
	json_set_text(reply, "state_dir", server->state_dir);
	json_object_set_new(reply, "clients", clients);
	json_object_set_new(reply, "users", ledger_list_users(&server->sessions.ledger));
	return 0;
}

static int run_metrics(void *owner, const json_t *request, json_t *reply, struct failure *failure)
{
	json_t *gauges = json_object(), *counters = json_object();
	uint64_t read_bytes = 0, written_bytes = 0;
	struct server *server = owner;
	struct service_status status;
	struct totals totals = {0};

	service_get_status(server->service, &status);
	subscribers_visit(&server->sessions.subscribers, add_to_totals, &totals);
	for (unsigned i = 0; i < server->io_thread_count; i++) {
		read_bytes += server->io_threads[i].read_bytes;
		written_bytes += server->io_threads[i].written_bytes;
	}
	json_set_count(gauges, "sessions", status.sessions);
	json_set_count(gauges, "connections", status.connections);
	json_set_count(gauges, "handshakes", status.handshakes);
	json_set_count(gauges, "open_files", totals.open_files);
	json_set_count(gauges, "locks", totals.locks);
	json_set_count(gauges, "watches", watches_count(&server->sessions.watches));
	json_set_count(gauges, "cached_descriptors", descriptors_cached(&server->descriptors));
	json_set_count(gauges, "worker_threads", workers_thread_count(server->workers));
	json_set_count(counters, "read_bytes", read_bytes);
	json_set_count(counters, "written_bytes", written_bytes);
	json_set_count(counters, "refusals", status.refusals);
	json_set_count(counters, "integrity_errors", status.integrity_errors);
	json_set_count(counters, "repeats", status.repeats);
	json_set_count(counters, "recalls", server->sessions.holders.recalls);
	json_set_count(counters, "recall_timeouts", server->sessions.recall_timeouts);
	json_set_count(counters, "credit_waits", status.credit_waits);
	json_set_count(counters, "buffer_waits", status.buffer_waits);
	json_set_text(reply, "state_dir", server->state_dir);
	json_object_set_new(reply, "gauges", gauges);
	json_object_set_new(reply, "counters", counters);
	json_object_set_new(reply, "ops", list_ops(server));
	json_object_set_new(reply, "exports", list_exports(&server->sessions));
	json_object_set_new(reply, "accounts", ledger_list_accounts(&server->sessions.ledger));
	rdma_report_counts(reply);
	return 0;
}

const struct control_command report_commands[] = {
	{"clients", run_clients},
	{"evict", run_evict},
	{"metrics", run_metrics},
	{"usage", run_usage},
	{0},
};
