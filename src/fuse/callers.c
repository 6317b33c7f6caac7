#include "fuse/callers.h"

#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/files.h"

#define GROUPS_LIFE_NS NS_PER_S
#define RUN_NS (200 * NS_PER_US) /* far more than the kernel needs to act on a reply */
#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
#define HARMLESS_BY_DEFAULT                                                                      \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

/* Returns whether they differ from those that were there. */
static bool read_groups(struct remembered_groups *thread, fuse_req_t req)
{
	gid_t groups[GROUPS_MAX];
	int found = fuse_req_getgroups(req, GROUPS_MAX, groups);
	uint32_t count = found < 0 ? 0 : MIN((uint32_t)found, GROUPS_MAX);
	bool changed = count != thread->count;

	thread->count = count;
	for (uint32_t i = 0; i < count; i++) {
		changed |= thread->groups[i] != htole32(groups[i]);
		thread->groups[i] = htole32(groups[i]);
	}
	return changed;
}

bool caller_find_groups(struct groups_cache *cache, fuse_req_t req, struct caller *caller,
                        bool fresh, uint64_t now_ns)
{
	uint32_t tid = (uint32_t)fuse_req_ctx(req)->pid;
	struct remembered_groups *thread = &cache->threads[tid % GROUPS_CACHE_SIZE];
	bool same = thread->tid == tid && thread->uid == caller->uid && thread->gid == caller->gid;
	bool remembered = same && !fresh && now_ns < thread->read_ns + GROUPS_LIFE_NS;

	if (!remembered) {
		cache->changed = read_groups(thread, req) || !same;
		thread->tid = tid;
		thread->uid = caller->uid;
		thread->gid = caller->gid;
		thread->read_ns = now_ns;
	}
	caller->group_count = thread->count;
	caller->groups = thread->groups;
	return remembered;
}

/* The union of the hexadecimal sets on the lines of its status that begin with any of `labels`. */
static uint64_t sets_in(const char *status, const char *const *labels)
{
	uint64_t set = 0;

	for (; status && *labels; labels++) {
		const char *line = strstr(status, *labels);

		set |= line ? strtoull(line + strlen(*labels), NULL, 16) : 0;
	}
	return set;
}

/* For the caller to free, or NULL. */
static char *read_about(uint32_t tid, const char *name)
{
	char path[40], *text = NULL;

	snprintf(path, sizeof(path), "/proc/%u/%s", tid, name);
	return read_file(path, MIB, &text, NULL) ? NULL : text;
}

bool caller_is_being_killed(uint32_t tid)
{
	char *status = read_about(tid, "status");
	uint64_t pending = sets_in(status, (const char *[]){"\nSigPnd:", "\nShdPnd:", NULL});
	uint64_t survived =
		sets_in(status, (const char *[]){"\nSigBlk:", "\nSigIgn:", "\nSigCgt:", NULL});

	free(status);
	return pending & ~(survived | HARMLESS_BY_DEFAULT);
}

bool caller_overrides_modes(uint32_t tid)
{
	char *status = read_about(tid, "status");
	uint64_t capabilities = sets_in(status, (const char *[]){"\nCapEff:", NULL});

	free(status);
	return capabilities & BIT(CAP_DAC_OVERRIDE);
}

/* It gives up its memory before its files. */
bool caller_is_exiting(uint32_t tid)
{
	char *sizes = read_about(tid, "statm");
	bool is_exiting = sizes && sizes[0] == '0';

	free(sizes);
	return is_exiting;
}

/* The letter that ps shows, or 0. */
static char state_of(uint32_t tid)
{
	char *stat = read_about(tid, "stat"), state = '\0';
	const char *name_end = stat ? strrchr(stat, ')') : NULL;

	if (name_end && name_end[1])
		state = name_end[2];
	free(stat);
	return state;
}

bool caller_is_blocked(uint32_t tid)
{
	char state = state_of(tid);

	return !state || state == 'D';
}

/* Any other sleep may be for a lock whose holder is waiting for us. "0" is an unknown one. */
static bool may_await_page(uint32_t tid)
{
	char *function = read_about(tid, "wchan");
	bool may = !function || function[0] == '0' || strstr(function, "folio") ||
	           strstr(function, "page") || strstr(function, "mapping");

	free(function);
	return may;
}

bool caller_awaits_page(uint32_t tid)
{
	return caller_is_blocked(tid) && may_await_page(tid);
}

/* Our reply has made it runnable. So it has run if it is anything else now, or if its time grows.
 */
bool caller_has_run(uint32_t tid, bool awaits_locks, uint64_t *runtime_ns)
{
	char state = state_of(tid);
	bool is_runnable = state == 'R';
	bool is_blocked = awaits_locks && state == 'D' && may_await_page(tid);
	char *times = is_runnable ? read_about(tid, "schedstat") : NULL;
	uint64_t now_ns = times ? strtoull(times, NULL, 10) + 1 : 0;

	free(times);
	if (!*runtime_ns)
		*runtime_ns = now_ns;
	return is_runnable ? now_ns > *runtime_ns + RUN_NS : !is_blocked;
}
