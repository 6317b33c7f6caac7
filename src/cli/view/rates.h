/* What happened on a mount between two of its statuses. */
#pragma once

#include "util/text/json.h"

/* The object that plaitfs top shows, and prints with --json; plaitfs(1) lists its fields. Its
 * operations, processes and users are in order, the busiest first. */
json_t *rates_between(const json_t *before, const json_t *after, double seconds);

/* The time under which this fraction of the counted durations fell, or 0 if there are none. */
double histogram_quantile_us(const uint64_t buckets[HISTOGRAM_BUCKETS], double fraction);
/* A member that is a number, or 0. */
double rate_of(const json_t *object, const char *key);
