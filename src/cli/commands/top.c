/* plaitfs top: the sampling loop, and the terminal's set-up, keys and signals. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "cli/control/servers.h"
#include "cli/view/rates.h"
#include "cli/view/top.h"
#include "util/config/config.h"

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"

struct watched {
	const struct mounted *mounted; /* or else it is the server with this state_dir */
	const char *state_dir;
	json_t *status, *history;
	uint64_t taken_ns;
};

struct top {
	unsigned interval_ms, count; /* a count of 0 has no end */
	struct watched *watched;
	size_t watched_count, shown;
	bool of_servers, json, full_screen, has_keyboard, done;
	struct termios saved;
	int signals;
};

/* A server that restarts has another socket. */
static json_t *server_usage(const char *state_dir)
{
	struct servers servers;
	json_t *usage = NULL;

	servers_ask(&servers, "usage");
	for (size_t i = 0; i < servers.count && !usage; i++)
		if (!strcmp(json_get_text(servers.all[i].reply, "state_dir"), state_dir))
			usage = json_incref(servers.all[i].reply);
	servers_fini(&servers);
	return usage ? usage
	             : json_pack("{ss ss}", "state_dir", state_dir, "error",
	                         "plaitfsd has stopped, or does not answer");
}

static void sample(struct watched *watched)
{
	json_t *status = watched->mounted ? mounted_status(watched->mounted)
	                                  : server_usage(watched->state_dir);
	uint64_t now_ns = monotonic_ns();
	double seconds = (double)(now_ns - watched->taken_ns + 1) / 1e9;

	json_array_append_new(watched->history,
	                      (watched->mounted ? rates_between : server_rates_between)(
				      watched->status ? watched->status : status, status, seconds));
	if (json_array_size(watched->history) > TOP_HISTORY_MAX)
		json_array_remove(watched->history, 0);
	json_decref(watched->status);
	watched->status = status;
	watched->taken_ns = now_ns;
}

static void enter_screen(struct top *top)
{
	top->has_keyboard = !tcgetattr(STDIN_FILENO, &top->saved);
	if (top->has_keyboard) {
		struct termios raw = top->saved;

		raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		raw.c_cc[VMIN] = 1;
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}
	fputs(ENTER_SCREEN, stdout);
}

static void leave_screen(const struct top *top)
{
	fputs(LEAVE_SCREEN, stdout);
	fflush(stdout);
	if (top->has_keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &top->saved);
}

static void draw(const struct top *top)
{
	struct page page = page_of_stdout();
	struct winsize size = {0};

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	page.width = size.ws_col ? size.ws_col : 80;
	page.height = size.ws_row ? size.ws_row : 24;
	(top->of_servers ? server_top_draw : top_draw)(&page, top->watched[top->shown].history,
	                                               top->watched_count == 1 ? "(q: quit)"
	                                               : top->of_servers
	                                                       ? "(n: next server, q: quit)"
	                                                       : "(n: next mount, q: quit)");
	while (page.lines < page.height)
		page_gap(&page);
	fflush(stdout);
}

static void print(struct top *top)
{
	struct page page = page_of_stdout();

	for (size_t i = 0; i < top->watched_count; i++) {
		const json_t *history = top->watched[i].history;
		json_t *rates = json_array_get(history, json_array_size(history) - 1);

		if (top->json)
			print_json(json_incref(rates));
		else
			(top->of_servers ? server_top_print : top_print_line)(&page, rates);
	}
	top->done |= fflush(stdout) != 0;
}

