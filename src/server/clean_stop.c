#include "server/clean_stop.h"

#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "util/log.h"

int clean_stop_take_up(struct state *state, struct sessions *sessions, struct failure *failure)
{
	int error =
		state->stopped_cleanly ? reply_caches_restore(&sessions->reply_caches, state) : 0;

	if (error || (error = state_note_running(state)))
		return fail(failure, error,
		            "cannot take up what the last server left in state_dir: %s",
		            error_text(error));
	reply_caches_discard_saved(state);
	return 0;
}

static int sync_mount(const struct mntent *entry)
{
	/* Opening it would mount something. */
	if (!strcmp(entry->mnt_type, "autofs"))
		return 0;

	int fd = open(entry->mnt_dir, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	/* We may still have written below it. */
	if (fd < 0) {
		sync();
		return 0;
	}

	int error = checked(syncfs(fd));

	close(fd);
	return error;
}

static int sync_export(const struct export *export)
{
	char *top = realpath(fd_path(export->fd).text, NULL);
	FILE *mounts = top ? setmntent("/proc/self/mounts", "re") : NULL;
	int error = mounts ? checked(syncfs(export->fd)) : -errno;
	size_t length = top && top[1] ? strlen(top) : 0;

	for (const struct mntent *entry; !error && (entry = getmntent(mounts));)
		if (!strncmp(entry->mnt_dir, top, length) && entry->mnt_dir[length] == '/')
			error = sync_mount(entry);
	if (mounts)
		endmntent(mounts);
	free(top);
	return error;
}

void clean_stop_record(struct state *state, struct sessions *sessions)
{
	const struct export_table *table = sessions->export_table;
	int error = 0;

	if (!reply_caches_exist(&sessions->reply_caches))
		return;
	leftovers_save(&sessions->leftovers, state);
	for (unsigned i = 0; !error && i < table->settings->export_count; i++)
		error = sync_export(table->exports[i]);
	/* The kernel reports such an error only once. */
	if (error)
		state_note_lost_writes(state);
	if (error || (error = reply_caches_save(&sessions->reply_caches, state)) ||
	    (error = checked(syncfs(state->directory_fd))) ||
	    (error = state_note_clean_stop(state)))
		log_warning("cannot put everything on disk: %s; after a reboot, files with "
		            "unsynced writes will report errors",
		            error_text(error));
}
