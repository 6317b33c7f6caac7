/* The checks that need no server. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/view/findings.h"
#include "net/rdma/rdma.h"
#include "util/files.h"
#include "util/text/units.h"

#define MEMLOCK_LEAST (8 * MIB)
#define MEMLOCK_AMPLE (512 * MIB)

static bool find_program(const char *name, struct stat *status)
{
	const char *search = getenv("PATH");
	char *list = xasprintf("%s:/usr/bin:/bin", search ? search : ""), *rest = list;
	bool found = false;

	while (rest && !found) {
		char *path = xasprintf("%s/%s", strsep(&rest, ":"), name);

		found = !access(path, X_OK) && !stat(path, status);
		free(path);
	}
	free(list);
	return found;
}

static void check_fuse(struct findings *findings)
{
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC), error = errno;
	struct stat helper;

	if (fd < 0) {
		findings_add(
			findings, "fuse", VERDICT_FAILED,
			error == EACCES
				? "as root, run: chmod 666 /dev/fuse"
				: "as root, run: modprobe fuse; in a container, pass in /dev/fuse",
			"cannot open /dev/fuse: %s", error_text(error));
		return;
	}
	close(fd);
	if (geteuid() && !(find_program("fusermount3", &helper) && helper.st_mode & S_ISUID))
		findings_add(findings, "fuse", VERDICT_FAILED,
		             "as root, run: apt-get install --reinstall fuse3",
		             "a user mounts through fusermount3, which is missing or not set-uid");
	else
		findings_add(findings, "fuse", VERDICT_OK, NULL, "/dev/fuse opens");
}

static void check_locked_memory(struct findings *findings)
{
	static const char cure[] = "put '* - memlock unlimited' in /etc/security/limits.conf, or "
				   "LimitMEMLOCK=infinity in a unit";
	char size[UNITS_TEXT_MAX];
	size_t limit = transport_rdma_lock_limit();

	format_size((double)limit, size);
	if (limit == SIZE_MAX)
		findings_add(findings, "memlock", VERDICT_OK, NULL, "locked memory has no limit");
	else if (limit >= MEMLOCK_AMPLE)
		findings_add(findings, "memlock", VERDICT_OK, NULL, "%s may be locked", size);
	else if (limit >= MEMLOCK_LEAST)
		findings_add(findings, "memlock", VERDICT_WARNING, cure,
		             "only %s may be locked, so RDMA may get smaller buffers", size);
	else
		findings_add(findings, "memlock", VERDICT_FAILED, cure,
		             "only %s may be locked, which is too little for RDMA", size);
}

static void check_io_uring(struct findings *findings)
{
	struct io_uring_params parameters = {0};
	int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters);

	if (fd < 0) {
		findings_add(findings, "io_uring", VERDICT_WARNING,
		             "run: sysctl kernel.io_uring_disabled=0; in a container, allow it in "
		             "seccomp",
		             "%s, so a server here uses its slower thread pool", error_text(errno));
		return;
	}
	close(fd);
	findings_add(findings, "io_uring", VERDICT_OK, NULL, "a server here can use it");
}

void check_machine(struct findings *findings)
{
	check_fuse(findings);
	check_rdma(findings);
	check_locked_memory(findings);
	check_io_uring(findings);
}
