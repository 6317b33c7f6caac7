#include "util/loop/loop.h"

#include <limits.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/hash.h"
#include "util/loop/spin.h"
#include "util/loop/thread.h"

#define EVENTS_PER_TURN 64

struct loop {
	int epoll_fd; /* -1 on a virtual loop */
	struct watch wakeup;
	struct epoll_event events[EVENTS_PER_TURN];
	int event_count;

	struct list tasks, pollers;
	struct list *next_poller;
	struct timer **heap; /* from index 1 */
	size_t heap_count, heap_capacity;

	uint64_t now_ns, spin_until_ns;
	const uint64_t *virtual_ns;
	uint64_t virtual_random;

	_Atomic(struct post *) inbox; /* newest first */
	atomic_bool asleep, stopping;
	atomic_uint posters; /* threads inside loop_post() */
	pthread_t thread;
	bool has_thread;
};

static struct loop *loop_allocate(void)
{
	struct loop *loop = xcalloc(1, sizeof(*loop));

	loop->epoll_fd = loop->wakeup.fd = -1;
	list_init(&loop->tasks);
	list_init(&loop->pollers);
	return loop;
}

static void wakeup_ready(struct watch *wakeup, uint32_t events)
{
	/* The eventfd is edge-triggered, so its count need not be read. */
	(void)wakeup;
	(void)events;
}

int loop_new(struct loop **out)
{
	struct loop *loop = loop_allocate();

	loop->now_ns = monotonic_ns();
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->wakeup = (struct watch){wakeup_ready, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};

	int error = loop->epoll_fd < 0 || loop->wakeup.fd < 0
	                    ? -errno
	                    : watch_add(loop, &loop->wakeup, EPOLLIN | EPOLLET);

	if (error) {
		loop_free(loop);
		return error;
	}
	*out = loop;
	return 0;
}

struct loop *loop_new_virtual(const uint64_t *clock_ns, uint64_t seed)
{
	struct loop *loop = loop_allocate();

	loop->virtual_ns = clock_ns;
	loop->virtual_random = hash_number(seed + 1);
	return loop;
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	loop_join(loop);
	/* The post that ended the loop's work may have run before its sender woke the loop. */
	while (loop->posters)
		sched_yield();
	if (loop->wakeup.fd >= 0)
		close(loop->wakeup.fd);
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
	free(loop->heap);
	free(loop);
}

uint64_t loop_clock_ns(const struct loop *loop)
{
	return loop->virtual_ns ? *loop->virtual_ns : monotonic_ns();
}

uint64_t loop_now_ns(const struct loop *loop)
{
	return loop->virtual_ns ? *loop->virtual_ns : loop->now_ns;
}

void loop_random(struct loop *loop, void *bytes, size_t size)
{
	if (!loop->virtual_ns) {
		random_bytes(bytes, size);
		return;
	}
	for (size_t i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = (uint8_t)hash_number(++loop->virtual_random);
}

void loop_expect_work(struct loop *loop)
{
	loop->spin_until_ns = loop->now_ns + SPIN_NS;
}

void loop_defer(struct loop *loop, struct task *task)
{
	if (!list_is_linked(&task->link))
		list_append(&loop->tasks, &task->link);
}

void task_cancel(struct task *task)
{
	list_remove(&task->link);
}

static bool run_tasks(struct loop *loop)
{
	bool worked = !list_is_empty(&loop->tasks);

	for (struct task *task; (task = list_pop(&loop->tasks, struct task, link));)
		task->run(task);
	return worked;
}

static void wake(struct loop *loop)
{
	if (loop->asleep && atomic_exchange(&loop->asleep, false))
		eventfd_write(loop->wakeup.fd, 1);
}

void loop_post(struct loop *loop, struct post *post)
{
	if (atomic_exchange(&post->queued, true))
		return;
	loop->posters++;
	post->next = loop->inbox;
	while (!atomic_compare_exchange_weak(&loop->inbox, &post->next, post))
		;
	wake(loop);
	loop->posters--;
}

static bool run_posts(struct loop *loop)
{
	struct post *oldest = NULL, *next;

	if (!loop->inbox)
		return false;
	for (struct post *post = atomic_exchange(&loop->inbox, NULL); post; post = next) {
		next = post->next;
		post->next = oldest;
		oldest = post;
	}
	for (struct post *post = oldest; post; post = next) {
		next = post->next;
		/* An exchange, so that we see what was written by a sender who found it queued. */
		atomic_exchange(&post->queued, false);
		post->run(post);
	}
	return true;
}

struct sync_call {
	struct post post;
	void (*function)(void *context);
	void *context;
	sem_t done;
};

static void run_sync_call(struct post *post)
{
	struct sync_call *call = container_of(post, struct sync_call, post);

	call->function(call->context);
	sem_post(&call->done);
}

void loop_call(struct loop *loop, void (*function)(void *context), void *context)
{
	struct sync_call call = {
		.post.run = run_sync_call, .function = function, .context = context};

	sem_init(&call.done, 0, 0);
	loop_post(loop, &call.post);
	semaphore_wait(&call.done);
	sem_destroy(&call.done);
}

static void heap_place(struct loop *loop, struct timer *timer, size_t position)
{
	loop->heap[position] = timer;
	timer->position = position;
}

/* Puts the timer in the hole at `position`, or wherever above or below it belongs. */
static void heap_sift(struct loop *loop, struct timer *timer, size_t position)
{
	struct timer **heap = loop->heap;

	for (; position > 1 && heap[position / 2]->due_ns > timer->due_ns; position /= 2)
		heap_place(loop, heap[position / 2], position);
	for (size_t child; (child = position * 2) <= loop->heap_count; position = child) {
		if (child < loop->heap_count && heap[child + 1]->due_ns < heap[child]->due_ns)
			child++;
		if (heap[child]->due_ns >= timer->due_ns)
			break;
		heap_place(loop, heap[child], position);
	}
	heap_place(loop, timer, position);
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ns)
{
	/* Never due in this turn, so a timer that restarts itself cannot starve the loop. */
	timer->due_ns = loop_now_ns(loop) + MAX(delay_ns, 1);
	if (!timer->position) {
		timer->position = ++loop->heap_count;
		if (loop->heap_count >= loop->heap_capacity) {
			loop->heap_capacity = MAX(loop->heap_capacity * 2, 16);
			loop->heap = xrealloc(loop->heap, loop->heap_capacity * sizeof(void *));
		}
	}
	heap_sift(loop, timer, timer->position);
}

void timer_stop(struct loop *loop, struct timer *timer)
{
	if (!timer->position)
		return;

	struct timer *last = loop->heap[loop->heap_count--];

	if (last != timer)
		heap_sift(loop, last, timer->position);
	timer->position = 0;
}

static bool run_timers(struct loop *loop)
{
	bool worked = false;

	while (loop->heap_count && loop->heap[1]->due_ns <= loop_now_ns(loop)) {
		struct timer *timer = loop->heap[1];

		timer_stop(loop, timer);
		timer->fire(timer);
		worked = true;
	}
	return worked;
}

uint64_t loop_next_due_ns(const struct loop *loop)
{
	if (loop->inbox || !list_is_empty(&loop->tasks))
		return loop_now_ns(loop);
	return loop->heap_count ? loop->heap[1]->due_ns : UINT64_MAX;
}

int watch_add(struct loop *loop, struct watch *watch, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = watch};

	return epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) ? -errno : 0;
}

