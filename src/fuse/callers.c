#include "fuse/callers.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/files.h"

#define GROUPS_LIFE_NS NS_PER_S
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

bool caller_is_being_killed(uint32_t tid)
{
	uint64_t pending = 0, survived = HARMLESS_BY_DEFAULT;
	char path[32], *line = NULL;
	size_t size = 0;

	snprintf(path, sizeof(path), "/proc/%u/status", tid);

	FILE *status = fopen(path, "re");

	if (!status)
		return false;
	while (getline(&line, &size, status) > 0) {
		if (!strncmp(line, "SigPnd:", 7) || !strncmp(line, "ShdPnd:", 7))
			pending |= strtoull(line + 7, NULL, 16);
		else if (!strncmp(line, "SigBlk:", 7) || !strncmp(line, "SigIgn:", 7) ||
		         !strncmp(line, "SigCgt:", 7))
			survived |= strtoull(line + 7, NULL, 16);
	}
	free(line);
	fclose(status);
	return pending & ~survived;
}

/* It gives up its memory before its files. */
bool caller_is_exiting(uint32_t tid)
{
	char path[32], *sizes = NULL;

	snprintf(path, sizeof(path), "/proc/%u/statm", tid);

	bool is_exiting = !read_file(path, KIB, &sizes, NULL) && sizes[0] == '0';

	free(sizes);
	return is_exiting;
}
