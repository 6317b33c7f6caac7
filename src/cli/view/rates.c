#include "cli/view/rates.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/files.h"

#define OTHERS "(others)"
/* A request costs a server about as much as moving this many bytes. */
#define REQUEST_WEIGHT 65536.0

/* The two statuses, or the parts of them that are about one thing. */
struct interval {
	const json_t *before, *after;
	double seconds;
};

double rate_of(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

double histogram_quantile_us(const uint64_t buckets[HISTOGRAM_BUCKETS], double fraction)
{
	double rank = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		rank += (double)buckets[i] * fraction;
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		double count = (double)buckets[i], low = i ? BIT(i - 1) : 0;

		if (buckets[i] && rank <= count)
			return low + (BIT(i) - low) * rank / count;
		rank -= count;
	}
	return 0;
}

/* A counter that went down has started again. */
static uint64_t growth(uint64_t before, uint64_t after)
{
	return after >= before ? after - before : after;
}

static void add_rate(json_t *object, const char *key, const struct interval *interval,
                     const char *counter)
{
	uint64_t grown = growth(json_get_count(interval->before, counter),
	                        json_get_count(interval->after, counter));

	json_object_set_new(object, key,
	                    json_real(rate_of(object, key) + (double)grown / interval->seconds));
}

static void copy_member(json_t *to, const json_t *from, const char *key)
{
	json_object_set(to, key, json_object_get(from, key));
}

/* The item of an array that has this value under `key`, or NULL. */
static json_t *find_item(const json_t *array, const char *key, const json_t *value)
{
	json_t *item;
	size_t i;

	json_array_foreach(array, i, item)
		if (json_equal(json_object_get(item, key), value))
			return item;
	return NULL;
}

static struct interval interval_of_item(const struct interval *whole, const char *array,
                                        const char *key, const json_t *item)
{
	return (struct interval){
		find_item(json_object_get(whole->before, array), key, json_object_get(item, key)),
		item, whole->seconds};
}

static double load_of(const json_t *item)
{
	return rate_of(item, "requests_per_s") + rate_of(item, "running") +
	       (rate_of(item, "bytes_per_s") + rate_of(item, "read_bytes_per_s") +
	        rate_of(item, "written_bytes_per_s")) /
	               REQUEST_WEIGHT;
}

/* Consumes `items`, and returns those that were busy, the busiest first. */
static json_t *busiest_first(json_t *items)
{
	json_t *sorted = json_array(), *item;
	size_t i;

	json_array_foreach(items, i, item) {
		double load = load_of(item);
		size_t place = 0;

		while (load > 0 && load_of(json_array_get(sorted, place)) >= load)
			place++;
		if (load > 0)
			json_array_insert(sorted, place, item);
	}
	json_decref(items);
	return sorted;
}

static void add_paths(json_t *rates, const struct interval *whole)
{
	static const char *const copied[] = {"url",    "state",  "standby",
	                                     "reason", "rtt_us", "inflight"};
	json_t *paths = json_array(), *path;
	size_t i;

	json_array_foreach(json_object_get(whole->after, "paths"), i, path) {
		struct interval interval = interval_of_item(whole, "paths", "url", path);
		json_t *item = json_object();

		for (size_t j = 0; j < ARRAY_SIZE(copied); j++)
			copy_member(item, path, copied[j]);
		add_rate(item, "read_bytes_per_s", &interval, "read_bytes");
		add_rate(item, "written_bytes_per_s", &interval, "written_bytes");
		json_array_append_new(paths, item);
	}
	json_object_set_new(rates, "paths", paths);
}

static uint64_t bucket_of(const json_t *op, unsigned index)
{
	const json_t *buckets = json_object_get(json_object_get(op, "latency"), "buckets");

	return (uint64_t)json_integer_value(json_array_get(buckets, index));
}

static void set_latency(json_t *object, const uint64_t buckets[HISTOGRAM_BUCKETS])
{
	json_object_set_new(object, "median_us", json_real(histogram_quantile_us(buckets, 0.5)));
	json_object_set_new(object, "p99_us", json_real(histogram_quantile_us(buckets, 0.99)));
}

static void add_ops(json_t *rates, const struct interval *whole)
{
	uint64_t all[HISTOGRAM_BUCKETS] = {0}, own[HISTOGRAM_BUCKETS];
	json_t *ops = json_array(), *op;
	const char *name;

	json_object_foreach(json_object_get(whole->after, "ops"), name, op) {
		struct interval interval = {
			json_object_get(json_object_get(whole->before, "ops"), name), op,
			whole->seconds};
		json_t *item = json_pack("{ss}", "op", name);

		for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
			own[i] = growth(bucket_of(interval.before, i), bucket_of(op, i));
			all[i] += own[i];
		}
		add_rate(rates, "requests_per_s", &interval, "count");
		add_rate(item, "requests_per_s", &interval, "count");
		add_rate(item, "errors_per_s", &interval, "errors");
		set_latency(item, own);
		json_array_append_new(ops, item);
	}
	set_latency(rates, all);
	json_object_set_new(rates, "ops", busiest_first(ops));
}

