/* What a client has been doing. */
#pragma once

#include "client/client.h"
#include "client/state/callers.h"
#include "client/state/counters.h"

#define STATS_RUNNING_MAX 8

struct running_call {
	enum op op;
	uint32_t tid, uid;
	uint64_t age_us;
	char name[FILE_NAME_MAX + 1]; /* raw bytes; empty if unknown */
};

struct client_stats {
	struct op_stats ops[OP_COUNT]; /* the long poll for notices is not counted */
	uint64_t nodes, open_files, pending_write_bytes;
	enum cache_mode cache;
	bool export_is_read_only;
	uint64_t notices, notice_overflows;
	uint64_t grants[LIMIT_COUNT]; /* attributes received, by what limited their grant */
	char cache_fallback[128];     /* why things are cached for 1 s of late, or empty */
	unsigned caller_count, user_count, running_count;
	struct caller_stats callers[TALLIES_MAX], users[TALLIES_MAX];
	struct running_call running[STATS_RUNNING_MAX]; /* oldest first */
};

#define STATS_EVERYONE UINT32_MAX

/* Not on a lane's thread. It needs no server, so it answers in an outage too. Of callers and calls
 * it gives only this user's. */
void client_get_stats(struct client *client, uint32_t uid, struct client_stats *stats);
