#include "fuse/locker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fuse/callers.h"
#include "fuse/probe.h"

/* A walk that sleeps after this long may be waiting for a file system above the mount. */
#define WALK_MAX_NS (40 * NS_PER_MS)

/* A node has one at most. */
struct locker {
	struct work work;
	struct mount *mount;
	struct node *node; /* referenced */
	uint64_t started_ns;
	_Atomic uint32_t tid; /* 0 until it has begun */
	struct list link;
};

static pthread_mutex_t lockers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list lockers = {&lockers, &lockers};

static bool lock_by_path(const struct locker *locker)
{
	char *path = probe_hidden_path(locker->mount, locker->node);
	bool has_locked = removexattr(path, LOCKER_XATTR) && errno == ENODATA;

	free(path);
	return has_locked;
}

/* Programs may also write through a bind mount, while the path that we know is read-only. */
static void lock_by_descriptor(const struct locker *locker)
{
	int fd = probe_open_as_programs_have_it(locker->mount, locker->node, true);
	char path[32];

	if (fd < 0)
		return;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	removexattr(path, LOCKER_XATTR);
	close(fd);
}

static void take_lock(struct work *work)
{
	struct locker *locker = container_of(work, struct locker, work);
	struct mount *mount = locker->mount;

	locker->tid = (uint32_t)gettid();
	if (!lock_by_path(locker) && !mount->client->closing)
		lock_by_descriptor(locker);
	pthread_mutex_lock(&lockers_lock);
	list_remove(&locker->link);
	pthread_mutex_unlock(&lockers_lock);
	probe_forget(mount, locker->node);
	node_put(mount->client, locker->node);
	free(locker);
	mount->probes--;
}

static void start_locker(struct mount *mount, struct node *node)
{
	struct locker *locker = xmalloc(sizeof(*locker));

	*locker = (struct locker){.work = {.run = take_lock, .slow = true},
	                          .mount = mount,
	                          .node = node_get(node),
	                          .started_ns = monotonic_ns()};
	pthread_mutex_lock(&lockers_lock);
	list_append(&lockers, &locker->link);
	pthread_mutex_unlock(&lockers_lock);
	mount->probes++;
	workers_submit(mount->lockers, &locker->work);
}

/* One from an earlier drop may be blocked still, or about to end. */
enum locking locker_poll(void *owner, struct node *node, bool *has_started)
{
	uint64_t started_ns = 0;
	uint32_t tid = 0;

	pthread_mutex_lock(&lockers_lock);
	list_for_each(locker, &lockers, struct locker, link) {
		if (locker->node == node) {
			started_ns = locker->started_ns;
			tid = locker->tid;
		}
	}
	pthread_mutex_unlock(&lockers_lock);
	if (!started_ns && *has_started)
		return LOCKING_FAILED;
	if (!started_ns) {
		start_locker(owner, node);
		*has_started = true;
		return LOCKING_UNDER_WAY;
	}

	bool is_blocked = monotonic_ns() > started_ns + WALK_MAX_NS
	                          ? !tid || caller_has_run(tid, false, &(uint64_t){0})
	                          : tid && caller_is_blocked(tid);

	return is_blocked ? LOCKING_BLOCKED : LOCKING_UNDER_WAY;
}