json_t *user_name(uint32_t uid)
{
	const struct passwd *user = getpwuid(uid);

	return user                ? json_text(user->pw_name)
	       : uid == UINT32_MAX ? json_string(OTHERS)
	                           : json_sprintf("%u", uid);
}

/* The user and process of a thread. /proc/TID/status can be read while the thread hangs in a mount,
 * which its command line cannot. */
json_t *identify_thread(const json_t *thread)
{
	unsigned pid = (unsigned)json_get_count(thread, "tid");
	char path[40], *status = NULL, *name = NULL;
	json_t *identity = json_object();

	snprintf(path, sizeof(path), "/proc/%u/status", pid);
	if (!read_file(path, MIB, &status, NULL) && strstr(status, "\nTgid:"))
		pid = (unsigned)strtoul(strstr(status, "\nTgid:") + strlen("\nTgid:"), NULL, 10);
	snprintf(path, sizeof(path), "/proc/%u/comm", pid);
	if (!read_file(path, KIB, &name, NULL))
		name[strcspn(name, "\n")] = '\0';
	json_set_count(identity, "pid", pid);
	json_set_text(identity, "process", name ? name : pid ? "(ended)" : "(kernel)");
	json_object_set_new(identity, "user", user_name((uint32_t)json_get_count(thread, "uid")));
	free(status);
	free(name);
	return identity;
}

/* Adds to the group that has the same `key` as `fresh`, which is consumed, or else starts it. */
static void add_to_group(json_t *groups, const char *key, json_t *fresh,
                         const struct interval *interval)
{
	json_t *group = find_item(groups, key, json_object_get(fresh, key));

	if (!group)
		json_array_append(groups, group = fresh);
	add_rate(group, "requests_per_s", interval, "requests");
	add_rate(group, "bytes_per_s", interval, "bytes");
	json_decref(fresh);
}

static struct interval interval_of_caller(const struct interval *whole, const char *array,
                                          const json_t *caller)
{
	const json_t *old;
	size_t i;

	json_array_foreach(json_object_get(whole->before, array), i, old)
		if (json_get_count(old, "tid") == json_get_count(caller, "tid") &&
		    json_get_count(old, "uid") == json_get_count(caller, "uid"))
			return (struct interval){old, caller, whole->seconds};
	return (struct interval){NULL, caller, whole->seconds};
}

static double sum_of(const json_t *items, const char *key)
{
	const json_t *item;
	double sum = 0;
	size_t i;

	json_array_foreach(items, i, item)
		sum += rate_of(item, key);
	return sum;
}

/* For threads that the mount no longer lists, and those that this user may not see. The counts are
 * not taken at one instant, so a small difference means nothing. */
static json_t *with_remainder(json_t *groups, const char *key, const json_t *rates)
{
	const json_t *paths = json_object_get(rates, "paths");
	double requests = rate_of(rates, "requests_per_s") - sum_of(groups, "requests_per_s");
	double bytes = sum_of(paths, "read_bytes_per_s") + sum_of(paths, "written_bytes_per_s") -
	               sum_of(groups, "bytes_per_s");

	if (requests > rate_of(rates, "requests_per_s") / 100)
		json_array_append_new(groups, json_pack("{si ss ss sf sf}", key, -1, "process",
		                                        OTHERS, "user", OTHERS, "requests_per_s",
		                                        requests, "bytes_per_s", MAX(bytes, 0)));
	return busiest_first(groups);
}

static void add_callers(json_t *rates, const struct interval *whole)
{
	json_t *processes = json_array(), *users = json_array(), *running = json_array(), *thread;
	size_t i;

	json_array_foreach(json_object_get(whole->after, "callers"), i, thread) {
		struct interval interval = interval_of_caller(whole, "callers", thread);

		if (!json_equal(interval.before, thread))
			add_to_group(processes, "pid", identify_thread(thread), &interval);
	}
	json_array_foreach(json_object_get(whole->after, "users"), i, thread) {
		struct interval interval = interval_of_caller(whole, "users", thread);
		uint32_t uid = (uint32_t)json_get_count(thread, "uid");

		add_to_group(users, "user",
		             json_pack("{so sI}", "user", user_name(uid), "uid", (json_int_t)uid),
		             &interval);
	}
	json_array_foreach(json_object_get(whole->after, "running"), i, thread) {
		json_t *call = identify_thread(thread);

		copy_member(call, thread, "op");
		copy_member(call, thread, "name");
		copy_member(call, thread, "age_us");
		json_array_append_new(running, call);
	}
	json_object_set_new(rates, "processes", with_remainder(processes, "pid", rates));
	json_object_set_new(rates, "users", with_remainder(users, "uid", rates));
	json_object_set_new(rates, "running", running);
}

