#include "util/loop/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int error = pthread_create(thread, NULL, run, context);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		pthread_setname_np(*thread, name);
	return -error;
}

void semaphore_wait(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		REQUIRE(errno == EINTR);
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
	/* By the wall clock, which every sanitizer understands. A step in it only moves a wake-up.
	 */
	uint64_t now_ns = monotonic_ns();
	struct timespec until;

	if (now_ns >= deadline_ns)
		return false;
	clock_gettime(CLOCK_REALTIME, &until);

	uint64_t wait_ns = MIN(deadline_ns - now_ns, 3600 * NS_PER_S) + (uint64_t)until.tv_nsec;

	until.tv_sec += (time_t)(wait_ns / NS_PER_S);
	until.tv_nsec = (long)(wait_ns % NS_PER_S);
	pthread_cond_timedwait(condition, mutex, &until);
	return true;
}
