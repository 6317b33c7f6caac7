#include "client/stats.h"

#include <stdio.h>

#include "client/call/call.h"

struct lane_stats {
	struct client_lane *lane;
	struct client_stats *stats;
};

static void add_caller(struct client_stats *stats, const struct caller_stats *caller)
{
	struct caller_stats *sum = stats->callers, *end = sum + stats->caller_count;

	while (sum < end && sum->tid != caller->tid)
		sum++;
	if (sum == stats->callers + STATS_CALLERS_MAX)
		return;
	if (sum == end)
		stats->callers[stats->caller_count++] =
			(struct caller_stats){caller->tid, caller->uid, 0, 0};
	sum->requests += caller->requests;
	sum->bytes += caller->bytes;
}

static void add_running(struct client_stats *stats, const struct call *call)
{
	uint64_t age_us = (loop_now_ns(call->lane->loop) - call->started_ns) / NS_PER_US;
	const struct node *node = call->file ? call->file->node : call->node;
	unsigned at = 0;

	while (at < stats->running_count && stats->running[at].age_us >= age_us)
		at++;
	if (at == STATS_RUNNING_MAX)
		return;
	stats->running_count = MIN(stats->running_count + 1, STATS_RUNNING_MAX);

	struct running_call *running = &stats->running[at];

	memmove(running + 1, running, (stats->running_count - at - 1) * sizeof(*running));
	*running = (struct running_call){call->request.op, call->tid, call->request.caller.uid,
	                                 age_us, ""};
	snprintf(running->name, sizeof(running->name), "%s",
	         call->name[0] || !node || !node->name ? call->name : node->name);
}

static void collect_lane(void *context)
{
	struct lane_stats *wanted = context;
	struct client_lane *lane = wanted->lane;

	for (unsigned i = 0; i < STATS_CALLERS_MAX; i++)
		if (lane->callers[i].tid)
			add_caller(wanted->stats, &lane->callers[i]);
	client_lock(lane->client);
	list_for_each(call, &lane->running, struct call, lane_link)
		if (call->request.op != OP_NOTICES && !call->parent)
			add_running(wanted->stats, call);
	client_unlock(lane->client);
}

void client_get_stats(struct client *client, struct client_stats *stats)
{
	struct cache_stats cached;

	memset(stats, 0, sizeof(*stats));
	for (unsigned i = 0; i < client->lane_count; i++) {
		struct client_lane *lane = &client->lanes[i];

		for (enum op op = 0; op < OP_COUNT; op++) {
			stats->ops[op].count += lane->ops[op].count;
			stats->ops[op].errors += lane->ops[op].errors;
			histogram_merge(&stats->ops[op].latency, &lane->ops[op].latency);
		}
		loop_call(lane->loop, collect_lane, &(struct lane_stats){lane, stats});
	}
	stats->cache = client->cache_mode;
	stats->pending_write_bytes = client->behind_bytes;

	client_lock(client);
	stats->nodes = client->nodes_by_ino.count;
	stats->open_files = client->file_count;
	cache_get_stats(client, &cached);
	stats->notices = client->notices;
	stats->notice_overflows = client->notice_overflows;
	memcpy(stats->grants, cached.grants, sizeof(stats->grants));
	snprintf(stats->cache_fallback, sizeof(stats->cache_fallback), "%s", cached.fallback);
	client_unlock(client);
}
