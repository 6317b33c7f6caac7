#include "cli/control/successor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cache/twins.h"
#include "client/handover.h"
#include "fuse/handover.h"
#include "util/files.h"
#include "util/log.h"

/* Its value is "trial:FD" or "real:FD". */
#define VARIABLE "PLAITFS_STATE"
#define TRIAL_PASSED "ready to take over"
#define TRIAL_MS 30000
/* Programs wait while a mount comes to rest. If a slow call prevents that, they get as long to go
 * on, and the next attempt waits twice as long. */
#define FIRST_REST_NS (500 * NS_PER_MS)
#define LAST_REST_NS (8 * NS_PER_S)
#define COMMAND_LINE_MAX MIB

static void serialize_process(struct archive *archive, struct agent *agent,
                              struct mount_config *config, int *listener)
{
	enum log_level level = log_get_level();
	bool uses_syslog = log_uses_syslog();
	char name[16] = "";

	prctl(PR_GET_NAME, name);
	archive_text(archive, name, sizeof(name));
	ARCHIVE(archive, level);
	ARCHIVE(archive, uses_syslog);
	archive_descriptor(archive, listener);
	archive_string(archive, &agent->program);
	ARCHIVE(archive, agent->upgrades);
	archive_string(archive, &config->source);
	archive_string(archive, &config->directory);
	ARCHIVE(archive, config->read_only);
	ARCHIVE(archive, config->allow_other);
	if (!archive->is_loading)
		return;
	prctl(PR_SET_NAME, name);
	log_set_level(level);
	if (uses_syslog)
		log_use_syslog();
}

static int come_to_rest(struct mount *mount, struct failure *failure)
{
	for (uint64_t rest_ns = FIRST_REST_NS;; rest_ns *= 2) {
		if (!client_server_answers(mount_client(mount)))
			return fail(failure, -EHOSTUNREACH, "the server does not answer");
		twins_shed(mount_client(mount));
		if (mount_come_to_rest(mount, rest_ns))
			return 0;
		if (rest_ns == LAST_REST_NS || mount_has_ended(mount))
			return fail(failure, -EBUSY,
			            "its calls do not finish; plaitfs top lists them");
		usleep((useconds_t)(rest_ns / NS_PER_US));
	}
}

/* If it returns 0 the mount is at rest, and the archive is the caller's to close. */
static int save(struct agent *agent, int listener, struct archive *archive, struct failure *failure)
{
	struct mount_config config = *agent->config;
	int error = come_to_rest(agent->mount, failure);

	if (error)
		return error;
	if (!(error = archive_create(archive))) {
		serialize_process(archive, agent, &config, &listener);
		mount_save(archive, agent->mount);
		error = archive_finish(archive);
	}
	if (!error)
		return 0;
	mount_go_on(agent->mount);
	archive_close(archive);
	return fail(failure, error, "cannot save its state: %s", error_text(error));
}

/* Ours, and the variable, which comes first. The caller frees that and the array. */
static char **environment_with(const char *kind, const struct archive *archive)
{
	size_t count = 0;

	while (environ[count])
		count++;

	char **all = xcalloc(count + 2, sizeof(*all));

	all[0] = xasprintf(VARIABLE "=%s:%d", kind, archive->fd);
	memcpy(all + 1, environ, count * sizeof(*all));
	return all;
}

static int judge_trial(const char *program, pid_t child, int output, struct failure *failure)
{
	int process = (int)syscall(SYS_pidfd_open, child, 0), status = 0;
	bool has_ended = poll(&(struct pollfd){process, POLLIN, 0}, 1, TRIAL_MS) > 0;
	char said[200] = "";

	close(process);
	if (!has_ended)
		kill(child, SIGKILL);
	waitpid(child, &status, 0);
	(void)!pread(output, said, sizeof(said) - 1, 0);
	said[strcspn(said, "\n")] = '\0';
	if (!status && !strcmp(said, TRIAL_PASSED))
		return 0;
	if (!has_ended)
		strcpy(said, "it hangs");
	else if (WIFSIGNALED(status))
		snprintf(said, sizeof(said), "it dies of SIG%s", sigabbrev_np(WTERMSIG(status)));
	return fail(failure, -ENOEXEC, "%s cannot take over%s%s", program, *said ? ": " : "", said);
}

/* With --version, a program that knows nothing of upgrades does no harm, and names itself. */
static int run_trial(const char *program, int fd, const struct archive *archive,
                     struct failure *failure)
{
	char name[] = "plaitfs", flag[] = "--version", path[32],
	     **environment = environment_with("trial", archive);
	int output = memfd_create("output", MFD_CLOEXEC);
	posix_spawn_file_actions_t actions;
	pid_t child;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, archive->fd, archive->fd);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);

	int error = output < 0 ? -errno
	                       : -posix_spawn(&child, path, &actions, NULL,
	                                      (char *[]){name, flag, NULL}, environment);

	if (error)
		failure_set(failure, "cannot run %s: %s", program, error_text(error));
	else
		error = judge_trial(program, child, output, failure);
	posix_spawn_file_actions_destroy(&actions);
	close(output);
	free(environment[0]);
	free(environment);
	return error;
}