static void take_signal(struct top *top)
{
	struct signalfd_siginfo info;

	if (read(top->signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGWINCH)
		return;
	if (info.ssi_signo != SIGTSTP) {
		top->done = true;
		return;
	}
	leave_screen(top);
	raise(SIGSTOP);
	enter_screen(top);
}

static void take_key(struct top *top)
{
	char key;

	if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q')
		top->done = true;
	else if (key == 'n' || key == '\t')
		top->shown = (top->shown + 1) % top->watched_count;
}

static void wait_for_interval(struct top *top)
{
	uint64_t due_ns = monotonic_ns() + top->interval_ms * NS_PER_MS;

	for (uint64_t now_ns; !top->done && (now_ns = monotonic_ns()) < due_ns;) {
		struct pollfd wanted[] = {{top->signals, POLLIN, 0},
		                          {top->has_keyboard ? STDIN_FILENO : -1, POLLIN, 0}};

		if (top->full_screen)
			draw(top);
		poll(wanted, ARRAY_SIZE(wanted), (int)((due_ns - now_ns) / NS_PER_MS) + 1);
		if (wanted[0].revents)
			take_signal(top);
		if (wanted[1].revents)
			take_key(top);
	}
}

/* So that the terminal is put back however it ends. */
static int catch_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGTSTP, SIGWINCH};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&set, numbers[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

/* Returns the last error if no mount answered, and otherwise NULL. */
static const char *sample_all(struct top *top)
{
	const char *error = NULL;
	bool answered = false;

	for (size_t i = 0; i < top->watched_count; i++) {
		sample(&top->watched[i]);
		error = json_get_text(top->watched[i].status, "error");
		answered |= !*error;
	}
	return answered ? NULL : error;
}

static int watch(struct top *top)
{
	const char *error = sample_all(top);
	bool full_screen = top->full_screen && !error;

	if (full_screen) {
		setvbuf(stdout, NULL, _IOFBF, 64 * KIB);
		top->signals = catch_signals();
		enter_screen(top);
	}
	for (unsigned updates = 0; !error && (!top->count || updates < top->count); updates++) {
		wait_for_interval(top);
		if (top->done)
			break;
		error = sample_all(top);
		if (!full_screen && !error)
			print(top);
	}
	if (full_screen)
		leave_screen(top);
	if (error)
		log_error("%s", error);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int watch_mounts(struct top *top, const char *directory)
{
	struct failure failure;
	struct mounts mounts;
	int error = mounts_select(&mounts, directory, true, &failure);

	top->watched = xcalloc(mounts.count + 1, sizeof(*top->watched));
	for (size_t i = 0; i < mounts.count; i++)
		if (directory || mounted_is_usable(&mounts.all[i]))
			top->watched[top->watched_count++] = (struct watched){
				.mounted = &mounts.all[i], .history = json_array()};
	if (!error && !top->watched_count)
		error = fail(
			&failure, -ENOENT, "%s",
			mounts.count
				? "every mount here is another user's"
				: "nothing is mounted with plaitfs; on a server, use --server");

	int status = error ? command_failed(&failure) : watch(top);

	mounts_fini(&mounts);
	return status;
}

static int watch_servers(struct top *top)
{
	struct servers servers;

	servers_ask(&servers, "usage");
	top->watched = xcalloc(servers.count + 1, sizeof(*top->watched));
	for (size_t i = 0; i < servers.count; i++)
		top->watched[top->watched_count++] = (struct watched){
			.state_dir = json_get_text(servers.all[i].reply, "state_dir"),
			.history = json_array()};
	if (servers.error == -EREMOTEIO)
		failure_set(&servers.failure,
		            "the running plaitfsd is too old for this: restart it");

	int status = servers.count ? watch(top) : command_failed(&servers.failure);

	servers_fini(&servers);
	return status;
}

static int run(const struct invocation *invocation)
{
	static const struct config_key keys[] = {
		{"--interval", config_store_time, offsetof(struct top, interval_ms), 10, 3600000,
	         false},
		{"--count", config_store_count, offsetof(struct top, count), 1, INT32_MAX, false},
		{0},
	};
	struct top top = {.interval_ms = 1000,
	                  .of_servers = invocation->flags & FLAG_SERVER,
	                  .json = invocation->flags & FLAG_JSON,
	                  .signals = -1};
	struct config_filler filler = {.keys = keys, .target = &top};
	const char *directory = invocation->operands[0], *terminal = getenv("TERM");
	struct failure failure;

	if (top.of_servers && directory)
		return usage_error(invocation->name, "--server takes no directory");
	if ((invocation->interval &&
	     config_fill(&filler, "--interval", invocation->interval, &failure)) ||
	    (invocation->count && config_fill(&filler, "--count", invocation->count, &failure)))
		return usage_error(invocation->name, "%s", failure.text);
	/* With a count, what was shown should still be there afterwards. */
	top.full_screen = isatty(STDOUT_FILENO) && !top.json && !top.count &&
	                  !(terminal && !strcmp(terminal, "dumb"));

	int status = top.of_servers ? watch_servers(&top) : watch_mounts(&top, directory);

	for (size_t i = 0; i < top.watched_count; i++) {
		json_decref(top.watched[i].status);
		json_decref(top.watched[i].history);
	}
	free(top.watched);
	return status;
}

const struct command top_command = {
	.name = "top",
	.operands = "[DIR]",
	.summary = "Watch the traffic, latency and busiest users of a mount or a server",
	.details = "q quits, and n shows the next mount. Without a terminal, or with --count, it\n"
		   "prints a line for each mount and interval, or a server's tables.\n",
	.example = "plaitfs top /mnt/data --interval 500ms",
	.flags = FLAG_INTERVAL | FLAG_COUNT | FLAG_JSON | FLAG_SERVER,
	.most_operands = 1,
	.run = run,
};
