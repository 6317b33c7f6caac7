#include "util/loop/workers.h"

#include <sched.h>
#include <stdlib.h>

#include "util/loop/spin.h"
#include "util/loop/thread.h"

#define STALL_NS NS_PER_MS

struct worker {
	struct workers *pool;
	pthread_t thread;
	sem_t wake;
	_Atomic(struct work *) given;
	bool asleep;
	bool counted; /* among the pool's `active` */
	uint64_t began_ns;
	struct list link; /* in `idle` or `active`, or in neither */
	struct list pool_link;
};

struct workers {
	pthread_mutex_t mutex;
	struct list turns[2]; /* the backlogs that are not empty, by `slow` */
	struct work_queue own;
	struct list all;
	struct list idle;   /* the most recently busy first */
	struct list active; /* at ordinary work and not yet stalled, the oldest first */
	unsigned count, limit, idle_count, active_count, active_limit;

	/* The monitor notices stalls. It ticks only while work waits. */
	pthread_t monitor;
	pthread_cond_t changed;
	bool monitoring, stopping, stopped;
};

static _Thread_local bool is_worker;

bool thread_may_block(void)
{
	return is_worker;
}

static void stop_counting(struct workers *pool, struct worker *worker)
{
	if (worker->counted) {
		worker->counted = false;
		list_remove(&worker->link);
		pool->active_count--;
	}
}

void work_queue_init(struct work_queue *queue, struct work_group *group)
{
	*queue = (struct work_queue){.group = group};
	for (size_t i = 0; i < ARRAY_SIZE(queue->backlogs); i++)
		list_init(&queue->backlogs[i].waiting);
}

static struct work_group *group_of(const struct work *work)
{
	return work->queue ? work->queue->group : NULL;
}

static void enqueue(struct workers *pool, struct work *work)
{
	struct work_backlog *backlog =
		&(work->queue ? work->queue : &pool->own)->backlogs[work->slow];

	if (list_is_empty(&backlog->waiting))
		list_append(&pool->turns[work->slow], &backlog->link);
	list_append(&backlog->waiting, &work->link);
}

static bool work_waits(const struct workers *pool)
{
	return !list_is_empty(&pool->turns[false]) || !list_is_empty(&pool->turns[true]);
}

static struct work_backlog *first_startable(struct workers *pool, bool slow)
{
	unsigned free_count = pool->limit - pool->count + pool->idle_count;

	list_for_each(backlog, &pool->turns[slow], struct work_backlog, link) {
		const struct work_group *group =
			group_of(list_first(&backlog->waiting, struct work, link));

		if (!group || group->running < free_count)
			return backlog;
	}
	return NULL;
}

static struct work_backlog *next_turn(struct workers *pool)
{
	struct work_backlog *quick =
		pool->active_count < pool->active_limit ? first_startable(pool, false) : NULL;

	return quick ? quick : first_startable(pool, true);
}

static struct work *dequeue(struct workers *pool, struct work_backlog *backlog)
{
	struct work *work = list_pop(&backlog->waiting, struct work, link);

	list_remove(&backlog->link);
	if (!list_is_empty(&backlog->waiting))
		list_append(&pool->turns[work->slow], &backlog->link);
	if (group_of(work))
		group_of(work)->running++;
	return work;
}

static void *worker_main(void *context);

static struct worker *take_worker(struct workers *pool)
{
	struct worker *worker = list_pop(&pool->idle, struct worker, link);

	if (worker) {
		pool->idle_count--;
		return worker;
	}
	if (pool->count == pool->limit)
		return NULL;
	worker = xcalloc(1, sizeof(*worker));
	worker->pool = pool;
	sem_init(&worker->wake, 0, 0);
	if (thread_start(&worker->thread, "worker", worker_main, worker)) {
		free(worker);
		return NULL;
	}
	list_append(&pool->all, &worker->pool_link);
	pool->count++;
	return worker;
}

/* Starts whatever may start, and releases the mutex. */
static void dispatch_and_unlock(struct workers *pool)
{
	struct worker *sleeper = NULL, *worker;

	for (struct work_backlog *backlog;
	     (backlog = next_turn(pool)) && (worker = take_worker(pool));) {
		struct work *work = dequeue(pool, backlog);

		if (!work->slow) {
			worker->counted = true;
			worker->began_ns = monotonic_ns();
			list_append(&pool->active, &worker->link);
			pool->active_count++;
		}
		worker->given = work;
		if (worker->asleep) {
			worker->asleep = false;
			if (sleeper)
				sem_post(&sleeper->wake);
			sleeper = worker;
		}
	}
	if (work_waits(pool) ? !pool->monitoring : pool->stopping) {
		pool->monitoring = true;
		pthread_cond_signal(&pool->changed);
	}
	pthread_mutex_unlock(&pool->mutex);
	if (sleeper)
		sem_post(&sleeper->wake);
}

