#include <stdlib.h>

#include "unit/unit.h"
#include "util/loop/thread.h"
#include "util/loop/workers.h"

#define JOBS 64

struct job {
	struct work work;
	unsigned number;
};

static struct job jobs[JOBS];
static sem_t started, gate;
static atomic_uint finished;

static void block(struct work *work)
{
	sem_post(&started);
	semaphore_wait(&gate);
	finished++;
}

static struct workers *start_blocking_jobs(unsigned thread_limit)
{
	struct workers *workers;

	sem_init(&started, 0, 0);
	sem_init(&gate, 0, 0);
	ck_assert_int_eq(workers_new(thread_limit, &workers), 0);
	for (unsigned i = 0; i < JOBS; i++) {
		jobs[i].work = (struct work){.run = block, .slow = i % 2};
		workers_submit(workers, &jobs[i].work);
	}
	for (unsigned i = 0; i < thread_limit; i++)
		semaphore_wait(&started);
	return workers;
}

static void finish_blocking_jobs(struct workers *workers)
{
	for (unsigned i = 0; i < JOBS; i++)
		sem_post(&gate);
	workers_free(workers);
	ck_assert_uint_eq(finished, JOBS);
}

TEST(blocked_workers_do_not_keep_other_work_from_starting)
{
	finish_blocking_jobs(start_blocking_jobs(JOBS));
}

TEST(past_the_limit_work_waits_and_is_not_lost)
{
	struct workers *workers = start_blocking_jobs(3);

	ck_assert_uint_eq(workers_thread_count(workers), 3);
	finish_blocking_jobs(workers);
}

static void take_turn(struct work *work)
{
	REQUIRE(thread_may_block());
	REQUIRE(container_of(work, struct job, work)->number == finished);
	sched_yield();
	finished++;
}

static void stop_after_the_last(struct post *post)
{
	static unsigned heard;

	if (++heard == JOBS)
		loop_stop(container_of(post, struct work, done)->loop);
}

TEST(a_strand_runs_in_order_and_reports_to_the_loop)
{
	struct workers *workers;
	struct strand strand;
	struct loop *loop;

	strand_init(&strand);
	ck_assert(!workers_new(8, &workers) && !loop_new(&loop) && !thread_may_block());
	for (unsigned i = 0; i < JOBS; i++) {
		jobs[i] = (struct job){{.run = take_turn,
		                        .loop = loop,
		                        .done.run = stop_after_the_last,
		                        .strand = &strand,
		                        .slow = true},
		                       i};
		workers_submit(workers, &jobs[i].work);
	}
	loop_run(loop);
	ck_assert_uint_eq(finished, JOBS);
	workers_free(workers);
	loop_free(loop);
}
