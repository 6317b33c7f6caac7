#include "server/fs/uring.h"

#include <liburing.h>
#include <stdlib.h>

#include "server/fs/credentials.h"
#include "util/loop/workers.h"

#define RING_ENTRIES 256
#define RESUBMIT_NS NS_PER_MS

struct ring {
	struct io_uring uring;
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

struct enrolment {
	struct work work;
	struct ring *ring;
};

static bool reap(struct poller *poller)
{
	struct ring *ring = container_of(poller, struct ring, poller);
	struct io_uring_cqe *completion;
	bool worked = false;

	while (ring->running && !io_uring_peek_cqe(&ring->uring, &completion)) {
		struct ring_job *job = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&ring->uring, completion);
		ring->running--;
		job->done(job, result);
		worked = true;
	}
	return worked;
}

static void ring_ready(struct watch *watch, uint32_t events)
{
	reap(&container_of(watch, struct ring, watch)->poller);
}

static void submit(struct task *task)
{
	struct ring *ring = container_of(task, struct ring, submit);

	io_uring_submit(&ring->uring);
	/* The kernel was short of memory. */
	if (io_uring_sq_ready(&ring->uring))
		timer_start(ring->loop, &ring->resubmit, RESUBMIT_NS);
	reap(&ring->poller);
}

static void resubmit(struct timer *timer)
{
	submit(&container_of(timer, struct ring, resubmit)->submit);
}

static void register_writer(struct work *work)
{
	struct ring *ring = container_of(work, struct enrolment, work)->ring;

	ring->writer = identity_become_writer(NOBODY_ID, NOBODY_ID);
	if (!ring->writer)
		ring->writer = io_uring_register_personality(&ring->uring);
}

static int enrol_writer(struct ring *ring)
{
	struct enrolment enrolment = {.work.run = register_writer, .ring = ring};
	struct workers *one;
	int error = workers_new(1, &one);

	if (error)
		return error;
	workers_submit(one, &enrolment.work);
	workers_free(one);
	return MIN(ring->writer, 0);
}

int ring_new(struct loop *loop, struct ring **out)
{
	struct ring *ring = xcalloc(1, sizeof(*ring));
	int error = io_uring_queue_init(RING_ENTRIES, &ring->uring, 0);

	if (error) {
		free(ring);
		return error;
	}
	/* By default a few jobs on frozen storage would take every kernel worker. */
	io_uring_register_iowq_max_workers(&ring->uring, (unsigned[]){RING_ENTRIES, 0});
	ring->loop = loop;
	ring->watch = (struct watch){ring_ready, ring->uring.ring_fd};
	ring->poller.poll = reap;
	ring->submit.run = submit;
	ring->resubmit.fire = resubmit;
	poller_add(loop, &ring->poller);
	error = watch_add(loop, &ring->watch, EPOLLIN);
	if (!error && identity_switches())
		error = enrol_writer(ring);
	if (error)
		ring_free(ring);
	else
		*out = ring;
	return error;
}

int ring_register(struct ring *ring, struct pool *pool)
{
	struct iovec whole = {pool_base(pool), pool_size(pool)};
	int error = io_uring_register_buffers(&ring->uring, &whole, 1);

	if (!error) {
		ring->registered = whole.iov_base;
		ring->registered_size = whole.iov_len;
	}
	return error;
}

void ring_free(struct ring *ring)
{
	if (!ring)
		return;
	REQUIRE(!ring->running);
	task_cancel(&ring->submit);
	timer_stop(ring->loop, &ring->resubmit);
	poller_remove(ring->loop, &ring->poller);
	watch_remove(ring->loop, &ring->watch);
	io_uring_queue_exit(&ring->uring);
	free(ring);
}

static void prepare(struct ring *ring, struct io_uring_sqe *entry, const struct ring_job *job)
{
	bool is_registered =
		(uintptr_t)job->data - (uintptr_t)ring->registered < ring->registered_size;

	switch (job->action) {
	case RING_READ:
		if (is_registered)
			io_uring_prep_read_fixed(entry, job->fd, job->data, job->length,
			                         job->offset, 0);
		else
			io_uring_prep_read(entry, job->fd, job->data, job->length, job->offset);
		break;
	case RING_WRITE:
		if (is_registered)
			io_uring_prep_write_fixed(entry, job->fd, job->data, job->length,
			                          job->offset, 0);
		else
			io_uring_prep_write(entry, job->fd, job->data, job->length, job->offset);
		entry->rw_flags = job->write_flags;
		entry->personality = (uint16_t)ring->writer;
		break;
	case RING_SYNC_ALL:
	case RING_SYNC_DATA:
		io_uring_prep_fsync(entry, job->fd,
		                    job->action == RING_SYNC_DATA ? IORING_FSYNC_DATASYNC : 0);
		break;
	}
}

bool ring_start(struct ring *ring, struct ring_job *job)
{
	struct io_uring_sqe *entry =
		ring && ring->running < RING_ENTRIES ? io_uring_get_sqe(&ring->uring) : NULL;

	if (!entry)
		return false;
	prepare(ring, entry, job);
	io_uring_sqe_set_flags(entry, job->may_try_inline ? 0 : IOSQE_ASYNC);
	io_uring_sqe_set_data(entry, job);
	ring->running++;
	loop_defer(ring->loop, &ring->submit);
	return true;
}
