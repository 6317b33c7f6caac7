/* What a request does not say about the thread that made it, and /proc does. */
#pragma once

#include "fuse/libfuse.h"
#include "proto/types.h"

#define GROUPS_CACHE_SIZE 16

/* Reading a thread's groups costs as much as a round trip, so each reader remembers some. The
 * kernel checks permissions against the true groups first, so outdated ones grant nothing. */
struct groups_cache {
	struct remembered_groups {
		uint32_t tid, uid, gid, count;
		uint64_t read_ns;
		uint32_t groups[GROUPS_MAX];
	} threads[GROUPS_CACHE_SIZE];
	bool changed; /* the last reading differed from what was remembered */
};

/* Fills in caller->groups, valid until the next call. Returns true if they come from memory. */
bool caller_find_groups(struct groups_cache *cache, fuse_req_t req, struct caller *caller,
                        bool fresh, uint64_t now_ns);

/* Whether the thread has a signal pending that will end it. */
bool caller_is_being_killed(uint32_t tid);
/* Whether it is past that, or has called exit. */
bool caller_is_exiting(uint32_t tid);
/* Whether it has CAP_DAC_OVERRIDE, in whichever user namespace. */
bool caller_overrides_modes(uint32_t tid);
/* Whether it is in uninterruptible sleep, as for a lock in the kernel, or /proc does not say. */
bool caller_is_blocked(uint32_t tid);
/* These two are for struct kernel_ops. */
bool caller_awaits_page(uint32_t tid);
bool caller_has_run(uint32_t tid, bool awaits_locks, uint64_t *runtime_ns);
