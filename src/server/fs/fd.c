#include "server/fs/fd.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROC_FDS "/proc/self/fd/"
#define BATCH_SIZE 32

struct batch {
	struct work work;
	unsigned count;
	int fds[BATCH_SIZE];
};

static int proc_fds = -1;
static struct workers *closers;
static pthread_mutex_t batch_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct batch *open_batch;

int fds_init(struct workers *workers, struct failure *failure)
{
	closers = workers;
	proc_fds = open(PROC_FDS, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (proc_fds < 0)
		return fail(failure, -errno, "cannot open %s: %s; mount /proc", PROC_FDS,
		            error_text(errno));
	return 0;
}

void fds_fini(void)
{
	fds_flush();
	if (proc_fds >= 0)
		close(proc_fds);
	proc_fds = -1;
	closers = NULL;
}

static void close_batch(struct work *work)
{
	struct batch *batch = container_of(work, struct batch, work);

	for (unsigned i = 0; i < batch->count; i++)
		close(batch->fds[i]);
	free(batch);
}

void fd_close(int fd)
{
	struct batch *full = NULL;

	if (fd < 0)
		return;
	if (thread_may_block() || !closers) {
		close(fd);
		return;
	}
	pthread_mutex_lock(&batch_mutex);
	if (!open_batch) {
		open_batch = xcalloc(1, sizeof(*open_batch));
		open_batch->work = (struct work){.run = close_batch, .slow = true};
	}
	open_batch->fds[open_batch->count++] = fd;
	if (open_batch->count == BATCH_SIZE) {
		full = open_batch;
		open_batch = NULL;
	}
	pthread_mutex_unlock(&batch_mutex);
	if (full)
		workers_submit(closers, &full->work);
}

void fds_flush(void)
{
	pthread_mutex_lock(&batch_mutex);

	struct batch *batch = open_batch;

	open_batch = NULL;
	pthread_mutex_unlock(&batch_mutex);
	if (batch)
		close_batch(&batch->work);
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), PROC_FDS "%d", fd);
	return path;
}

int fd_reopen(int fd, int flags)
{
	struct fd_path path = fd_path(fd);

	return checked(openat(proc_fds, path.text + sizeof(PROC_FDS) - 1, flags | O_CLOEXEC));
}
