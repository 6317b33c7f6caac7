#include "net/session/policy.h"

#include <string.h>

static const char *const names[POLICY_COUNT] = {
	[POLICY_ROUND_ROBIN] = "round-robin",
	[POLICY_MIN_INFLIGHT] = "min-inflight",
	[POLICY_MIN_LATENCY] = "min-latency",
};

const char *policy_name(enum policy policy)
{
	return names[policy];
}

int policy_parse(const char *name, enum policy *policy)
{
	for (enum policy known = 0; known < POLICY_COUNT; known++) {
		if (!strcmp(name, names[known])) {
			*policy = known;
			return 0;
		}
	}
	return -EINVAL;
}

static uint64_t cost(enum policy policy, const struct candidate *candidate)
{
	/* A credit on the fastest path is back within its round trip, so it is worth the wait. */
	if (policy == POLICY_MIN_LATENCY)
		return candidate->latency_ns;
	if (candidate->blocked)
		return UINT64_MAX;
	return policy == POLICY_MIN_INFLIGHT ? candidate->inflight : 0;
}

int policy_choose(enum policy policy, const struct candidate *candidates, unsigned count,
                  unsigned turn)
{
	if (!count)
		return -EAGAIN;

	unsigned best = turn % count;

	for (unsigned i = 1; i < count; i++) {
		unsigned at = (turn + i) % count;

		if (cost(policy, &candidates[at]) < cost(policy, &candidates[best]))
			best = at;
	}
	return candidates[best].blocked ? -EAGAIN : (int)best;
}

void latency_add(struct latency *latency, uint64_t sample_ns)
{
	sample_ns = MAX(sample_ns, 1);
	if (latency->last_ns)
		latency->smoothed_ns =
			(latency->smoothed_ns + MIN(sample_ns, latency->last_ns)) / 2;
	else
		latency->smoothed_ns = sample_ns;
	latency->last_ns = sample_ns;
}