static void set_inherited(const struct archive *archive, bool is_inherited)
{
	for (size_t i = 0; i < archive->descriptor_count; i++)
		fcntl(archive->descriptors[i], F_SETFD, is_inherited ? 0 : FD_CLOEXEC);
}

/* With the same arguments, so that the process looks the same. Signals wait for its handlers. */
static int execute(struct agent *agent, int fd, const struct archive *archive)
{
	char *line = NULL;
	size_t length = 0, count = 0;
	int error = read_file("/proc/self/cmdline", COMMAND_LINE_MAX, &line, &length);
	char **words = xcalloc(length + 1, sizeof(*words)),
	     **environment = environment_with("real", archive);
	sigset_t all, before;

	for (size_t at = 0; at < length; at += strlen(line + at) + 1)
		words[count++] = line + at;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	set_inherited(archive, true);
	if (!error)
		error = mount_has_ended(agent->mount) ? -EINTR
		                                      : fexecve(fd, words, environment) * errno;
	set_inherited(archive, false);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	free(environment[0]);
	free(environment);
	free(words);
	free(line);
	return error;
}

static int try_out(struct agent *agent, int fd, struct failure *failure)
{
	struct archive archive;
	int error = save(agent, -1, &archive, failure);

	if (error)
		return error;
	mount_go_on(agent->mount);
	error = run_trial(agent->program, fd, &archive, failure);
	archive_close(&archive);
	return error;
}

/* A command that came after the state was saved would be lost, so commands wait meanwhile. */
static int make_way(struct agent *agent, int fd, struct failure *failure)
{
	int listener = control_suspend(agent->control);
	struct archive archive;
	struct failure another;
	int error = save(agent, listener, &archive, failure);

	if (!error) {
		error = execute(agent, fd, &archive);
		failure_set(failure, "cannot run %s: %s", agent->program, error_text(error));
		mount_go_on(agent->mount);
		archive_close(&archive);
	}
	agent->control = NULL;
	if (control_resume(listener, agent_commands, agent, &agent->control, &another))
		log_error("%s", another.text);
	return error;
}

static bool is_in_mount(struct mount *mount, const char *path)
{
	char *above = path_absolute(NULL, path);
	struct stat status = {0};

	while (stat(above, &status) && above[1])
		*(strrchr(above, '/') + (strrchr(above, '/') == above)) = '\0';
	free(above);
	return status.st_dev == mount_device(mount);
}

/* Nobody answers the kernel while the new program is being loaded. */
static int check_not_in_mount(struct agent *agent, struct failure *failure)
{
	const char *search = getenv("LD_LIBRARY_PATH"), *preload = getenv("LD_PRELOAD");
	char *paths = xasprintf("%s:%s:%s", agent->program, search ? search : "",
	                        preload ? preload : ""),
	     *rest = paths;
	int error = 0;

	for (const char *path; !error && (path = strsep(&rest, ":"));)
		if (*path && is_in_mount(agent->mount, path))
			error = fail(failure, -EDEADLK,
			             "the new program would be loaded from %s, in this very mount",
			             path);
	free(paths);
	return error;
}

int successor_hand_over(struct agent *agent, struct failure *failure)
{
	/* Opened once, so that what passed the trial is what runs. */
	int fd = open(agent->program, O_PATH | O_CLOEXEC);

	if (fd < 0)
		return fail(failure, -errno, "cannot open %s: %s", agent->program,
		            error_text(errno));

	int error = check_not_in_mount(agent, failure);

	error = error ? error : try_out(agent, fd, failure);
	error = error ? error : make_way(agent, fd, failure);
	close(fd);
	return error;
}

bool successor_is_wanted(void)
{
	return getenv(VARIABLE);
}

int successor_take_over(struct agent *agent, struct mount_config *config, struct failure *failure)
{
	const char *value = getenv(VARIABLE), *number = strchrnul(value, ':');
	bool is_trial = strncmp(value, "real:", 5);
	struct archive archive;
	int listener = -1,
	    error = archive_open(&archive, *number ? (int)strtol(number + 1, NULL, 10) : -1,
	                         failure);

	unsetenv(VARIABLE);
	agent->config = config;
	if (!error) {
		serialize_process(&archive, agent, config, &listener);
		error = mount_load(&archive, &agent->mount, failure);
	}
	/* Only in the trial: after it there is no old program to go back to, and waiting for the
	 * server's upgrade is better than ending the mount. */
	if (is_trial && !error)
		error = session_check_saved_server(client_session(mount_client(agent->mount)),
		                                   failure);
	if (is_trial) {
		dprintf(STDOUT_FILENO, "%s\n", error ? failure->text : TRIAL_PASSED);
		_exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	set_inherited(&archive, false);
	agent->upgrades++;
	error = error ? error : mount_resume(agent->mount, failure);
	archive_close(&archive);
	return error ? error
	             : control_resume(listener, agent_commands, agent, &agent->control, failure);
}
