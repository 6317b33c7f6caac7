#include "net/rdma/job.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Each link may have a job that waits for a dead peer, and no fence should queue behind those. */
#define THREADS_MAX 1024
#define INTERRUPT_SIGNAL SIGURG
/* A signal that comes just before a system call is lost on it, so it is repeated. */
#define INTERRUPT_MS 10

static void do_nothing(int signal)
{
}

static void signal_canceled_jobs(struct timer *timer)
{
	struct rdma_jobs *jobs = container_of(timer, struct rdma_jobs, interrupt);

	pthread_mutex_lock(&jobs->lock);
	list_for_each(job, &jobs->running, struct rdma_job, running_link) {
		if (!job->is_canceled)
			continue;
		if (job->is_interruptible)
			pthread_kill(job->thread, INTERRUPT_SIGNAL);
		timer_start(jobs->loop, timer, INTERRUPT_MS * NS_PER_MS);
	}
	pthread_mutex_unlock(&jobs->lock);
}

void rdma_job_cancel(struct rdma_job *job)
{
	if (!rdma_job_is_running(job))
		return;
	job->is_canceled = true;
	signal_canceled_jobs(&job->jobs->interrupt);
}

void rdma_job_allow_interrupts(struct rdma_job *job, bool allow)
{
	int error = errno;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, INTERRUPT_SIGNAL);
	pthread_sigmask(allow ? SIG_UNBLOCK : SIG_BLOCK, &signals, NULL);
	pthread_mutex_lock(&job->jobs->lock);
	job->thread = pthread_self();
	job->is_interruptible = allow;
	pthread_mutex_unlock(&job->jobs->lock);
	errno = error;
}

void rdma_job_finish(struct rdma_jobs *jobs, struct rdma_job *job)
{
	pthread_mutex_lock(&jobs->lock);
	list_append(&jobs->finished, &job->finished_link);
	pthread_mutex_unlock(&jobs->lock);
	eventfd_write(jobs->watch.fd, 1);
}

static void run(struct work *work)
{
	struct rdma_job *job = container_of(work, struct rdma_job, work);

	job->run(job);
	rdma_job_finish(job->jobs, job);
}

void rdma_job_start(struct rdma_jobs *jobs, struct rdma_job *job)
{
	REQUIRE(!rdma_job_is_running(job));
	job->jobs = jobs;
	job->is_canceled = false;
	job->work = (struct work){.run = run, .slow = true};
	list_append(&jobs->running, &job->running_link);
	workers_submit(jobs->workers, &job->work);
}

static void collect(struct watch *watch, uint32_t events)
{
	struct rdma_jobs *jobs = container_of(watch, struct rdma_jobs, watch);
	struct list finished;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	list_init(&finished);
	pthread_mutex_lock(&jobs->lock);
	list_splice(&finished, &jobs->finished);
	pthread_mutex_unlock(&jobs->lock);
	for (struct rdma_job *job; (job = list_pop(&finished, struct rdma_job, finished_link));) {
		list_remove(&job->running_link);
		job->done(job);
	}
}

int rdma_jobs_open(struct rdma_jobs *jobs, struct loop *loop, struct failure *failure)
{
	*jobs = (struct rdma_jobs){.loop = loop, .interrupt.fire = signal_canceled_jobs};
	list_init(&jobs->running);
	list_init(&jobs->finished);
	pthread_mutex_init(&jobs->lock, NULL);
	sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
	jobs->watch = (struct watch){collect, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};

	int error = jobs->watch.fd < 0 ? -errno : watch_add(loop, &jobs->watch, EPOLLIN);

	if (!error)
		error = workers_new(THREADS_MAX, &jobs->workers);
	if (!error)
		return 0;
	if (jobs->watch.fd >= 0)
		close(jobs->watch.fd);
	return fail(failure, error, "cannot start a thread for RDMA: %s", error_text(error));
}

void rdma_jobs_close(struct rdma_jobs *jobs)
{
	if (!jobs->workers)
		return;
	while (!list_is_empty(&jobs->running)) {
		signal_canceled_jobs(&jobs->interrupt);
		poll(&(struct pollfd){.fd = jobs->watch.fd, .events = POLLIN}, 1, INTERRUPT_MS);
		collect(&jobs->watch, EPOLLIN);
	}
	workers_free(jobs->workers);
	timer_stop(jobs->loop, &jobs->interrupt);
	watch_remove(jobs->loop, &jobs->watch);
	close(jobs->watch.fd);
	pthread_mutex_destroy(&jobs->lock);
}
