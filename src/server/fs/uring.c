#include "server/fs/uring.h"

#include <liburing.h>
#include <stdlib.h>

#include "server/fs/credentials.h"
#include "util/loop/workers.h"

#define URING_ENTRIES 256
#define RESUBMIT_NS NS_PER_MS

struct uring {
	struct io_uring kernel;
	struct loop *loop;
	struct watch watch;
	struct poller poller;
	struct task submit;
	struct timer resubmit;
	unsigned running;
	int writer; /* a registered personality, 0 for our own, or -errno */
	const char *registered;
	size_t registered_size;
};

struct registration {
	struct work work;
	struct uring *uring;
};

static bool reap(struct poller *poller)
{
	struct uring *uring = container_of(poller, struct uring, poller);
	struct io_uring_cqe *completion;
	bool worked = false;

	while (uring->running && !io_uring_peek_cqe(&uring->kernel, &completion)) {
		struct uring_job *job = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&uring->kernel, completion);
		uring->running--;
		job->done(job, result);
		worked = true;
	}
	return worked;
}

static void uring_ready(struct watch *watch, uint32_t events)
{
	reap(&container_of(watch, struct uring, watch)->poller);
}

static void submit(struct task *task)
{
	struct uring *uring = container_of(task, struct uring, submit);

	io_uring_submit(&uring->kernel);
	/* The kernel was short of memory. */
	if (io_uring_sq_ready(&uring->kernel))
		timer_start(uring->loop, &uring->resubmit, RESUBMIT_NS);
	reap(&uring->poller);
}

static void resubmit(struct timer *timer)
{
	submit(&container_of(timer, struct uring, resubmit)->submit);
}

static void register_writer(struct work *work)
{
	struct uring *uring = container_of(work, struct registration, work)->uring;

	uring->writer = credentials_become_writer(NOBODY_ID, NOBODY_ID, false);
	if (!uring->writer)
		uring->writer = io_uring_register_personality(&uring->kernel);
}

static int add_writer_personality(struct uring *uring)
{
	struct registration registration = {.work.run = register_writer, .uring = uring};
	struct workers *one;
	int error = workers_new(1, &one);

	if (error)
		return error;
	workers_submit(one, &registration.work);
	workers_free(one);
	return MIN(uring->writer, 0);
}

int uring_new(struct loop *loop, struct uring **out)
{
	struct uring *uring = xcalloc(1, sizeof(*uring));
	int error = io_uring_queue_init(URING_ENTRIES, &uring->kernel, 0);

	if (error) {
		free(uring);
		return error;
	}
	/* By default a few jobs on frozen storage would take every kernel worker. */
	io_uring_register_iowq_max_workers(&uring->kernel, (unsigned[]){URING_ENTRIES, 0});
	uring->loop = loop;
	uring->watch = (struct watch){uring_ready, uring->kernel.ring_fd};
	uring->poller.poll = reap;
	uring->submit.run = submit;
	uring->resubmit.fire = resubmit;
	poller_add(loop, &uring->poller);
	error = watch_add(loop, &uring->watch, EPOLLIN);
	if (!error && credentials_switches())
		error = add_writer_personality(uring);
	if (error)
		uring_free(uring);
	else
		*out = uring;
	return error;
}

int uring_register(struct uring *uring, struct pool *pool)
{
	struct iovec whole = {pool_base(pool), pool_size(pool)};
	int error = io_uring_register_buffers(&uring->kernel, &whole, 1);

	if (!error) {
		uring->registered = whole.iov_base;
		uring->registered_size = whole.iov_len;
	}
	return error;
}

void uring_free(struct uring *uring)
{
	if (!uring)
		return;
	REQUIRE(!uring->running);
	task_cancel(&uring->submit);
	timer_stop(uring->loop, &uring->resubmit);
	poller_remove(uring->loop, &uring->poller);
	watch_remove(uring->loop, &uring->watch);
	io_uring_queue_exit(&uring->kernel);
	free(uring);
}

static void prepare(struct uring *uring, struct io_uring_sqe *entry, const struct uring_job *job)
{
	bool is_registered =
		(uintptr_t)job->data - (uintptr_t)uring->registered < uring->registered_size;

	switch (job->action) {
	case URING_READ:
		if (is_registered)
			io_uring_prep_read_fixed(entry, job->fd, job->data, job->length,
			                         job->offset, 0);
		else
			io_uring_prep_read(entry, job->fd, job->data, job->length, job->offset);
		break;
	case URING_WRITE:
		if (is_registered)
			io_uring_prep_write_fixed(entry, job->fd, job->data, job->length,
			                          job->offset, 0);
		else
			io_uring_prep_write(entry, job->fd, job->data, job->length, job->offset);
		entry->rw_flags = job->write_flags;
		entry->personality = (uint16_t)uring->writer;
		break;
	case URING_SYNC_ALL:
	case URING_SYNC_DATA:
		io_uring_prep_fsync(entry, job->fd,
		                    job->action == URING_SYNC_DATA ? IORING_FSYNC_DATASYNC : 0);
		break;
	}
}

bool uring_start(struct uring *uring, struct uring_job *job)
{
	struct io_uring_sqe *entry =
		uring && uring->running < URING_ENTRIES ? io_uring_get_sqe(&uring->kernel) : NULL;

	if (!entry)
		return false;
	prepare(uring, entry, job);
	io_uring_sqe_set_flags(entry, job->may_try_inline ? 0 : IOSQE_ASYNC);
	io_uring_sqe_set_data(entry, job);
	uring->running++;
	loop_defer(uring->loop, &uring->submit);
	return true;
}