void watch_change(struct loop *loop, struct watch *watch, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = watch};

	REQUIRE(epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0);
}

void watch_remove(struct loop *loop, struct watch *watch)
{
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < loop->event_count; i++)
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
}

static bool run_watches(struct loop *loop, int timeout_ms)
{
	if (loop->virtual_ns)
		return false;

	int count = epoll_wait(loop->epoll_fd, loop->events, EVENTS_PER_TURN, timeout_ms);

	if (timeout_ms)
		loop->asleep = false;
	loop->now_ns = monotonic_ns();
	loop->event_count = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = loop->events[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->events[i].events);
		/* So that one link's bytes leave while the processor still has them cached. */
		run_tasks(loop);
	}
	loop->event_count = 0;
	return count > 0;
}

void poller_add(struct loop *loop, struct poller *poller)
{
	list_append(&loop->pollers, &poller->link);
}

void poller_remove(struct loop *loop, struct poller *poller)
{
	if (loop->next_poller == &poller->link)
		loop->next_poller = poller->link.next;
	list_remove(&poller->link);
}

static bool run_pollers(struct loop *loop, bool arm)
{
	bool worked = false;

	for (struct list *at = loop->pollers.next; at != &loop->pollers; at = loop->next_poller) {
		struct poller *poller = container_of(at, struct poller, link);

		loop->next_poller = at->next;
		if (arm && poller->arm)
			poller->arm(poller);
		worked |= poller->poll(poller);
	}
	return worked;
}

static bool turn(struct loop *loop, int timeout_ms)
{
	bool worked = run_watches(loop, timeout_ms);

	worked |= run_pollers(loop, false);
	worked |= run_posts(loop);
	worked |= run_timers(loop);
	worked |= run_tasks(loop);
	return worked;
}

bool loop_step(struct loop *loop)
{
	return turn(loop, 0);
}

/* Returns epoll's timeout: 0 if there turns out to be work. */
static int prepare_to_sleep(struct loop *loop)
{
	if (run_pollers(loop, true)) {
		run_tasks(loop);
		return 0;
	}
	/* Announced before the last look at the inbox, so that a later post wakes the loop. */
	loop->asleep = true;

	uint64_t due_ns = loop_next_due_ns(loop);

	if (loop->stopping || due_ns <= loop->now_ns) {
		loop->asleep = false;
		return 0;
	}
	return (int)MIN((due_ns - loop->now_ns - 1) / NS_PER_MS + 1, INT_MAX);
}

void loop_run(struct loop *loop)
{
	while (!loop->stopping) {
		if (loop->now_ns >= loop->spin_until_ns || !spin_pays(loop->now_ns))
			turn(loop, prepare_to_sleep(loop));
		else if (!turn(loop, 0))
			loop->now_ns = spin_yield(loop->now_ns);
	}
	loop->stopping = false;
}

static void *loop_main(void *loop)
{
	loop_run(loop);
	return NULL;
}

int loop_start(struct loop *loop, const char *thread_name)
{
	int error = thread_start(&loop->thread, thread_name, loop_main, loop);

	loop->has_thread = !error;
	return error;
}

void loop_stop(struct loop *loop)
{
	loop->posters++;
	loop->stopping = true;
	wake(loop);
	loop->posters--;
}

void loop_join(struct loop *loop)
{
	if (!loop->has_thread)
		return;
	loop_stop(loop);
	pthread_join(loop->thread, NULL);
	loop->has_thread = false;
}
