/* swapcontext() makes a system call, which would take half of the time. So it only gives each stack
 * its start, and longjmp() does the rest, without the check that forbids a change of stack. */
#undef _FORTIFY_SOURCE

#include <stdlib.h>
#include <ucontext.h>

#include "sim/files/world.h"

static struct list spare = {&spare, &spare};
static struct fiber *running;
static sigjmp_buf scheduler;

static void yield(void)
{
	if (!sigsetjmp(running->registers, false))
		siglongjmp(scheduler, 1);
}

static void enter(void)
{
	for (;;) {
		running->run(running->context);
		world.fibers--;
		list_append(&spare, &running->link);
		yield();
	}
}

static void switch_to_running(void)
{
	static ucontext_t start;

	if (running->has_started)
		siglongjmp(running->registers, 1);
	running->has_started = true;
	getcontext(&start);
	start.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = sizeof(running->stack)};
	makecontext(&start, enter, 0);
	setcontext(&start);
}

static void resume(struct timer *timer)
{
	running = container_of(timer, struct fiber, timer);
	if (!sigsetjmp(scheduler, false))
		switch_to_running();
	running = NULL;
}

void fiber_start(void (*run)(void *context), void *context)
{
	struct fiber *fiber = list_pop(&spare, struct fiber, link);

	if (!fiber)
		fiber = xcalloc(1, sizeof(*fiber));
	fiber->run = run;
	fiber->context = context;
	fiber->timer.fire = resume;
	world.fibers++;
	timer_start(world.kernel_actor.loop, &fiber->timer, 0);
}

void fiber_sleep(uint64_t duration_ns)
{
	timer_start(world.kernel_actor.loop, &running->timer, duration_ns);
	yield();
}

void fiber_preempt(void)
{
	unsigned luck = pick(100);

	if (luck < 40)
		fiber_sleep(pick(luck < 3 ? MS(4) : US(200)));
}

void fiber_block(const void *channel)
{
	running->channel = channel;
	list_append(&world.blocked, &running->link);
	yield();
}

void fibers_wake(const void *channel)
{
	list_for_each(fiber, &world.blocked, struct fiber, link) {
		if (fiber->channel == channel) {
			list_remove(&fiber->link);
			timer_start(world.kernel_actor.loop, &fiber->timer, pick(US(20)));
		}
	}
}

void fibers_free(void)
{
	for (struct fiber *fiber; (fiber = list_pop(&spare, struct fiber, link));)
		free(fiber);
}

bool fiber_is_running(void)
{
	return running;
}
