#include "server/state/ledgers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "server/state/records.h"
#include "util/log.h"

#define NAME_SIZE (2 * ID_TEXT_SIZE + 12)
#define KEEP_S (24 * 3600)
#define SWEEP_EVERY_NS (3600 * NS_PER_S)
#define SWEEP_EVERY_OPENS 256
#define ABANDONED_SIZE_MAX (256 * MIB)

struct abandoned {
	char name[NAME_SIZE];
	time_t since;
	size_t size;
};

struct sweep {
	struct ledgers *ledgers;
	bool (*in_use)(void *context, const struct net_id *session);
	void *context;
	struct abandoned *found;
	size_t count, size;
};

static bool settle_on_tmpfs(struct ledgers *ledgers, const char *parent, const char *server)
{
	struct statfs system;

	if (!parent || statfs(parent, &system) || system.f_type != TMPFS_MAGIC)
		return false;
	snprintf(ledgers->path, sizeof(ledgers->path), "%s/plaitfsd-%s", parent, server);
	ledgers->directory_fd = open_private_directory(AT_FDCWD, ledgers->path);
	return ledgers->directory_fd >= 0;
}

int ledgers_init(struct ledgers *ledgers, const struct state *state, const char *state_dir,
                 struct failure *failure)
{
	char server[ID_TEXT_SIZE];

	ledgers->boot = state->boot;
	ledgers->started_ns = ledgers->swept_ns = monotonic_ns();
	ledgers->opened_since_sweep = SWEEP_EVERY_OPENS;
	id_format(&state->server, server);
	if (settle_on_tmpfs(ledgers, getenv("RUNTIME_DIRECTORY"), server) ||
	    settle_on_tmpfs(ledgers, "/dev/shm", server))
		return 0;
	snprintf(ledgers->path, sizeof(ledgers->path), "%s/ledgers", state_dir);
	ledgers->directory_fd = open_private_directory(state->directory_fd, "ledgers");
	if (ledgers->directory_fd < 0)
		return fail(failure, ledgers->directory_fd, "cannot use %s: %s", ledgers->path,
		            error_text(ledgers->directory_fd));
	log_warning("/dev/shm is not usable, so replies are kept in %s, and every client waits "
	            "when that disk does",
	            ledgers->path);
	return 0;
}

void ledgers_fini(struct ledgers *ledgers)
{
	if (ledgers->directory_fd < 0)
		return;
	close(ledgers->directory_fd);
	rmdir(ledgers->path); /* unless a client may come back */
}

static void name_ledger(const struct ledgers *ledgers, const struct net_id *session, unsigned lane,
                        char name[NAME_SIZE])
{
	char boot[ID_TEXT_SIZE], tenant[ID_TEXT_SIZE];

	snprintf(name, NAME_SIZE, "%s-%s-%u", id_format(&ledgers->boot, boot),
	         id_format(session, tenant), lane);
}

static int map_ledger(int fd, size_t *size, void **ledger)
{
	struct stat stat;

	if (fstat(fd, &stat))
		return -errno;
	*size = MAX(*size, (size_t)stat.st_size);

	/* A store to a page that tmpfs has no room for would be SIGBUS. */
	int error = posix_fallocate(fd, 0, (off_t)*size);

	if (error)
		return -error;
	*ledger = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return *ledger == MAP_FAILED ? -errno : 0;
}

void *ledgers_open(struct ledgers *ledgers, const struct net_id *session, unsigned lane,
                   size_t *size, struct failure *refusal)
{
	char name[NAME_SIZE];
	void *ledger = NULL;

	name_ledger(ledgers, session, lane, name);
	ledgers->opened_since_sweep++;

	int fd = openat(ledgers->directory_fd, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	int error = fd < 0 ? -errno : map_ledger(fd, size, &ledger);

	if (fd >= 0)
		close(fd);
	if (!error)
		return ledger;
	failure_set(refusal, "the server cannot keep replies in %s: %s", ledgers->path,
	            error_text(error));
	return NULL;
}

void ledgers_close(struct ledgers *ledgers, const struct net_id *session, unsigned lane,
                   void *ledger, size_t size, bool discard)
{
	char name[NAME_SIZE];

	munmap(ledger, size);
	name_ledger(ledgers, session, lane, name);
	if (discard)
		unlinkat(ledgers->directory_fd, name, 0);
	else
		utimensat(ledgers->directory_fd, name, NULL, 0);
}

static void examine(void *context, const char *name)
{
	struct sweep *sweep = context;
	struct ledgers *ledgers = sweep->ledgers;
	struct net_id boot, session;
	const char *rest = id_parse(&boot, name);
	struct stat stat;

	if (!rest || !id_parse(&session, rest) || strlen(name) >= NAME_SIZE ||
	    fstatat(ledgers->directory_fd, name, &stat, AT_SYMLINK_NOFOLLOW))
		return;

	/* A crash leaves old times on ledgers that were in use, so the day starts no sooner than
	 * this run. */
	bool is_old = time(NULL) - stat.st_mtime > KEEP_S &&
	              monotonic_ns() - ledgers->started_ns > KEEP_S * NS_PER_S;
	bool is_of_this_boot = net_id_equal(&boot, &ledgers->boot);

	if (is_of_this_boot && sweep->in_use(sweep->context, &session))
		return;
	if (is_old || !is_of_this_boot) {
		unlinkat(ledgers->directory_fd, name, 0);
		return;
	}
	sweep->found =
		xrealloc(sweep->found, ROUND_UP(sweep->count + 1, 256) * sizeof(*sweep->found));

	struct abandoned *abandoned = &sweep->found[sweep->count++];

	*abandoned = (struct abandoned){.since = stat.st_mtime,
	                                .size = MAX((size_t)stat.st_size, 4 * KIB)};
	snprintf(abandoned->name, NAME_SIZE, "%s", name);
	sweep->size += abandoned->size;
}

static int compare_age(const void *a, const void *b)
{
	time_t first = ((const struct abandoned *)a)->since;
	time_t second = ((const struct abandoned *)b)->since;

	return (first > second) - (first < second);
}

void ledgers_sweep(struct ledgers *ledgers,
                   bool (*in_use)(void *context, const struct net_id *session), void *context)
{
	struct sweep sweep = {.ledgers = ledgers, .in_use = in_use, .context = context};
	uint64_t now_ns = monotonic_ns();

	/* After a restart, every ledger looks abandoned until its client is back. */
	if (now_ns - ledgers->started_ns < 60 * NS_PER_S)
		return;
	if (ledgers->opened_since_sweep < SWEEP_EVERY_OPENS &&
	    now_ns - ledgers->swept_ns < SWEEP_EVERY_NS)
		return;
	ledgers->opened_since_sweep = 0;
	ledgers->swept_ns = now_ns;
	visit_names(ledgers->directory_fd, examine, &sweep);
	if (sweep.count)
		qsort(sweep.found, sweep.count, sizeof(*sweep.found), compare_age);
	for (size_t i = 0; sweep.size > ABANDONED_SIZE_MAX; i++) {
		unlinkat(ledgers->directory_fd, sweep.found[i].name, 0);
		sweep.size -= sweep.found[i].size;
	}
	free(sweep.found);
}
