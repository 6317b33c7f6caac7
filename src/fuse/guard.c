#include "fuse/guard.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Root can have its own instance of the control file system. A user needs it to be mounted. */
static int open_connections(void)
{
	long context = syscall(SYS_fsopen, "fusectl", 0);

	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return open("/sys/fs/fuse/connections", O_PATH);
	return (int)syscall(SYS_fsmount, context, 0, 0);
}

static void guard(pid_t parent)
{
	sigset_t signals;
	char name[32];
	dev_t device;

	sigfillset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	/* Out of the way of whoever kills the mount by its name or its process group. */
	prctl(PR_SET_NAME, "fuse-guard");
	setsid();
	prctl(PR_SET_PDEATHSIG, SIGUSR1);
	if (getppid() != parent || read(STDIN_FILENO, &device, sizeof(device)) != sizeof(device))
		return;
	snprintf(name, sizeof(name), "%u/abort", minor(device));

	int fd = openat(open_connections(), name, O_WRONLY);
	siginfo_t signal = {0};

	close(STDIN_FILENO);
	/* The signal says who sent it, or whose thread has ended. */
	while (fd >= 0 && (signal.si_signo != SIGUSR1 || signal.si_pid != parent))
		sigwaitinfo(&signals, &signal);
	(void)!write(fd, "1", 1);
}

int guard_start(void)
{
	pid_t parent = getpid();
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -1;
	if (!fork()) {
		dup2(ends[1], STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
		(void)!chdir("/");
		guard(parent);
		_exit(0);
	}
	close(ends[1]);
	return ends[0];
}

void guard_arm(int guard, dev_t device)
{
	char nothing;

	/* It hangs up when it is ready. */
	if (send(guard, &device, sizeof(device), MSG_NOSIGNAL) > 0)
		(void)!read(guard, &nothing, 1);
	close(guard);
}
