/* Whether a directory is still below its export's root: a local program may have moved it out. */
#pragma once

#include <pthread.h>

#include "server/fs/volume.h"

struct ancestry {
	uint64_t root_ino;
	const struct volume *volume; /* the root's */
	pthread_mutex_t mutex;
	int inotify_fd; /* -1 until a deep directory is used */
};

void ancestry_init(struct ancestry *ancestry, uint64_t root_ino, const struct volume *volume);
void ancestry_fini(struct ancestry *ancestry);
/* `depth` is how far below the root it was, or 0. Returns what to pass next time, or -ESTALE if it
 * is outside. On a loop it may return WOULD_BLOCK, and on a worker switch to the server's ids. */
int ancestry_check(struct ancestry *ancestry, int fd, const struct volume *volume, unsigned depth);
