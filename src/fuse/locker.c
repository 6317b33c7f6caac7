#include "fuse/locker.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fuse/callers.h"
#include "fuse/probe.h"

/* Nothing says who has the lock, and it may be a seek that waits for the very size to be set. */
#define BLOCKED_NS (2 * NS_PER_MS)
#define START_NS NS_PER_S
#define LOOK_EVERY_US 20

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

bool locker_run(void *owner, struct node *node)
{
	struct mount *mount = owner;
	uint64_t began_ns = monotonic_ns();

	for (bool has_started = false; !cache_has_inode_lock(mount->client, node);) {
		uint64_t waited_ns = monotonic_ns() - began_ns;
		uint32_t tid = 0;

		if (mount->client->closing)
			return false;
		/* One from an earlier raise may be blocked still, or about to end. */
		if (!find_locker(node, &tid)) {
			if (has_started || !start_locker(mount, node))
				return false;
			has_started = true;
		}
		if (waited_ns > START_NS ||
		    (waited_ns > BLOCKED_NS && tid && caller_is_blocked(tid)))
			break;
		usleep(LOOK_EVERY_US);
	}
	return true;
}
