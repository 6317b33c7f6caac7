/* The arithmetic behind plaitfs top. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/view/rates.h"
#include "unit/unit.h"

static json_t *status_with(int reads, int writes, int bytes)
{
	struct histogram fast = {.buckets = {[7] = reads}}, slow = {.buckets = {[11] = writes}};

	return json_pack("{s{s{si so} s{si so}} s[{ss si}] s[{si si si si}] s[{si si si}]}", "ops",
	                 "read", "count", reads, "latency", json_histogram(&fast), "write", "count",
	                 writes, "latency", json_histogram(&slow), "paths", "url", "tcp://a",
	                 "read_bytes", bytes, "callers", "tid", getpid(), "uid", 0, "requests",
	                 reads + writes, "bytes", bytes, "users", "uid", 0, "requests",
	                 reads + writes, "bytes", bytes);
}

static const json_t *first_of(const json_t *rates, const char *key)
{
	return json_array_get(json_object_get(rates, key), 0);
}

TEST(rates_cover_the_interval_alone)
{
	json_t *before = status_with(1000, 5000, 100), *after = status_with(1196, 5004, 700);
	json_t *rates = rates_between(before, after, 2);

	ck_assert_double_eq(rate_of(rates, "requests_per_s"), 100);
	ck_assert_double_eq_tol(rate_of(rates, "median_us"), 96, 1);
	ck_assert_double_eq_tol(rate_of(rates, "p99_us"), 1536, 1);
	ck_assert_str_eq(json_get_text(first_of(rates, "ops"), "op"), "read");
	ck_assert_double_eq(rate_of(first_of(rates, "paths"), "read_bytes_per_s"), 300);
	ck_assert_double_eq(rate_of(first_of(rates, "processes"), "pid"), getpid());
	ck_assert_str_eq(json_get_text(first_of(rates, "users"), "user"), "root");
	json_decref(before);
	json_decref(after);
	json_decref(rates);
}

TEST(path_that_was_added_again_starts_from_zero)
{
	json_t *before = status_with(0, 0, 5000), *after = status_with(0, 0, 30);
	json_t *rates = rates_between(before, after, 1);

	ck_assert_double_eq(rate_of(first_of(rates, "paths"), "read_bytes_per_s"), 30);
	ck_assert_ptr_null(first_of(rates, "ops"));
	ck_assert_double_eq(rate_of(rates, "median_us"), 0);
	json_decref(before);
	json_decref(after);
	json_decref(rates);
}
