#include "cli/view/rates.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/files.h"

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

/* Consumes `items`, and returns those that were busy, the busiest first. */
static json_t *busiest_first(json_t *items)
{
	json_t *sorted = json_array(), *item;
	size_t i;

	json_array_foreach(items, i, item) {
		double rate = rate_of(item, "requests_per_s");
		size_t place = 0;

		while (rate > 0 && rate_of(json_array_get(sorted, place), "requests_per_s") >= rate)
			place++;
		if (rate > 0)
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

/* The user and process of a thread. /proc/TID/status can be read while the thread hangs in a mount,
 * which its command line cannot. */
static json_t *identify_thread(const json_t *thread)
{
	unsigned pid = (unsigned)json_get_count(thread, "tid");
	uid_t uid = (uid_t)json_get_count(thread, "uid");
	const struct passwd *user = getpwuid(uid);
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
	json_object_set_new(identity, "user",
	                    user ? json_text(user->pw_name) : json_sprintf("%u", uid));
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

static void add_callers(json_t *rates, const struct interval *whole)
{
	json_t *processes = json_array(), *users = json_array(), *running = json_array(), *thread;
	size_t i;

	json_array_foreach(json_object_get(whole->after, "callers"), i, thread) {
		struct interval interval = interval_of_item(whole, "callers", "tid", thread);
		json_t *identity = identify_thread(thread);

		add_to_group(users, "user",
		             json_pack("{sO}", "user", json_object_get(identity, "user")),
		             &interval);
		add_to_group(processes, "pid", identity, &interval);
	}
	json_array_foreach(json_object_get(whole->after, "running"), i, thread) {
		json_t *call = identify_thread(thread);

		copy_member(call, thread, "op");
		copy_member(call, thread, "name");
		copy_member(call, thread, "age_us");
		json_array_append_new(running, call);
	}
	json_object_set_new(rates, "processes", busiest_first(processes));
	json_object_set_new(rates, "users", busiest_first(users));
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
