/* An event loop: descriptors, pollers, timers and tasks on one thread.
 *
 * Unless a function says otherwise, call it on the loop's thread, or while no thread runs the loop.
 * The structs below belong to the caller, start as zeros plus their callback, and may be freed from
 * inside their own callback. A loop never waits for a disk or for DNS. */
#pragma once

#include <stdatomic.h>
#include <sys/epoll.h>

#include "util/list.h"

struct loop;

/* Runs after the current descriptor's callback, or else at the end of the turn: the place to flush
 * a batch. */
struct task {
	void (*run)(struct task *task);
	struct list link;
};

/* A message from another thread. */
struct post {
	void (*run)(struct post *post);
	struct post *next;
	atomic_bool queued;
};

struct timer {
	void (*fire)(struct timer *timer);
	uint64_t due_ns;
	size_t position; /* in the heap, from 1; 0 while stopped */
};

struct watch {
	void (*ready)(struct watch *watch, uint32_t events);
	int fd;
};

/* A source that can be checked without a system call, such as a completion queue. */
struct poller {
	/* Called every turn. Returns whether it found work. */
	bool (*poll)(struct poller *poller);
	/* Called before sleeping, to ask for a wake-up through a watched descriptor. The loop polls
	 * once more afterwards. May be NULL. */
	void (*arm)(struct poller *poller);
	struct list link;
};

int loop_new(struct loop **loop);
/* A loop for simulations: no descriptors, the time is *clock_ns, and randomness follows the seed.
 */
struct loop *loop_new_virtual(const uint64_t *clock_ns, uint64_t seed);
/* Joins the loop's thread first, if it has one. */
void loop_free(struct loop *loop);

/* Runs until loop_stop(): on this thread, or on a new one with every signal blocked. */
void loop_run(struct loop *loop);
int loop_start(struct loop *loop, const char *thread_name);
/* From any thread. loop_join() stops the loop and waits for the thread of loop_start(). */
void loop_stop(struct loop *loop);
void loop_join(struct loop *loop);
/* One turn that never sleeps. Returns whether anything ran. */
bool loop_step(struct loop *loop);
/* When the loop next has work of its own: now, a timer's due time, or UINT64_MAX. */
uint64_t loop_next_due_ns(const struct loop *loop);

/* The monotonic time at which this turn began. */
uint64_t loop_now_ns(const struct loop *loop);
/* The time now, by the same clock. From any thread. */
uint64_t loop_clock_ns(const struct loop *loop);
/* Unpredictable on a real loop, at the price of a system call. */
void loop_random(struct loop *loop, void *bytes, size_t size);
/* Says that more work is likely within microseconds, so the loop should poll before it sleeps. */
void loop_expect_work(struct loop *loop);

/* Deferring or posting what is already queued does nothing. Both run in order. */
void loop_defer(struct loop *loop, struct task *task);
void task_cancel(struct task *task);
/* From any thread, without a lock. A post cannot be withdrawn: it must live until it has run. */
void loop_post(struct loop *loop, struct post *post);
/* From any other thread: runs the function on the running loop, and waits for it. */
void loop_call(struct loop *loop, void (*function)(void *context), void *context);

/* Starting a running timer moves it. Timers fire after the turn's descriptors have been read. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ns);
void timer_stop(struct loop *loop, struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->position != 0;
}

/* `events` are epoll's. After watch_remove() the callback does not run, even in the same turn. */
int watch_add(struct loop *loop, struct watch *watch, uint32_t events);
void watch_change(struct loop *loop, struct watch *watch, uint32_t events);
void watch_remove(struct loop *loop, struct watch *watch);

void poller_add(struct loop *loop, struct poller *poller);
void poller_remove(struct loop *loop, struct poller *poller);
