/* What the server does with raw descriptors: closing them off the loop, and reaching the object
 * behind an O_PATH one through /proc. The state is the process's. */
#pragma once

#include "util/loop/workers.h"

/* Outcomes beside 0, -errno and -STATUS_*. */
enum {
	WOULD_BLOCK = -2000, /* nothing was done: try again on a worker */
	UNDER_WAY = -2001,   /* the op will be finished by someone else */
};

struct fd_path {
	char text[32];
};

int fds_init(struct workers *workers, struct failure *failure);
/* After the workers have gone. */
void fds_fini(void);

/* The last close of a removed file waits for the disk, so on a loop this only puts the descriptor
 * in a batch, which a worker closes when it is full or at fds_flush(). -1 is allowed. */
void fd_close(int fd);
/* On a worker. */
void fds_flush(void);

/* A path whose last step leads to the very object, even if that is a symbolic link. */
struct fd_path fd_path(int fd);
/* A new open description, with access checked for this thread's credentials, or -errno. */
int fd_reopen(int fd, int flags);

/* A system call's result, or -errno. */
static inline int checked(long result)
{
	return result < 0 ? -errno : (int)result;
}
