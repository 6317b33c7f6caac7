#include "server/state/reply_caches.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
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
#define SAVED "replies"
#define DRAFT "draft"

struct abandoned {
	char name[NAME_SIZE];
	time_t since;
	size_t size;
};

struct sweep {
	struct reply_caches *reply_caches;
	bool (*in_use)(void *context, const struct net_id *session_id);
	void *context;
	struct abandoned *found;
	size_t count, size;
};

static bool settle_on_tmpfs(struct reply_caches *reply_caches, const char *parent,
                            const char *server)
{
	struct statfs system;

	if (!parent || statfs(parent, &system) || system.f_type != TMPFS_MAGIC)
		return false;
	snprintf(reply_caches->path, sizeof(reply_caches->path), "%s/plaitfsd-%s", parent, server);
	reply_caches->directory_fd = open_private_directory(AT_FDCWD, reply_caches->path);
	return reply_caches->directory_fd >= 0;
}

int reply_caches_init(struct reply_caches *reply_caches, const struct state *state,
                      const char *state_dir, struct failure *failure)
{
	char server[ID_TEXT_SIZE];

	reply_caches->boot = state->boot;
	reply_caches->started_ns = reply_caches->swept_ns = monotonic_ns();
	reply_caches->opened_since_sweep = SWEEP_EVERY_OPENS;
	id_format(&state->server, server);
	if (settle_on_tmpfs(reply_caches, getenv("RUNTIME_DIRECTORY"), server) ||
	    settle_on_tmpfs(reply_caches, "/dev/shm", server))
		return 0;
	snprintf(reply_caches->path, sizeof(reply_caches->path), "%s/ledgers", state_dir);
	reply_caches->directory_fd = open_private_directory(state->directory_fd, "ledgers");
	if (reply_caches->directory_fd < 0)
		return fail(failure, reply_caches->directory_fd, "cannot use %s: %s",
		            reply_caches->path, error_text(reply_caches->directory_fd));
	log_warning("/dev/shm is not usable, so replies are kept in %s, and every client waits "
	            "when that disk does",
	            reply_caches->path);
	return 0;
}

void reply_caches_fini(struct reply_caches *reply_caches)
{
	if (reply_caches->directory_fd < 0)
		return;
	close(reply_caches->directory_fd);
	rmdir(reply_caches->path); /* unless a client may come back */
}

static void name_reply_cache(const struct reply_caches *reply_caches,
                             const struct net_id *session_id, unsigned lane, char name[NAME_SIZE])
{
	char boot[ID_TEXT_SIZE], session_text[ID_TEXT_SIZE];

	snprintf(name, NAME_SIZE, "%s-%s-%u", id_format(&reply_caches->boot, boot),
	         id_format(session_id, session_text), lane);
}

static int map_reply_cache(int fd, size_t *size, void **reply_cache)
{
	struct stat stat;

	if (fstat(fd, &stat))
		return -errno;
	*size = MAX(*size, (size_t)stat.st_size);

	/* A store to a page that tmpfs has no room for would be SIGBUS. */
	int error = posix_fallocate(fd, 0, (off_t)*size);

	if (error)
		return -error;
	*reply_cache = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return *reply_cache == MAP_FAILED ? -errno : 0;
}

