/* plaitfsd: a server, the signals that reload and stop it, and what systemd is told. */
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "server/report.h"
#include "server/server.h"
#include "util/log.h"
#include "util/systemd.h"

struct daemon {
	struct arguments arguments;
	struct loop *loop;
	struct server *server;
	struct watch signals;
	struct work reload;
	bool reloading, reload_again, stopping;
};

/* Only this replaces the export table, one reload at a time, so it may read it without the mutex.
 */
static void reload(struct work *work)
{
	struct daemon *daemon = container_of(work, struct daemon, reload);
	struct server *server = daemon->server;
	struct settings *settings;
	struct failure failure;

	credentials_become_server();
	if (settings_load(&daemon->arguments, server->sessions.export_table->settings, &settings,
	                  &failure) ||
	    server_reload(server, settings, &failure)) {
		log_error("keeping the old config: %s", failure.text);
		return;
	}
	log_info("config reloaded");
}

static void request_reload(struct daemon *daemon)
{
	daemon->reload_again = daemon->reloading;
	if (daemon->reloading || daemon->stopping)
		return;
	daemon->reloading = true;
	workers_submit(daemon->server->workers, &daemon->reload);
}

static void reload_done(struct post *post)
{
	struct daemon *daemon = container_of(post, struct daemon, reload.done);

	daemon->reloading = false;
	if (daemon->reload_again)
		request_reload(daemon);
}

static void request_stop(struct daemon *daemon)
{
	if (daemon->stopping) {
		log_warning("stopping without waiting for running calls");
		_exit(EXIT_FAILURE);
	}
	daemon->stopping = true;
	systemd_notify("STOPPING=1", -1);
	server_stop(daemon->server);
}

static void signalled(struct watch *watch, uint32_t events)
{
	struct daemon *daemon = container_of(watch, struct daemon, signals);
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) != (ssize_t)sizeof(info))
		return;
	if (info.ssi_signo == SIGHUP)
		request_reload(daemon);
	else
		request_stop(daemon);
}

static int make_main_loop(struct daemon *daemon)
{
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	daemon->signals =
		(struct watch){signalled, signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)};

	int error = daemon->signals.fd < 0 ? -errno : loop_new(&daemon->loop);

	return error ? error : watch_add(daemon->loop, &daemon->signals, EPOLLIN);
}

static int serve(struct daemon *daemon, struct settings *settings, struct failure *failure)
{
	struct control *control = NULL;
	int error = make_main_loop(daemon);

	if (error) {
		settings_free(settings);
		return fail(failure, error, "cannot make an event loop: %s", error_text(error));
	}
	error = server_new(settings, daemon->loop, &daemon->server, failure);
	if (error)
		return error;
	daemon->reload = (struct work){
		.run = reload, .loop = daemon->loop, .done.run = reload_done, .slow = true};
	if (control_start(CONTROL_SERVER, report_commands, daemon->server, &control, failure))
		log_warning("plaitfs clients, evict and metrics will not work: %s", failure->text);
	systemd_notify("READY=1", -1);
	loop_run(daemon->loop);
	control_stop(control);
	server_free(daemon->server);
	return 0;
}

int main(int argc, char **argv)
{
	struct daemon daemon = {0};
	struct failure failure;
	int status;

	log_init("plaitfsd");

	struct settings *settings =
		settings_from_command_line(argc, argv, &daemon.arguments, &status);

	if (!settings)
		return status;
	if (daemon.arguments.verbose)
		log_set_level(LOG_LEVEL_DEBUG);

	int error = serve(&daemon, settings, &failure);

	if (error)
		log_error("%s", failure.text);
	loop_free(daemon.loop);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
