#include "server/state/grace.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"
#include "server/state/records.h"
#include "util/log.h"

#define EXTENSION_NS NS_PER_S
#define EXTENSIONS_MAX_NS (30 * NS_PER_S)

static void add_claimant(void *context, const char *name)
{
	struct grace *grace = context;
	struct net_id session_id;

	if (!id_parse(&session_id, name))
		return;
	grace->claimants = xrealloc(grace->claimants, (grace->count + 1) * sizeof(session_id));
	grace->claimants[grace->count++] = session_id;
}

int grace_init(struct grace *grace, const struct state *state, struct failure *failure)
{
	*grace = (struct grace){.directory_fd =
	                                open_private_directory(state->directory_fd, "locks")};
	pthread_mutex_init(&grace->mutex, NULL);
	if (grace->directory_fd < 0)
		return fail(failure, grace->directory_fd,
		            "cannot use \"locks\" in the state directory: %s; remove it",
		            error_text(grace->directory_fd));
	visit_names(grace->directory_fd, add_claimant, grace);
	return 0;
}

void grace_begin(struct grace *grace, unsigned period_ms,
                 bool (*holds_locks)(void *context, const struct net_id *session_id), void *context)
{
	grace->holds_locks = holds_locks;
	grace->context = context;
	grace->until_ns = monotonic_ns() + period_ms * NS_PER_MS;
	grace->latest_ns = grace->until_ns + EXTENSIONS_MAX_NS;
	if (grace->count)
		log_info("no new locks for %u ms, while %zu earlier client%s may reclaim theirs",
		         period_ms, grace->count, grace->count == 1 ? "" : "s");
}

void grace_fini(struct grace *grace)
{
	fd_close(grace->directory_fd);
	free(grace->claimants);
}

static struct net_id *find_claimant(struct grace *grace, const struct net_id *session_id)
{
	for (size_t i = 0; i < grace->count; i++)
		if (net_id_equal(&grace->claimants[i], session_id))
			return &grace->claimants[i];
	return NULL;
}

bool grace_admits(struct grace *grace, const struct net_id *session_id)
{
	pthread_mutex_lock(&grace->mutex);

	uint64_t now_ns = monotonic_ns();
	bool admits = now_ns < grace->until_ns && find_claimant(grace, session_id);

	if (admits)
		grace->until_ns =
			MIN(MAX(grace->until_ns, now_ns + EXTENSION_NS), grace->latest_ns);
	pthread_mutex_unlock(&grace->mutex);
	return admits;
}

void grace_extend(struct grace *grace, uint64_t until_ns)
{
	pthread_mutex_lock(&grace->mutex);
	if (monotonic_ns() < grace->until_ns)
		grace->until_ns =
			MIN(MAX(grace->until_ns, until_ns + EXTENSION_NS), grace->latest_ns);
	pthread_mutex_unlock(&grace->mutex);
}

bool grace_dismiss(struct grace *grace, const struct net_id *session_id)
{
	pthread_mutex_lock(&grace->mutex);

	struct net_id *claimant = find_claimant(grace, session_id);

	if (claimant) {
		*claimant = grace->claimants[--grace->count];
		grace->removals_due++;
	}
	pthread_mutex_unlock(&grace->mutex);
	return claimant;
}

void grace_note_removed(struct grace *grace)
{
	pthread_mutex_lock(&grace->mutex);
	grace->removals_due--;
	pthread_mutex_unlock(&grace->mutex);
}

void grace_add_record(struct grace *grace, const struct net_id *session_id)
{
	char name[ID_TEXT_SIZE];

	credentials_become_server();

	int fd = openat(grace->directory_fd, id_format(session_id, name),
	                O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		log_warning("cannot write in the state directory: %s; a client's locks will not "
		            "survive a restart",
		            error_text(errno));
	fd_close(fd);
}

void grace_remove_record(struct grace *grace, const struct net_id *session_id)
{
	char name[ID_TEXT_SIZE];

	credentials_become_server();
	/* A record that came back after a power cut would let a lock be reclaimed that another
	 * client has held since. */
	if (!unlinkat(grace->directory_fd, id_format(session_id, name), 0))
		fsync(grace->directory_fd);
}

void grace_conclude(struct grace *grace)
{
	pthread_mutex_lock(&grace->mutex);

	size_t count = monotonic_ns() < grace->until_ns ? 0 : grace->count;

	grace->count -= count;
	grace->removals_due += count;
	pthread_mutex_unlock(&grace->mutex);
	/* With the count at 0, nobody else touches the array. */
	for (size_t i = 0; i < count; i++) {
		if (!grace->holds_locks(grace->context, &grace->claimants[i]))
			grace_remove_record(grace, &grace->claimants[i]);
		grace_note_removed(grace);
	}
}

bool grace_is_running(struct grace *grace)
{
	grace_conclude(grace);
	pthread_mutex_lock(&grace->mutex);

	bool running = grace->count || grace->removals_due;

	pthread_mutex_unlock(&grace->mutex);
	return running;
}
