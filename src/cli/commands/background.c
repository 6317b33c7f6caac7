#include "cli/commands/background.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "util/files.h"

#define REPORT_FD 3
#define WORKS '+'
#define FAILED '-'

/* What libfuse or fusermount3 printed, which may be the only word of the cause. */
static void read_first_line(int fd, char *line, size_t size)
{
	ssize_t length = pread(fd, line, size - 1, 0);

	line[MAX(length, 0)] = '\0';
	line[strcspn(line, "\n")] = '\0';
}

static int await_report(pid_t child, int report_fd, int printed_fd)
{
	char *report = NULL, printed[256];

	if (read_whole(report_fd, 4 * KIB, &report, NULL))
		report = xstrdup("");

	bool works = report[0] == WORKS;
	const char *text = *report ? report + 1 : "the mount's process ended before it was ready";

	if (works && *text) {
		log_warning("%s", text);
	} else if (!works) {
		waitpid(child, NULL, 0); /* It may have a mount to undo. */
		read_first_line(printed_fd, printed, sizeof(printed));
		log_error("%s%s%s%s", text, *printed ? " (" : "", printed, *printed ? ")" : "");
	}
	free(report);
	return works ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Lets go of the working directory and every inherited descriptor. */
static void detach(int report_fd, int printed_fd)
{
	int null = open("/dev/null", O_RDWR);

	(void)!chdir("/");
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(printed_fd, STDERR_FILENO);
	dup3(report_fd, REPORT_FD, O_CLOEXEC);
	closefrom(REPORT_FD + 1);
	log_use_syslog();
}

int background_start(int *report_fd)
{
	int ends[2], low;

	/* If the caller closed a standard descriptor, ours must not take its number. */
	while ((low = open("/dev/null", O_RDWR)) >= 0 && low <= STDERR_FILENO)
		continue;
	close(low);

	int printed_fd = memfd_create("stderr", MFD_CLOEXEC);
	pid_t child = printed_fd < 0 || pipe2(ends, O_CLOEXEC) ? -1 : fork();

	if (child < 0) {
		log_error("cannot start the mount's process: %s", error_text(errno));
		return EXIT_FAILURE;
	}
	if (!child) {
		detach(ends[1], printed_fd);
		*report_fd = REPORT_FD;
		return GO_ON;
	}
	close(ends[1]);
	return await_report(child, ends[0], printed_fd);
}

bool background_report(int report_fd, bool works, const char *text)
{
	/* No sooner: while autofs waits for a mount, only its own process group may touch the
	 * place. */
	setsid();

	char *report = xasprintf("%c%s", works ? WORKS : FAILED, text);
	bool heard = write(report_fd, report, strlen(report)) > 0;

	free(report);
	close(report_fd);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	return heard;
}
