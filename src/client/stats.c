#include "client/stats.h"

#include <stdio.h>

#include "client/call/call.h"

struct lane_stats {
	struct client_lane *lane;
	uint32_t uid;
	struct client_stats *stats;
};

static bool is_shown(uint32_t uid, uint32_t viewer)
{
	return viewer == STATS_EVERYONE || uid == viewer;
}

static unsigned list_callers(struct client *client, const struct tallies *tallies, uint32_t viewer,
                             struct caller_stats *list)
{
	unsigned count = callers_list(&client->callers, tallies, list), kept = 0;

	for (unsigned i = 0; i < count; i++)
		if (is_shown(list[i].uid, viewer))
			list[kept++] = list[i];
	return kept;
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
	         call->buffers->name[0] || !node || !node->dentry.name ? call->buffers->name
	                                                               : node->dentry.name);
}

static void collect_lane(void *context)
{
	struct lane_stats *wanted = context;
	struct client_lane *lane = wanted->lane;

	names_lock(lane->client);
	list_for_each(call, &lane->running, struct call, lane_link)
		if (!(op_table[call->request.op].traits & OP_STANDING) && !call->parent &&
		    is_shown(call->request.caller.uid, wanted->uid))
			add_running(wanted->stats, call);
	names_unlock(lane->client);
}

void client_get_stats(struct client *client, uint32_t uid, struct client_stats *stats)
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
		loop_call(lane->loop, collect_lane, &(struct lane_stats){lane, uid, stats});
	}
	stats->caller_count = list_callers(client, &client->callers.threads, uid, stats->callers);
	stats->user_count = list_callers(client, &client->callers.users, uid, stats->users);
	stats->cache = client->cache_mode;
	stats->export_is_read_only = client->attach_flags & RIGHTS_READ_ONLY;
	stats->pending_write_bytes = client->behind_bytes;

	client_lock(client);
	names_lock(client);
	stats->nodes = client->node_count;
	stats->open_files = client->file_count;
	names_unlock(client);
	client_unlock(client);
	cache_get_stats(client, &cached);
	stats->notices = client->notices;
	stats->notice_overflows = client->notice_overflows;
	memcpy(stats->grants, cached.grants, sizeof(stats->grants));
	snprintf(stats->cache_fallback, sizeof(stats->cache_fallback), "%s", cached.fallback);
}
