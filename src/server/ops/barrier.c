/* Waiting until the other mounts have dropped what a session has changed. */
#include <stdlib.h>

#include "server/ops/internal.h"

#define BARRIER_NS (100 * NS_PER_MS)

static void give_up(struct timer *timer)
{
	struct server_op *op = container_of(timer, struct server_op, barrier.deadline);
	struct barrier *barrier = &op->barrier;

	for (unsigned i = 0; i < barrier->count; i++)
		op->sessions->recall_timeouts +=
			notice_queue_give_up(barrier->recalls[i].queue, barrier->recalls[i].number);
}

static void pass(struct post *post)
{
	struct server_op *op = container_of(post, struct server_op, barrier.countdown.done);
	struct barrier *barrier = &op->barrier;

	timer_stop(op->io_thread->loop, &barrier->deadline);
	for (unsigned i = 0; i < barrier->count; i++)
		notice_queue_put(barrier->recalls[i].queue);
	free(barrier->recalls);
	op_continue(op, 0);
}

int serve_barrier(struct server_op *op)
{
	struct barrier *barrier = &op->barrier;
	unsigned count;
	struct recall *recalls = subscriber_copy_recalls(&op->session->subscriber, &count);

	if (!count)
		return 0;
	*barrier = (struct barrier){
		.recalls = recalls,
		.count = count,
		.countdown = {.left = count, .loop = op->io_thread->loop, .done.run = pass},
		.deadline.fire = give_up};
	timer_start(op->io_thread->loop, &barrier->deadline, BARRIER_NS);
	for (unsigned i = 0; i < count; i++)
		notice_queue_await(recalls[i].queue, recalls[i].number, &barrier->countdown);
	return UNDER_WAY;
}