json_t *rates_between(const json_t *before, const json_t *after, double seconds)
{
	static const char *const copied[] = {"source", "directory",    "error",
	                                     "policy", "rdma_problem", "rings"};
	/* After a status that failed there is nothing to compare with. */
	struct interval whole = {json_object_get(before, "error") ? after : before, after, seconds};
	json_t *rates = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(copied); i++)
		copy_member(rates, after, copied[i]);
	if (json_object_get(after, "error"))
		return rates;
	add_rate(rates, "credit_waits_per_s", &whole, "credit_waits");
	add_rate(rates, "slot_waits_per_s", &whole, "slot_waits");
	add_rate(rates, "ring_calls_per_s", &whole, "ring_calls");
	add_rate(rates, "ring_read_bytes_per_s", &whole, "ring_read_bytes");
	add_rate(rates, "ring_written_bytes_per_s", &whole, "ring_written_bytes");
	add_paths(rates, &whole);
	add_ops(rates, &whole);
	add_callers(rates, &whole);
	return rates;
}

static void add_usage(json_t *item, const struct interval *interval)
{
	static const char *const names[][2] = {
		{"requests_per_s", "requests"},     {"errors_per_s", "errors"},
		{"read_bytes_per_s", "read_bytes"}, {"written_bytes_per_s", "written_bytes"},
		{"queue_us", "queue_ns"},           {"storage_us", "storage_ns"}};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_rate(item, names[i][0], interval, names[i][1]);
	json_set_count(item, "running",
	               json_get_count(item, "running") +
	                       json_get_count(interval->after, "running"));
}

/* add_usage() leaves the nanoseconds spent in each second. */
static void take_means(json_t *item)
{
	double requests = rate_of(item, "requests_per_s"),
	       scale = requests > 0 ? 1 / requests / 1000 : 0;
	double queue_us = rate_of(item, "queue_us") * scale,
	       storage_us = rate_of(item, "storage_us") * scale;

	json_object_set_new(item, "queue_us", json_real(queue_us));
	json_object_set_new(item, "storage_us", json_real(storage_us));
	json_object_set_new(item, "latency_us", json_real(queue_us + storage_us));
}

static void set_ranking(json_t *rates, const char *key, json_t *items)
{
	json_t *item;
	size_t i;

	json_array_foreach(items, i, item)
		take_means(item);
	json_object_set_new(rates, key, busiest_first(items));
}

json_t *server_rates_between(const json_t *before, const json_t *after, double seconds)
{
	static const char *const copied[] = {"id", "label", "address", "export"};
	struct interval whole = {json_object_get(before, "error") ? after : before, after, seconds};
	json_t *rates = json_object(), *source;
	size_t i;

	copy_member(rates, after, "state_dir");
	copy_member(rates, after, "error");
	if (json_object_get(after, "error"))
		return rates;

	json_t *users = json_array(), *clients = json_array(), *exports = json_array();

	json_array_foreach(json_object_get(after, "users"), i, source) {
		struct interval interval = interval_of_item(&whole, "users", "uid", source);
		uint32_t uid = (uint32_t)json_get_count(source, "uid");
		json_t *user = json_pack("{sI so}", "uid", (json_int_t)uid, "user", user_name(uid));

		add_usage(user, &interval);
		json_array_append_new(users, user);
	}
	json_array_foreach(json_object_get(after, "clients"), i, source) {
		struct interval interval = interval_of_item(&whole, "clients", "id", source);
		json_t *client = json_object(),
		       *export = find_item(exports, "name", json_object_get(source, "export"));

		for (size_t j = 0; j < ARRAY_SIZE(copied); j++)
			copy_member(client, source, copied[j]);
		if (!export)
			json_array_append_new(exports,
			                      export = json_pack("{ss}", "name",
			                                         json_get_text(source, "export")));
		add_usage(client, &interval);
		add_usage(export, &interval);
		add_usage(rates, &interval);
		json_array_append_new(clients, client);
	}
	add_usage(rates, &(struct interval){.seconds = seconds});
	take_means(rates);
	set_ranking(rates, "users", users);
	set_ranking(rates, "clients", clients);
	set_ranking(rates, "exports", exports);
	return rates;
}
