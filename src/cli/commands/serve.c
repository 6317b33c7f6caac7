#include "cli/commands/serve.h"

#include <signal.h>
#include <unistd.h>

#include "cli/commands/background.h"
#include "cli/commands/command.h"
#include "cli/control/successor.h"
#include "fuse/guard.h"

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
	struct sigaction hangup;
	sigset_t none;

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, NULL, &hangup);
	if (hangup.sa_handler != SIG_IGN) /* unless under nohup */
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

static int start(struct agent *agent, int guard, struct failure *failure)
{
	int error = mount_new(agent->config, &agent->mount, failure);

	if (error) {
		agent->mount = NULL;
		return error;
	}
	running = agent->mount;
	error = mount_start(agent->mount, failure);
	if (!error)
		guard_arm(guard, mount_device(agent->mount));
	/* libfuse knows neither, and the second works without the kernel. */
	if (!error && (agent->config->nosymfollow || (agent->config->nodiratime && !geteuid())))
		error = mount_apply_flags(agent->config, mount_is_read_only(agent->mount), failure);
	error = error ? error : agent_start(agent, failure);
	return !error && interrupted ? fail(failure, -EINTR, "interrupted") : error;
}

static void serve(struct agent *agent)
{
	while (!mount_wait(agent->mount)) {
		successor_hand_over(agent, &agent->upgrade_problem);
		log_warning("not upgraded: %s", agent->upgrade_problem.text);
		agent->is_upgrading = false;
	}
}

static int finish(struct agent *agent, int error)
{
	agent_stop(agent);
	running = NULL;
	free((void *)agent->program);
	if (agent->mount && mount_free(agent->mount))
		return EXIT_FAILURE;
	if (!error)
		log_info("unmounted %s", agent->config->directory);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int serve_mount(struct mount_config *config, int report_fd)
{
	struct agent agent = {.config = config, .program = realpath("/proc/self/exe", NULL)};
	struct failure message;
	int guard = guard_start();

	if (!agent.program)
		agent.program = xstrdup("");
	handle_signals();

	int error = start(&agent, guard, &message);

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
		serve(&agent);
	return finish(&agent, error);
}

int serve_inherited_mount(void)
{
	struct mount_config config = {0};
	struct agent agent = {0};
	struct failure failure;

	if (successor_take_over(&agent, &config, &failure)) {
		log_error("cannot take over the mount: %s", failure.text);
		_exit(EXIT_FAILURE);
	}
	running = agent.mount;
	handle_signals();
	log_info("upgraded %s to %s", config.directory, PACKAGE_VERSION);
	serve(&agent);

	int status = finish(&agent, 0);

	free((void *)config.source);
	free((void *)config.directory);
	return status;
}