void workers_submit(struct workers *pool, struct work *work)
{
	struct strand *strand = work->strand;

	pthread_mutex_lock(&pool->mutex);
	if (strand && strand->busy) {
		list_append(&strand->waiting, &work->link);
	} else {
		if (strand)
			strand->busy = true;
		enqueue(pool, work);
	}
	dispatch_and_unlock(pool);
}

static void finish(struct worker *worker, struct strand *strand, struct work_group *group)
{
	struct workers *pool = worker->pool;

	pthread_mutex_lock(&pool->mutex);
	if (group)
		group->running--;
	if (strand) {
		struct work *next = list_pop(&strand->waiting, struct work, link);

		strand->busy = next != NULL;
		if (next)
			enqueue(pool, next);
	}
	worker->given = NULL;
	stop_counting(pool, worker);
	list_prepend(&pool->idle, &worker->link);
	pool->idle_count++;
	dispatch_and_unlock(pool);
}

/* NULL once the pool has stopped. */
static struct work *await_work(struct worker *worker, bool poll)
{
	struct workers *pool = worker->pool;

	for (uint64_t now_ns = monotonic_ns(), until_ns = now_ns + SPIN_NS;
	     poll && !worker->given && now_ns < until_ns && spin_pays(now_ns);)
		now_ns = spin_yield(now_ns);
	if (worker->given)
		return worker->given;

	pthread_mutex_lock(&pool->mutex);

	bool must_sleep = worker->asleep = !worker->given && !pool->stopped;

	pthread_mutex_unlock(&pool->mutex);
	if (must_sleep)
		semaphore_wait(&worker->wake);
	return worker->given;
}

static void *worker_main(void *context)
{
	struct worker *worker = context;
	bool poll = false;

	is_worker = true;
	for (struct work *work; (work = await_work(worker, poll));) {
		struct strand *strand = work->strand;
		struct loop *loop = work->loop;
		struct work_group *group = group_of(work);

		poll = loop && !work->slow;
		work->run(work);
		/* Idle before the answer leaves, so that the next request finds this thread. */
		finish(worker, strand, group);
		if (loop)
			loop_post(loop, &work->done);
	}
	return NULL;
}

static void *monitor_main(void *context)
{
	struct workers *pool = context;

	pthread_mutex_lock(&pool->mutex);
	while (!pool->stopping || work_waits(pool) || pool->idle_count < pool->count) {
		pool->monitoring = work_waits(pool);
		if (!pool->monitoring) {
			pthread_cond_wait(&pool->changed, &pool->mutex);
			if (!pool->monitoring)
				continue;
		}
		condition_wait_until(&pool->changed, &pool->mutex, monotonic_ns() + STALL_NS);

		uint64_t now_ns = monotonic_ns();

		list_for_each(worker, &pool->active, struct worker, link)
			if (now_ns - worker->began_ns >= STALL_NS)
				stop_counting(pool, worker);
		dispatch_and_unlock(pool);
		pthread_mutex_lock(&pool->mutex);
	}
	pool->stopped = true;
	list_for_each(worker, &pool->all, struct worker, pool_link)
		if (worker->asleep)
			sem_post(&worker->wake);
	pthread_mutex_unlock(&pool->mutex);
	return NULL;
}

int workers_new(unsigned thread_limit, struct workers **workers)
{
	struct workers *pool = xcalloc(1, sizeof(*pool));
	cpu_set_t cores;

	pthread_mutex_init(&pool->mutex, NULL);
	pthread_cond_init(&pool->changed, NULL);
	list_init(&pool->turns[false]);
	list_init(&pool->turns[true]);
	work_queue_init(&pool->own, NULL);
	list_init(&pool->all);
	list_init(&pool->idle);
	list_init(&pool->active);
	pool->limit = thread_limit;
	pool->active_limit = 1;
	if (!sched_getaffinity(0, sizeof(cores), &cores))
		pool->active_limit = (unsigned)MAX(CPU_COUNT(&cores) / 2, 1);

	int error = thread_start(&pool->monitor, "overseer", monitor_main, pool);

	if (error)
		free(pool);
	else
		*workers = pool;
	return error;
}

void workers_free(struct workers *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->mutex);
	pool->stopping = true;
	pthread_cond_signal(&pool->changed);
	pthread_mutex_unlock(&pool->mutex);
	pthread_join(pool->monitor, NULL);
	list_for_each(worker, &pool->all, struct worker, pool_link)
		pthread_join(worker->thread, NULL);
	list_for_each(worker, &pool->all, struct worker, pool_link) {
		sem_destroy(&worker->wake);
		free(worker);
	}
	pthread_cond_destroy(&pool->changed);
	pthread_mutex_destroy(&pool->mutex);
	free(pool);
}

unsigned workers_thread_count(struct workers *pool)
{
	pthread_mutex_lock(&pool->mutex);

	unsigned count = pool->count;

	pthread_mutex_unlock(&pool->mutex);
	return count;
}
