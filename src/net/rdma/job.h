/* Calls that may wait for a device, the network or ibacm. They run on workers, so that no loop
 * waits. Unless a function says otherwise, call it on the loop. */
#pragma once

#include <pthread.h>

#include "util/loop/workers.h"

/* A transport's jobs. */
struct rdma_jobs {
	struct loop *loop;
	struct workers *workers; /* NULL until it is open */
	struct list running;
	struct timer interrupt;
	struct watch watch;

	pthread_mutex_t lock;
	struct list finished;
};

struct rdma_job {
	void (*run)(struct rdma_job *job);  /* on a worker */
	void (*done)(struct rdma_job *job); /* on the loop, in the order of finishing */

	struct rdma_jobs *jobs;
	struct work work;
	struct list running_link, finished_link;
	atomic_bool is_canceled;
	bool is_interruptible; /* these two under the lock */
	pthread_t thread;
};

int rdma_jobs_open(struct rdma_jobs *jobs, struct loop *loop, struct failure *failure);
/* Waits for every job and runs its `done`, though the loop has stopped. */
void rdma_jobs_close(struct rdma_jobs *jobs);

void rdma_job_start(struct rdma_jobs *jobs, struct rdma_job *job);
/* Sets is_canceled, and interrupts the job wherever it allows that. */
void rdma_job_cancel(struct rdma_job *job);
/* On its worker: whether canceling may make system calls fail with EINTR. Keeps errno. */
void rdma_job_allow_interrupts(struct rdma_job *job, bool allow);
/* From any thread: has the loop run `done`, for a job that was never started. */
void rdma_job_finish(struct rdma_jobs *jobs, struct rdma_job *job);

static inline bool rdma_job_is_running(const struct rdma_job *job)
{
	return list_is_linked(&job->running_link);
}
