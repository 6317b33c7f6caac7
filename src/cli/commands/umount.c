/* plaitfs umount. The kernel does the unmounting; what this adds is the wait for the mount's
 * process, which still has to close its session, and so release its locks, on the server. */
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "util/files.h"
#include "util/text/units.h"

#define NOTICE_TIMEOUT_MS 1000 /* for the process to learn that it is unmounted */
#define EXIT_TIMEOUT_MS 30000

static bool process_ends_within(int pidfd, int timeout_ms)
{
	return pidfd < 0 || poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, timeout_ms) > 0;
}

/* The kernel unmounts whatever is on top. Asking for no attribute keeps this out of the mount. */
static bool is_covered(const struct mounted *mounted)
{
	struct statx top;

	return !statx(AT_FDCWD, mounted->directory,
	              AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW, 0, &top) &&
	       (top.stx_dev_major != mounted->major || top.stx_dev_minor != mounted->minor);
}

static int unmount_as_root(const struct mounted *mounted, unsigned flags)
{
	/* MNT_FORCE alone fails the waiting calls, but leaves a busy mount in place, and dead. */
	int how = flags & FLAG_FORCE ? MNT_FORCE | MNT_DETACH : flags & FLAG_LAZY ? MNT_DETACH : 0;

	if (!umount2(mounted->directory, how | UMOUNT_NOFOLLOW))
		return EXIT_SUCCESS;
	if (errno == EBUSY)
		log_error("%s is in use; leave it and close its files, or add --lazy or --force",
		          mounted->directory);
	else
		log_error("cannot unmount %s: %s", mounted->directory, error_text(errno));
	return EXIT_FAILURE;
}

/* fusermount3 says what went wrong. */
static int unmount_as_user(const struct mounted *mounted, bool lazy)
{
	char program[] = "fusermount3", plainly[] = "-u", lazily[] = "-uz";
	char *words[] = {program, lazy ? lazily : plainly, mounted->directory, NULL};
	int status = 0;
	pid_t child;
	int error = posix_spawnp(&child, program, NULL, NULL, words, environ);

	if (error) {
		log_error("cannot run fusermount3, from the package fuse3: %s", error_text(error));
		return EXIT_FAILURE;
	}
	return waitpid(child, &status, 0) < 0 || status ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A user has no MNT_FORCE, but may abort their own connection, or else ask the process to go. */
static int force_as_user(const struct mounted *mounted, int pidfd)
{
	char *path = xasprintf("/sys/fs/fuse/connections/%u/abort", mounted->minor);
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	struct failure ignored;

	if ((fd < 0 || write(fd, "1", 1) != 1) &&
	    !mounted_call(mounted, json_pack("{ss}", "command", "quit"), NULL, NULL, &ignored))
		process_ends_within(pidfd, EXIT_TIMEOUT_MS);
	if (fd >= 0)
		close(fd);
	free(path);
	return mounted_is_present(mounted, false) ? unmount_as_user(mounted, true) : EXIT_SUCCESS;
}

static void await_exit(const struct mounted *mounted, int pidfd, bool forced)
{
	struct failure failure;

	if (process_ends_within(pidfd, NOTICE_TIMEOUT_MS))
		return;

	/* A process that has been unmounted closes its control socket first. */
	int error =
		mounted_call(mounted, json_pack("{ss}", "command", "status"), NULL, NULL, &failure);

	if (!error && !forced) {
		log_info("%s is still mounted in another mount namespace", mounted->source);
	} else if (error == -ETIMEDOUT || !process_ends_within(pidfd, EXIT_TIMEOUT_MS)) {
		log_warning("%s is unmounted, but its process has not ended", mounted->directory);
	}
}

static void warn_of_pending_writes(const struct mounted *mounted, const json_t *status)
{
	uint64_t pending = json_get_count(status, "pending_write_bytes");
	char size[UNITS_TEXT_MAX];

	if (pending && !status_is_connected(status))
		log_warning("%s: %s of writes had not reached the server, and may be lost",
		            mounted->directory, format_size((double)pending, size));
}

static int unmount(const struct mounted *mounted, unsigned flags)
{
	bool force = flags & FLAG_FORCE;
	struct failure ignored;
	json_t *status;
	pid_t pid = 0;
	int result;

	if (!mounted_is_ours(mounted)) {
		log_error("%s is another user's mount", mounted->directory);
		return EXIT_FAILURE;
	}
	if (is_covered(mounted)) {
		log_error("another file system covers %s; unmount that one first",
		          mounted->directory);
		return EXIT_FAILURE;
	}
	mounted_call(mounted, json_pack("{ss}", "command", "status"), &status, &pid, &ignored);

	int pidfd = pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;

	if (!geteuid())
		result = unmount_as_root(mounted, flags);
	else if (force)
		result = force_as_user(mounted, pidfd);
	else
		result = unmount_as_user(mounted, flags & FLAG_LAZY);
	if (!result && (force || (!(flags & FLAG_LAZY) && !mounted_is_present(mounted, true)))) {
		warn_of_pending_writes(mounted, status);
		await_exit(mounted, pidfd, force);
	}
	if (pidfd >= 0)
		close(pidfd);
	json_decref(status);
	return result;
}

static int run(const struct invocation *invocation)
{
	struct failure failure;
	struct mounts mounts;
	int result = mounts_select(&mounts, invocation->operands[0], false, &failure)
	                     ? command_failed(&failure)
	                     : unmount(mounts.all, invocation->flags);

	mounts_fini(&mounts);
	return result;
}

const struct command umount_command = {
	.name = "umount",
	.operands = "DIR",
	.summary = "Unmount",
	.details = "It returns once the mount's process has ended. --force works during an\n"
		   "outage, and loses the writes that have not reached the server.\n",
	.example = "plaitfs umount /mnt/data",
	.flags = FLAG_FORCE | FLAG_LAZY,
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};

int unmount_lazily(const struct mounted *mounted)
{
	return geteuid() ? unmount_as_user(mounted, true) : unmount_as_root(mounted, FLAG_LAZY);
}
