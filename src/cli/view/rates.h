/* What happened on a mount or a server between two of its statuses. */
#pragma once

#include "util/text/json.h"

/* The object that plaitfs top shows, and prints with --json; plaitfs(1) lists its fields. Its
 * operations, processes and users are in order, the busiest first. */
json_t *rates_between(const json_t *before, const json_t *after, double seconds);

/* The same for plaitfs top --server, from two answers to "usage". */
json_t *server_rates_between(const json_t *before, const json_t *after, double seconds);

/* The "pid", "process" and "user" of an object with a "tid" and a "uid". */
json_t *identify_thread(const json_t *thread);
/* A string: the user's name, or else the number. */
json_t *user_name(uint32_t uid);
/* The time under which this fraction of the counted durations fell, or 0 if there are none. */
double histogram_quantile_us(const uint64_t buckets[HISTOGRAM_BUCKETS], double fraction);
/* A member that is a number, or 0. */
double rate_of(const json_t *object, const char *key);
