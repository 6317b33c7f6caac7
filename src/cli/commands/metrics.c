/* plaitfs metrics. Prometheus wants all of a metric's samples together, so they are gathered by
 * name from every mount and server, and then printed. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "cli/control/servers.h"
#include "cli/view/page.h"
#include "util/files.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

/* A number in a status. It is a counter if the metric's name ends in _total. */
struct source {
	const char *field, *metric, *help;
};

static const struct source mount_sources[] = {
	{"queue_depth", "queue_depth", "Requests that each lane may have outstanding."},
	{"lanes", "lanes", "Threads, each with a connection on each path."},
	{"credit_waits", "credit_waits_total", "Requests that waited for a credit."},
	{"slot_waits", "slot_waits_total", "Requests that waited for a slot."},
	{"nodes", "nodes", "Files and directories that the kernel remembers."},
	{"open_files", "open_files", "Open files."},
	{"pending_write_bytes", "pending_write_bytes",
         "Written data that the server lacks so far."},
	{"notices", "notices_total", "Change notices from the server."},
	{"notice_overflows", "notice_overflows_total", "Times that notices may have been missed."},
	{"rings", "rings", "Rings that programs have open."},
	{"ring_memory_bytes", "ring_memory_bytes", "Memory that those rings share with the mount."},
	{"ring_calls", "ring_calls_total", "Calls made through rings."},
	{"ring_errors", "ring_errors_total", "Calls through rings that failed."},
	{"ring_read_bytes", "ring_read_bytes_total", "File data read through rings."},
	{"ring_written_bytes", "ring_written_bytes_total", "File data written through rings."},
	{0},
};

static const struct source path_sources[] = {
	{"inflight", "path_inflight_requests", "Requests in flight."},
	{"requests", "path_requests_total", "Requests sent."},
	{"read_bytes", "path_read_bytes_total", "File data read."},
	{"written_bytes", "path_written_bytes_total", "File data written."},
	{"failovers", "path_failovers_total", "Requests moved off the path."},
	{"reconnects", "path_reconnects_total", "Times that the path came back."},
	{"integrity_errors", "path_integrity_errors_total",
         "Encrypted connections dropped for data that was changed on its way."},
	{0},
};

static const struct source op_sources[] = {
	{"count", "requests_total", "Requests, by operation."},
	{"errors", "request_errors_total", "Requests that failed, by operation."},
	{"handed_off", "requests_handed_off_total", "Requests that needed a worker, by operation."},
	{0},
};

static const struct source export_sources[] = {
	{"size_bytes", "export_size_bytes", "The size of the export's file system."},
	{"available_bytes", "export_available_bytes", "The room on it for ordinary users."},
	{"files", "export_files", "The files that it can hold, or 0 for no fixed number."},
	{"available_files", "export_available_files", "How many more it can hold."},
	{0},
};

static const struct source account_sources[] = {
	{"requests", "client_requests_total", "Requests, by export and client."},
	{"errors", "client_request_errors_total", "Requests that failed, by export and client."},
	{"read_bytes", "client_read_bytes_total", "File data read, by export and client."},
	{"written_bytes", "client_written_bytes_total", "File data written, by export and client."},
	{0},
};

/* Where samples go: {NAME: {"type", "help", "samples": [{"suffix", "labels", "value"}]}}. */
struct scope {
	json_t *metrics;
	const char *prefix;
	json_t *labels;
};

static struct scope scope_with(const struct scope *outer, const char *label, const char *value)
{
	struct scope scope = *outer;

	scope.labels = outer->labels ? json_copy(outer->labels) : json_object();
	json_set_text(scope.labels, label, value);
	return scope;
}

static void add_sample(const struct scope *scope, const char *metric, const char *suffix,
                       const char *help, json_t *value)
{
	char *name = xasprintf("%s_%s", scope->prefix, metric);
	const char *last = strrchr(name, '_');
	const char *type = *suffix ? "histogram" : strcmp(last, "_total") ? "gauge" : "counter";

	if (!name[strspn(name, NAME_CHARACTERS)] && !json_object_get(scope->metrics, name))
		json_object_set_new(
			scope->metrics, name,
			json_pack("{ss ss s[]}", "type", type, "help", help, "samples"));
	json_array_append_new(
		json_object_get(json_object_get(scope->metrics, name), "samples"),
		json_pack("{ss sO so}", "suffix", suffix, "labels", scope->labels, "value", value));
	free(name);
}

static json_t *count_of(const json_t *object, const char *field)
{
	return json_integer((json_int_t)json_get_count(object, field));
}

