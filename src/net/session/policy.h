/* Which path takes the next request. */
#pragma once

#include "util/base.h"

enum policy {
	POLICY_ROUND_ROBIN,
	POLICY_MIN_INFLIGHT,
	POLICY_MIN_LATENCY,
	POLICY_COUNT
};

const char *policy_name(enum policy policy);
int policy_parse(const char *name, enum policy *policy);

/* A connected path, as a policy sees it. */
struct candidate {
	uint64_t inflight, latency_ns;
	bool blocked; /* it cannot send just now */
};

/* Returns the index of a candidate that is not blocked, or -EAGAIN if the request should wait. Ties
 * go to the first at or after index `turn`, wrapping round. */
int policy_choose(enum policy policy, const struct candidate *candidates, unsigned count,
                  unsigned turn);

/* A smoothed round trip. All zeros has no samples. */
struct latency {
	uint64_t smoothed_ns, last_ns;
};

/* One slow sample changes nothing; a lasting change shows from the second. */
void latency_add(struct latency *latency, uint64_t sample_ns);