void *reply_caches_open(struct reply_caches *reply_caches, const struct net_id *session_id,
                        unsigned lane, size_t *size, struct failure *refusal)
{
	char name[NAME_SIZE];
	void *reply_cache = NULL;

	name_reply_cache(reply_caches, session_id, lane, name);
	reply_caches->opened_since_sweep++;

	int fd = openat(reply_caches->directory_fd, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	int error = fd < 0 ? -errno : map_reply_cache(fd, size, &reply_cache);

	if (fd >= 0)
		close(fd);
	if (!error)
		return reply_cache;
	failure_set(refusal, "the server cannot keep replies in %s: %s", reply_caches->path,
	            error_text(error));
	return NULL;
}

void reply_caches_close(struct reply_caches *reply_caches, const struct net_id *session_id,
                        unsigned lane, void *reply_cache, size_t size, bool discard)
{
	char name[NAME_SIZE];

	munmap(reply_cache, size);
	name_reply_cache(reply_caches, session_id, lane, name);
	if (discard)
		unlinkat(reply_caches->directory_fd, name, 0);
	else
		utimensat(reply_caches->directory_fd, name, NULL, 0);
}

static void examine(void *context, const char *name)
{
	struct sweep *sweep = context;
	struct reply_caches *reply_caches = sweep->reply_caches;
	struct net_id boot, session_id;
	const char *rest = id_parse(&boot, name);
	struct stat stat;

	if (!rest || !id_parse(&session_id, rest) || strlen(name) >= NAME_SIZE ||
	    fstatat(reply_caches->directory_fd, name, &stat, AT_SYMLINK_NOFOLLOW))
		return;

	/* A crash leaves old times on reply caches that were in use, so the day starts no sooner
	 * than this run. */
	bool is_old = time(NULL) - stat.st_mtime > KEEP_S &&
	              monotonic_ns() - reply_caches->started_ns > KEEP_S * NS_PER_S;
	bool is_of_this_boot = net_id_equal(&boot, &reply_caches->boot);

	if (is_of_this_boot && sweep->in_use(sweep->context, &session_id))
		return;
	if (is_old || !is_of_this_boot) {
		unlinkat(reply_caches->directory_fd, name, 0);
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

void reply_caches_sweep(struct reply_caches *reply_caches,
                        bool (*in_use)(void *context, const struct net_id *session_id),
                        void *context)
{
	struct sweep sweep = {.reply_caches = reply_caches, .in_use = in_use, .context = context};
	uint64_t now_ns = monotonic_ns();

	/* After a restart, every reply cache looks abandoned until its client is back. */
	if (now_ns - reply_caches->started_ns < 60 * NS_PER_S)
		return;
	if (reply_caches->opened_since_sweep < SWEEP_EVERY_OPENS &&
	    now_ns - reply_caches->swept_ns < SWEEP_EVERY_NS)
		return;
	reply_caches->opened_since_sweep = 0;
	reply_caches->swept_ns = now_ns;
	visit_names(reply_caches->directory_fd, examine, &sweep);
	if (sweep.count)
		qsort(sweep.found, sweep.count, sizeof(*sweep.found), compare_age);
	for (size_t i = 0; sweep.size > ABANDONED_SIZE_MAX; i++) {
		unlinkat(reply_caches->directory_fd, sweep.found[i].name, 0);
		sweep.size -= sweep.found[i].size;
	}
	free(sweep.found);
}

static void note_name(void *any, const char *name)
{
	*(bool *)any = true;
}

bool reply_caches_exist(const struct reply_caches *reply_caches)
{
	bool any = false;

	visit_names(reply_caches->directory_fd, note_name, &any);
	return any;
}

struct copying {
	int from_fd, to_fd, error;
};

/* One that is there already is never older than the copy. */
static void copy_file(void *context, const char *name)
{
	struct copying *copying = context;

	if (!faccessat(copying->to_fd, name, F_OK, 0))
		return;

	int from = openat(copying->from_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	int to = from < 0 ? -1
	                  : openat(copying->to_fd, DRAFT,
	                           O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	ssize_t moved = to < 0 ? -1 : 1;

	while (moved > 0)
		moved = sendfile(to, from, NULL, MIB);
	if (moved < 0 || renameat(copying->to_fd, DRAFT, copying->to_fd, name))
		copying->error = -errno;
	if (from >= 0)
		close(from);
	if (to >= 0)
		close(to);
}

static int copy_all(const struct reply_caches *reply_caches, const struct state *state, bool saves)
{
	int saved_fd = open_private_directory(state->directory_fd, SAVED),
	    live_fd = reply_caches->directory_fd;
	struct copying copying = {saves ? live_fd : saved_fd, saves ? saved_fd : live_fd, 0};

	if (saved_fd < 0)
		return saved_fd;
	visit_names(copying.from_fd, copy_file, &copying);
	close(saved_fd);
	return copying.error;
}

int reply_caches_save(const struct reply_caches *reply_caches, const struct state *state)
{
	reply_caches_discard_saved(state);
	return copy_all(reply_caches, state, true);
}

int reply_caches_restore(const struct reply_caches *reply_caches, const struct state *state)
{
	return copy_all(reply_caches, state, false);
}

static void remove_name(void *directory_fd, const char *name)
{
	unlinkat(*(int *)directory_fd, name, 0);
}

void reply_caches_discard_saved(const struct state *state)
{
	int fd =
		openat(state->directory_fd, SAVED, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return;
	visit_names(fd, remove_name, &fd);
	close(fd);
	unlinkat(state->directory_fd, SAVED, AT_REMOVEDIR);
}
