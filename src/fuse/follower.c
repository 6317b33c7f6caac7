#include "fuse/follower.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "client/ops/locate.h"
#include "util/log.h"

#define KERNEL_ST_NOSYMFOLLOW 0x2000
/* Notices of a rename come only while the name is granted, or was of late. A walk renews that. */
#define LOOK_EVERY_NS ((SUBSCRIPTION_MS - GRANT_LONG_MS) * NS_PER_MS * 2 / 3)
#define GATHER_US 100000 /* so that many renames cost one look at the processes */

/* It sends no request, to us or to any other file system. */
static bool is_in_mount(const struct mount *mount, int fd, const char *path, uint64_t *ino)
{
	struct statx stat;

	if (statx(fd, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_INO, &stat))
		return false;
	*ino = stat.stx_ino;
	return makedev(stat.stx_dev_major, stat.stx_dev_minor) == mount->device;
}

static void walk_to(struct mount *mount, uint64_t ino)
{
	struct open_how how = {.flags = O_PATH | O_CLOEXEC,
	                       .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH | RESOLVE_NO_XDEV};
	char *below = client_locate_if_moved(mount->client, ino);
	int top = below ? open(mount->directory, O_PATH | O_CLOEXEC) : -1;

	if (top >= 0) {
		int fd = (int)syscall(SYS_openat2, top, below, &how, sizeof(how));

		if (fd >= 0)
			close(fd);
		close(top);
	}
	free(below);
}

/* The kernel learns a directory's new name only from a lookup of it. So we find the working
 * directories that may have moved, ask the server where they are, and walk there. */
static void follow_moves(struct mount *mount)
{
	DIR *processes = opendir("/proc");
	uint64_t ino, last_ino = 0;

	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		char path[32];

		snprintf(path, sizeof(path), "%.20s/cwd", entry->d_name);
		if (is_in_mount(mount, dirfd(processes), path, &ino) && ino != last_ino)
			walk_to(mount, last_ino = ino);
	}
	if (processes)
		closedir(processes);
}

static int remount(struct mount *ours, bool read_only)
{
	const unsigned long kept = ST_NOSUID | ST_NODEV | ST_NOEXEC | ST_SYNCHRONOUS;
	struct statvfs now;
	uint64_t ino;

	if (!is_in_mount(ours, AT_FDCWD, ours->directory, &ino))
		return -ENOENT;
	if (statvfs(ours->directory, &now))
		return -errno;
	if (read_only ? now.f_flag & ST_RDONLY : !ours->shows_export_read_only)
		return 0;

	unsigned long flags = MS_REMOUNT | (now.f_flag & kept) | (read_only ? MS_RDONLY : 0) |
	                      (now.f_flag & KERNEL_ST_NOSYMFOLLOW ? MS_NOSYMFOLLOW : 0);

	if (mount(NULL, ours->directory, NULL, flags, NULL))
		return -errno;
	ours->shows_export_read_only = read_only;
	return 0;
}

static void follow_rights(struct mount *mount)
{
	bool read_only = mount->client->attach_flags & RIGHTS_READ_ONLY;
	int error = remount(mount, read_only);

	cache_rights_were_followed(mount->client);
	if (error && read_only)
		log_warning(
			"%s is read-only now, though the mount table cannot be made to say so: %s",
			mount->directory, error_text(error));
	else if (error)
		log_warning(
			"the export is writable now; to write to %s, unmount it and mount it again",
			mount->directory);
}

static void follow(struct work *work)
{
	struct mount *mount = container_of(work, struct mount, follow);
	struct client *client = mount->client;

	for (bool goes_on = true; goes_on;) {
		if (mount->to_follow != FOLLOW_RIGHTS || client->is_pausing || !mount->rings)
			usleep(GATHER_US);
		/* An upgrade waits for this to be 0, and sets `is_pausing` first. */
		mount->follower = gettid();

		unsigned what = client->is_pausing || !mount->rings
		                        ? 0
		                        : atomic_exchange(&mount->to_follow, 0);

		if (what & FOLLOW_RIGHTS)
			follow_rights(mount);
		if (what & FOLLOW_MOVES)
			follow_moves(mount);
		mount->follower = 0;
		/* Whoever asks for more from now on starts another worker, unless we are first. */
		mount->is_following = false;
		goes_on = mount->to_follow && !client->closing &&
		          !atomic_exchange(&mount->is_following, true);
	}
}

void follower_wake(void *owner, enum follow what)
{
	struct mount *mount = owner;

	mount->to_follow |= what;
	if (atomic_exchange(&mount->is_following, true))
		return;
	mount->follow = (struct work){.run = follow, .slow = true};
	workers_submit(mount->invalidators, &mount->follow);
}

static void look_again(struct timer *timer)
{
	struct mount *mount = container_of(timer, struct mount, follow_timer);

	cache_follow(mount->client, FOLLOW_MOVES);
	follower_start_timer(mount);
}

void follower_start_timer(struct mount *mount)
{
	mount->follow_timer.fire = look_again;
	if (mount->cache != CACHE_STATIC)
		timer_start(mount->readers[0].loop, &mount->follow_timer, LOOK_EVERY_NS);
}
