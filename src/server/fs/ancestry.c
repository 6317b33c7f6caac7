/* The kernel has no test of ancestry but to climb, which would make work in a deep tree quadratic.
 * So a deep directory and all above it get an inotify watch. A move is queued before its rename
 * returns and ends every watch, so a directory that has one is known to be inside. */
#include "server/fs/ancestry.h"

#include <limits.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"

#define PARENT_ONLY (O_PATH | O_CLOEXEC)
#define CLIMB_IN_ONE_MAX (PATH_MAX / 3)
#define DEPTH_MAX 65536
#define DEEP 64 /* up to here, climbing is the cheaper */

void ancestry_init(struct ancestry *ancestry, uint64_t root_ino, const struct volume *volume)
{
	*ancestry = (struct ancestry){.root_ino = root_ino, .volume = volume, .inotify_fd = -1};
	pthread_mutex_init(&ancestry->mutex, NULL);
}

void ancestry_fini(struct ancestry *ancestry)
{
	fd_close(ancestry->inotify_fd);
	pthread_mutex_destroy(&ancestry->mutex);
}

static bool is_root(const struct ancestry *ancestry, const struct statx *stat)
{
	return stat->stx_ino == ancestry->root_ino && stat_device(stat) == ancestry->volume->device;
}

/* For the usual case that the directory is as deep as it was. */
static bool root_is_above(const struct ancestry *ancestry, int fd, unsigned depth)
{
	unsigned steps = MIN(depth, CLIMB_IN_ONE_MAX);
	char path[3 * CLIMB_IN_ONE_MAX];
	struct statx stat;

	if (!depth)
		return false;
	for (unsigned i = 0; i < steps; i++)
		memcpy(&path[3 * i], i + 1 < steps ? "../" : "..", 3);
	if (steps == depth)
		return !statx(fd, path, AT_STATX_DONT_SYNC, STATX_INO, &stat) &&
		       is_root(ancestry, &stat);

	int above = openat(fd, path, PARENT_ONLY);
	bool is_above = above >= 0 && root_is_above(ancestry, above, depth - steps);

	fd_close(above);
	return is_above;
}

/* -EEXIST if it has a watch already. */
static int add_watch(const struct ancestry *ancestry, int fd)
{
	int watch = checked(inotify_add_watch(ancestry->inotify_fd, fd_path(fd).text,
	                                      IN_MOVE_SELF | IN_MASK_CREATE));

	return watch > DEPTH_MAX ? -ENOSPC : MIN(watch, 0);
}

/* Returns how many steps up the root is, if that is no more than `most`. With `watches`, it watches
 * each directory before it leaves it, and stops at one that has a watch. */
static int climb(const struct ancestry *ancestry, int fd, int most, bool watches)
{
	struct statx stat, below = {0};
	int at = -1, result = -ESTALE;

	for (int depth = 1; depth <= most; depth++) {
		int error = watches ? add_watch(ancestry, at < 0 ? fd : at) : 0;

		if (error) {
			result = error == -EEXIST ? depth : error;
			break;
		}

		int above = checked(openat(at < 0 ? fd : at, "..", PARENT_ONLY));

		fd_close(at);
		at = above;
		if (at < 0 && at != -ENOENT)
			result = at;
		if (at < 0 || stat_fd(at, &stat))
			break;
		if (is_root(ancestry, &stat)) {
			result = depth;
			break;
		}
		if (watches && !volume_holds(ancestry->volume, &stat))
			break;
		if (stat.stx_ino == below.stx_ino && stat.stx_mnt_id == below.stx_mnt_id &&
		    stat_device(&stat) == stat_device(&below))
			break;
		below = stat;
	}
	fd_close(at);
	return result;
}

static void end_watches(struct ancestry *ancestry)
{
	fd_close(ancestry->inotify_fd);
	ancestry->inotify_fd = -1;
}

static bool any_has_moved(const struct ancestry *ancestry)
{
	for (struct inotify_event event; read(ancestry->inotify_fd, &event, sizeof(event)) > 0;)
		if (event.mask != IN_IGNORED)
			return true;
	return errno != EAGAIN;
}

/* False proves nothing. */
static bool watches_lead_to_root(struct ancestry *ancestry, int fd)
{
	pthread_mutex_lock(&ancestry->mutex);
	if (any_has_moved(ancestry)) {
		end_watches(ancestry);
		ancestry->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	}

	bool is_inside = climb(ancestry, fd, DEPTH_MAX, true) > 0 && !any_has_moved(ancestry);

	if (!is_inside)
		end_watches(ancestry);
	pthread_mutex_unlock(&ancestry->mutex);
	return is_inside;
}

int ancestry_check(struct ancestry *ancestry, int fd, const struct volume *volume, unsigned depth)
{
	/* No event tells of a mount that moves, or of what another machine does. */
	bool may_watch = volume->local && !volume->id;

	if ((depth <= DEEP || !may_watch) && root_is_above(ancestry, fd, depth))
		return (int)depth;
	if (!thread_may_block())
		return WOULD_BLOCK;
	credentials_become_server();
	if (may_watch) {
		int found = depth <= DEEP ? climb(ancestry, fd, DEEP, false) : 0;

		if (found > 0)
			return found;
		if (watches_lead_to_root(ancestry, fd))
			return DEEP + 1;
	}
	return climb(ancestry, fd, DEPTH_MAX, false);
}
