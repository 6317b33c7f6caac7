#include <stdlib.h>

#include "sim/files/world.h"

static struct list spare = {&spare, &spare};
static struct fiber *running;
static ucontext_t scheduler;

static void resume(struct timer *timer)
{
	struct fiber *fiber = running = container_of(timer, struct fiber, timer);

	swapcontext(&scheduler, &fiber->registers);
	running = NULL;
	if (fiber->has_ended)
		list_append(&spare, &fiber->link);
}

static void enter(void)
{
	running->run(running->context);
	running->has_ended = true;
	world.fibers--;
}

void fiber_start(void (*run)(void *context), void *context)
{
	struct fiber *volatile fiber = list_pop(&spare, struct fiber, link);

	if (!fiber)
		fiber = xmalloc(sizeof(*fiber));
	memset(fiber, 0, offsetof(struct fiber, registers));
	fiber->run = run;
	fiber->context = context;
	fiber->timer.fire = resume;
	getcontext(&fiber->registers);
	fiber->registers.uc_stack =
		(stack_t){.ss_sp = fiber->stack, .ss_size = sizeof(fiber->stack)};
	fiber->registers.uc_link = &scheduler;
	makecontext(&fiber->registers, enter, 0);
	world.fibers++;
	timer_start(world.kernel_actor.loop, &fiber->timer, 0);
}

void fiber_sleep(uint64_t duration_ns)
{
	timer_start(world.kernel_actor.loop, &running->timer, duration_ns);
	swapcontext(&running->registers, &scheduler);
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
	swapcontext(&running->registers, &scheduler);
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