static void add_sources(const struct scope *scope, const struct source *source,
                        const json_t *object)
{
	for (; source->field; source++)
		add_sample(scope, source->metric, "", source->help,
		           count_of(object, source->field));
}

/* Each member of the object, under its own name. */
static void add_members(const struct scope *scope, json_t *object, const char *before,
                        const char *after)
{
	const char *field;
	json_t *value;

	json_object_foreach(object, field, value) {
		char *metric = xasprintf("%s%s%s", before, field, after);
		char *help = xasprintf("%s%s%s.", *after ? "The total of " : "The present ", before,
		                       field);

		for (char *gap = help; (gap = strchr(gap, '_'));)
			*gap = ' ';
		add_sample(scope, metric, "", help, count_of(object, field));
		free(metric);
		free(help);
	}
}

static void add_latency(const struct scope *scope, const json_t *histogram)
{
	static const char metric[] = "request_duration_seconds", help[] = "How long requests took.";
	const json_t *buckets = json_object_get(histogram, "buckets");
	uint64_t total = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		char bound[32] = "+Inf";

		if (i < HISTOGRAM_BUCKETS - 1)
			snprintf(bound, sizeof(bound), "%.9g", (double)BIT(i) / 1e6);

		struct scope bucket = scope_with(scope, "le", bound);

		total += (uint64_t)json_integer_value(json_array_get(buckets, i));
		add_sample(&bucket, metric, "_bucket", help, json_integer((json_int_t)total));
		json_decref(bucket.labels);
	}
	add_sample(scope, metric, "_sum", help,
	           json_real((double)json_get_count(histogram, "total_ns") / 1e9));
	add_sample(scope, metric, "_count", help, json_integer((json_int_t)total));
}

/* What mounts and servers have in common. */
static void add_requests(const struct scope *scope, const json_t *status)
{
	const char *name;
	json_t *op;

	json_object_foreach(json_object_get(status, "ops"), name, op) {
		struct scope inner = scope_with(scope, "op", name);

		add_sources(&inner, op_sources, op);
		if (json_get_count(op, "count"))
			add_latency(&inner, json_object_get(op, "latency"));
		json_decref(inner.labels);
	}
	add_members(scope, json_object_get(status, "rdma"), "rdma_", "_total");
}

static void add_path(const struct scope *outer, const json_t *path)
{
	struct scope scope = scope_with(outer, "path", json_get_text(path, "url"));

	json_set_text(scope.labels, "transport", json_get_text(path, "transport"));
	add_sample(&scope, "path_up", "", "Whether the path is connected.",
	           json_integer(!strcmp(json_get_text(path, "state"), "connected")));
	add_sample(&scope, "path_round_trip_seconds", "", "The smoothed round trip.",
	           json_real((double)json_get_count(path, "rtt_us") / 1e6));
	add_sources(&scope, path_sources, path);
	json_decref(scope.labels);
}

static void add_mount(json_t *metrics, const struct mounted *mounted)
{
	struct scope scope =
		scope_with(&(struct scope){metrics, "plaitfs", NULL}, "mount", mounted->directory);
	json_t *status = mounted_status(mounted), *path;
	bool up = !json_object_get(status, "error");
	size_t i;

	json_set_text(scope.labels, "source", mounted->source);
	add_sample(&scope, "up", "", "Whether the mount's process answers.", json_integer(up));
	add_sample(&scope, "usable", "", "Whether it answers, and the server knows its files.",
	           json_integer(up && !*json_get_text(status, "problem")));
	if (up) {
		add_sample(&scope, "rdma_in_use", "", "Whether an RDMA path is connected.",
		           json_integer(!*json_get_text(status, "rdma_problem")));
		add_sources(&scope, mount_sources, status);
		json_array_foreach(json_object_get(status, "paths"), i, path)
			add_path(&scope, path);
		add_requests(&scope, status);
	}
	json_decref(scope.labels);
	json_decref(status);
}

static void add_account(const struct scope *outer, const json_t *account)
{
	struct scope scope = scope_with(outer, "export", json_get_text(account, "export"));

	json_set_text(scope.labels, "client", json_get_text(account, "client"));
	add_sources(&scope, account_sources, account);
	add_sample(&scope, "client_queue_seconds_total", "",
	           "Time that requests waited for the server.",
	           json_real((double)json_get_count(account, "queue_ns") / 1e9));
	add_sample(&scope, "client_storage_seconds_total", "",
	           "Time that requests spent in storage.",
	           json_real((double)json_get_count(account, "storage_ns") / 1e9));
	json_decref(scope.labels);
}

