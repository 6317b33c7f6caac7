#include "fuse/locker.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fuse/callers.h"
#include "fuse/probe.h"

/* A node has one at most. */
struct locker {
	struct work work;
	struct mount *mount;
	struct node *node; /* referenced */
	int fd;
	_Atomic uint32_t tid;
	struct list link;
};

static pthread_mutex_t lockers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list lockers = {&lockers, &lockers};

static void take_lock(struct work *work)
{
	struct locker *locker = container_of(work, struct locker, work);
	struct mount *mount = locker->mount;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", locker->fd);
	locker->tid = (uint32_t)gettid();
	removexattr(path, LOCKER_XATTR);
	pthread_mutex_lock(&lockers_lock);
	list_remove(&locker->link);
	pthread_mutex_unlock(&lockers_lock);
	probe_close(mount, locker->node, locker->fd);
	node_put(mount->client, locker->node);
	free(locker);
	mount->probes--;
}

static bool start_locker(struct mount *mount, struct node *node)
{
	int fd = probe_open(mount, node);

	if (fd < 0)
		return false;

	struct locker *locker = xmalloc(sizeof(*locker));

	*locker = (struct locker){.work = {.run = take_lock, .slow = true},
	                          .mount = mount,
	                          .node = node_get(node),
	                          .fd = fd};
	pthread_mutex_lock(&lockers_lock);
	list_append(&lockers, &locker->link);
	pthread_mutex_unlock(&lockers_lock);
	mount->probes++;
	workers_submit(mount->invalidators, &locker->work);
	return true;
}

/* *tid is 0 until it has begun. */
static bool find_locker(const struct node *node, uint32_t *tid)
{
	bool is_found = false;

	pthread_mutex_lock(&lockers_lock);
	list_for_each(locker, &lockers, struct locker, link) {
		if (locker->node == node) {
			*tid = locker->tid;
			is_found = true;
		}
	}
	pthread_mutex_unlock(&lockers_lock);
	return is_found;
}

enum locking locker_poll(void *owner, struct node *node, bool *has_started)
{
	uint32_t tid = 0;

	/* One from an earlier raise may be blocked still, or about to end. */
	if (find_locker(node, &tid))
		return tid && caller_is_blocked(tid) ? LOCKING_BLOCKED : LOCKING_UNDER_WAY;
	if (*has_started || !start_locker(owner, node))
		return LOCKING_FAILED;
	*has_started = true;
	return LOCKING_UNDER_WAY;
}
