/* plaitfs mount and mount.plaitfs: everything that can be checked is checked, and then one process
 * connects, mounts, and serves the mount until it is unmounted or signalled. */
#include <signal.h>
#include <sys/stat.h>

#include "cli/commands/background.h"
#include "cli/commands/command.h"
#include "cli/control/agent.h"
#include "cli/control/mounts.h"
#include "cli/options.h"
#include "util/keyfile.h"

static struct mount *_Atomic running;
static volatile sig_atomic_t interrupted;

static void interrupt(int number)
{
	struct mount *mount = running;

	interrupted = true;
	if (mount)
		mount_interrupt(mount);
}

static void handle_signals(void)
{
	const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
	sigset_t none;

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* unless under nohup */
		sigaction(SIGHUP, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL); /* autofs runs its helpers with signals blocked. */
}

/* Someone who names only TCP paths does not need telling. */
static void note_missing_rdma(struct client *client, const struct client_config *config,
                              struct failure *note)
{
	bool wanted = config->discover;

	*note->text = '\0';
	for (unsigned i = 0; i < config->path_count; i++)
		wanted |= config->paths[i].scheme == SCHEME_RDMA;
	if (!wanted)
		return;
	client_rdma_problem(client, note);
	if (*note->text) {
		failure_set(note, "mounted over TCP, not RDMA: %s", note->text);
		log_warning("%s", note->text);
	}
}

static int start(struct agent *agent, struct failure *failure)
{
	int error = mount_new(agent->config, &agent->mount, failure);

	if (error) {
		agent->mount = NULL;
		return error;
	}
	running = agent->mount;
	error = mount_start(agent->mount, failure);
	error = error ? error : agent_start(agent, failure);
	return !error && interrupted ? fail(failure, -EINTR, "interrupted") : error;
}

/* `report_fd` is -1 in the foreground. */
static int serve(const struct mount_config *config, int report_fd)
{
	struct agent agent = {.config = config};
	struct failure message;

	handle_signals();

	int error = start(&agent, &message);

	if (error) {
		log_error("%s", message.text);
	} else {
		log_info("mounted %s on %s", config->source, config->directory);
		note_missing_rdma(mount_client(agent.mount), &config->client, &message);
	}
	/* If the user gave up waiting, they expect no mount. */
	if (report_fd >= 0 && !background_report(report_fd, !error, message.text))
		error = -EPIPE;
	if (!error)
		mount_wait(agent.mount);
	agent_stop(&agent);
	running = NULL;
	if (agent.mount && mount_free(agent.mount))
		return EXIT_FAILURE;
	if (!error)
		log_info("unmounted %s", config->directory);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int find_directory(const char *given, char **directory, struct failure *failure)
{
	struct mounts mounts;
	struct stat status;
	int error = mounts_read(&mounts, failure);

	if (error)
		return error;
	*directory = mounts_resolve(&mounts, given);

	const struct mounted *taken = mounts_at(&mounts, *directory);
	char *real = taken ? NULL : realpath(*directory, NULL);

	if (taken)
		error = fail(failure, -EBUSY, "%s is already mounted on %s", taken->source,
		             *directory);
	else if (!real || stat(real, &status))
		error = fail(failure, -errno, "cannot mount on %s: %s", given, error_text(errno));
	else if (!S_ISDIR(status.st_mode))
		error = fail(failure, -ENOTDIR, "cannot mount on %s: it is not a directory", given);
	free(*directory);
	*directory = real;
	mounts_fini(&mounts);
	return error;
}

static int prepare(const struct invocation *invocation, struct options *options, char **directory)
{
	bool is_helper = !strcmp(invocation->name, mount_helper_command.name);
	struct failure failure;

	if (options_set_source(options, invocation->operands[0], &failure))
		return usage_error(invocation->name, "%s", failure.text);
	if (options_read_config(options, invocation->config, &failure))
		return command_failed(&failure);

	/* mount(8) says rw whenever its user did not say ro, so that must not undo client.conf. */
	bool stays_read_only = is_helper && options->mount.read_only;

	if (options_apply_list(options, invocation->options, invocation->flags & FLAG_SLOPPY,
	                       &failure))
		return usage_error(invocation->name, "%s", failure.text);
	options->mount.read_only |= stays_read_only;
	if (find_directory(invocation->operands[1], directory, &failure))
		return command_failed(&failure);
	options->mount.directory = *directory;

	int error = keyfile_read(options->key_file, &options->mount.client.key, &failure);

	if (error == -ENOENT)
		failure_set(&failure, "%s; copy the server's key there", failure.text);
	if (error || options_finish(options, &failure))
		return command_failed(&failure);
	if (*options->left_out.text)
		log_warning("%s", options->left_out.text);
	return invocation->flags & FLAG_FAKE ? EXIT_SUCCESS : GO_ON;
}

static int run(const struct invocation *invocation)
{
	bool verbose = invocation->flags & FLAG_VERBOSE;
	struct options options;
	char *directory = NULL;
	int report_fd = -1;

	if (verbose)
		log_set_level(LOG_LEVEL_DEBUG);
	options_init(&options);

	int status = prepare(invocation, &options, &directory);

	for (unsigned i = 0; verbose && status <= 0 && i < options.mount.client.path_count; i++)
		log_info("path %s, with the key %s", options.paths[i].text, options.key_file);
	if (status == GO_ON && !(invocation->flags & FLAG_FOREGROUND))
		status = background_start(&report_fd);
	if (status == GO_ON)
		status = serve(&options.mount, report_fd);
	options_fini(&options);
	free(directory);
	return status;
}

static const char details[] =
	"It returns once the mount works. Options, which client.conf may hold too:\n"
	"  path=URL             rdma://HOST[:PORT] or tcp://HOST[:PORT]; repeatable\n"
	"                       (default: HOST over TCP, and the addresses that it names)\n"
	"  key_file=FILE        the export's key\n"
	"  policy=NAME          round-robin, min-inflight (default) or min-latency\n"
	"  lanes=N              threads, each with a connection on each path\n"
	"  heartbeat=TIME       how often to test an idle path (default: 200ms)\n"
	"  path_timeout=TIME    the silence after which a path is left (default: 800ms)\n"
	"  max_reconnects=N     failures before a path is given up (default: unlimited)\n"
	"  outage_timeout=TIME  when calls fail if no path is up (default: 0, never)\n"
	"  cache=MODE           auto (default), loose, none or static\n"
	"  tos=N                the traffic class, from 0 to 255, for lossless RoCE\n"
	"  ro, sync, noexec, allow_other and the like: see mount.plaitfs(8)\n";

const struct command mount_command = {
	.name = "mount",
	.operands = "HOST:/EXPORT[/SUBDIR] DIR",
	.summary = "Mount an export",
	.details = details,
	.example = "plaitfs mount store:/data /mnt/data -o path=rdma://ib0,path=rdma://ib1",
	.flags = FLAG_OPTIONS | FLAG_CONFIG | FLAG_FOREGROUND | FLAG_VERBOSE,
	.least_operands = 2,
	.most_operands = 2,
	.run = run,
};

const struct command mount_helper_command = {
	.name = "mount.plaitfs",
	.operands = "HOST:/EXPORT[/SUBDIR] DIR",
	.summary = "Mount an export, on behalf of mount(8)",
	.details = details,
	.example = "mount -t plaitfs store:/data /mnt/data -o noatime",
	.flags = FLAG_OPTIONS | FLAG_SLOPPY | FLAG_FAKE | FLAG_NO_MTAB | FLAG_TYPE | FLAG_VERBOSE,
	.least_operands = 2,
	.most_operands = 2,
	.run = run,
};