static void add_exports(const struct scope *outer, const json_t *reply)
{
	const json_t *item;
	size_t i;

	json_array_foreach(json_object_get(reply, "exports"), i, item) {
		struct scope scope = scope_with(outer, "export", json_get_text(item, "export"));

		add_sources(&scope, export_sources, item);
		json_decref(scope.labels);
	}
	json_array_foreach(json_object_get(reply, "accounts"), i, item)
		add_account(outer, item);
}

/* No two servers share a state directory, and it stays the same after a restart. */
static void add_server(json_t *metrics, const json_t *reply)
{
	struct scope scope = scope_with(&(struct scope){metrics, "plaitfsd", NULL}, "state_dir",
	                                json_get_text(reply, "state_dir"));

	add_sample(&scope, "up", "", "Whether the server answers.", json_integer(1));
	add_members(&scope, json_object_get(reply, "gauges"), "", "");
	add_members(&scope, json_object_get(reply, "counters"), "", "_total");
	add_requests(&scope, reply);
	add_exports(&scope, reply);
	json_decref(scope.labels);
}

static void print_sample(FILE *out, const char *name, const json_t *sample)
{
	const json_t *value = json_object_get(sample, "value"), *text;
	const char *label;
	char before = '{';

	fprintf(out, "%s%s", name, json_get_text(sample, "suffix"));
	json_object_foreach(json_object_get(sample, "labels"), label, text) {
		/* A label holds no control character, so JSON's quoting is also Prometheus's. */
		fprintf(out, "%c%s=", before, label);
		json_dumpf(text, out, JSON_ENCODE_ANY);
		before = ',';
	}
	if (json_is_integer(value))
		fprintf(out, "} %lld\n", json_integer_value(value));
	else
		fprintf(out, "} %.15g\n", json_real_value(value));
}

static void print_metrics(FILE *out, json_t *metrics)
{
	const json_t *metric, *sample;
	const char *name;
	size_t i;

	json_object_foreach(metrics, name, metric) {
		fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, json_get_text(metric, "help"),
		        name, json_get_text(metric, "type"));
		json_array_foreach(json_object_get(metric, "samples"), i, sample)
			print_sample(out, name, sample);
	}
}

/* A collector never sees half a file. */
static int replace_file(const char *path, json_t *metrics)
{
	char *temporary = xasprintf("%s.XXXXXX", path);
	struct stat old;
	bool special = !lstat(path, &old) && !S_ISREG(old.st_mode);
	int fd = special ? -1 : mkstemp(temporary);
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
	bool done = false;

	if (out) {
		print_metrics(out, metrics);
		done = !fchmod(fd, 0644) && !ferror(out);
		done = !fclose(out) && done && !rename(temporary, path);
	}
	if (!done)
		log_error("cannot write %s: %s", path,
		          special ? "it is not a regular file" : error_text(errno));
	if (!done && fd >= 0)
		unlink(temporary);
	free(temporary);
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const struct invocation *invocation)
{
	const char *directory = invocation->operands[0];
	struct servers servers = {0};
	int status = EXIT_SUCCESS;
	struct failure failure;
	struct mounts mounts;

	if (invocation->output && invocation->flags & FLAG_JSON)
		return usage_error(invocation->name,
		                   "--output is for Prometheus's format, not --json");
	if (mounts_select(&mounts, directory, true, &failure)) {
		mounts_fini(&mounts);
		return command_failed(&failure);
	}

	json_t *metrics = json_object();

	for (size_t i = 0; i < mounts.count; i++)
		if (directory || mounted_is_usable(&mounts.all[i]))
			add_mount(metrics, &mounts.all[i]);
	if (!directory)
		servers_ask(&servers, "metrics");
	for (size_t i = 0; i < servers.count; i++)
		add_server(metrics, servers.all[i].reply);
	if (servers.error && servers.error != -ESRCH && servers.error != -EACCES)
		status = command_failed(&servers.failure);

	if (invocation->output)
		status |= replace_file(invocation->output, metrics);
	else if (invocation->flags & FLAG_JSON)
		print_json(json_incref(metrics));
	else
		print_metrics(stdout, metrics);
	json_decref(metrics);
	servers_fini(&servers);
	mounts_fini(&mounts);
	return status;
}

const struct command metrics_command = {
	.name = "metrics",
	.operands = "[DIR]",
	.summary = "Print counters and latencies for Prometheus",
	.details = "With no DIR, it covers every mount and server on this machine.\n",
	.example = "plaitfs metrics --output /var/lib/prometheus/node-exporter/plaitfs.prom",
	.flags = FLAG_OUTPUT | FLAG_JSON,
	.most_operands = 1,
	.run = run,
};
