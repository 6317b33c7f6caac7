#include "server/ops/write_order.h"

/* Long enough for the earlier write to move to another path. */
#define PATIENCE_NS (2 * NS_PER_S)

static uint64_t size_needed(const struct server_op *op)
{
	uint64_t offset = op->request.offset;

	return offset - MIN(offset, op->request.flags >> WRITE_GAP_SHIFT);
}

bool write_is_early(struct server_op *op)
{
	struct statx stat;

	op->writes_ended = op->file->writes_ended;
	return (op->request.flags & WRITE_IN_ORDER) && !op->moved &&
	       !statx(op->file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &stat) &&
	       stat.stx_size < size_needed(op);
}

static void stop_waiting(struct server_op *op, int result)
{
	timer_stop(op->io_thread->loop, &op->early.patience);
	op->io_thread->early_bytes -= op->net->bulk_length;
	op_continue(op, result);
}

static void woken(struct post *post)
{
	stop_waiting(container_of(post, struct server_op, early.wake), WOULD_BLOCK);
}

static void give_up(struct timer *timer)
{
	struct server_op *op = container_of(timer, struct server_op, early.patience);

	pthread_mutex_lock(&op->file->mutex);

	bool was_waiting = list_is_linked(&op->early.link); /* or else it has been woken */

	list_remove(&op->early.link);
	/* What it waited for may be queued behind more like it, so those are sent back at once. */
	op->file->last_write_failed |= was_waiting;
	pthread_mutex_unlock(&op->file->mutex);
	if (was_waiting)
		stop_waiting(op, -STATUS_EARLY);
}

int write_await_earlier(struct server_op *op)
{
	struct io_thread *io_thread = op->io_thread;
	struct open_file *file = op->file;
	int result = UNDER_WAY;

	op->early = (struct early_write){.wake.run = woken, .patience.fire = give_up};
	pthread_mutex_lock(&file->mutex);
	if (file->writes_ended != op->writes_ended)
		result = WOULD_BLOCK;
	else if (file->last_write_failed ||
	         io_thread->early_bytes + op->net->bulk_length > io_thread->early_bytes_max)
		result = -STATUS_EARLY;
	else
		list_append(&file->early, &op->early.link);
	pthread_mutex_unlock(&file->mutex);
	if (result == UNDER_WAY) {
		io_thread->early_bytes += op->net->bulk_length;
		timer_start(io_thread->loop, &op->early.patience, PATIENCE_NS);
	}
	return result;
}

void write_has_ended(struct open_file *file, uint64_t end, bool failed)
{
	pthread_mutex_lock(&file->mutex);
	file->writes_ended++;
	file->last_write_failed = failed;
	list_for_each(op, &file->early, struct server_op, early.link) {
		if (failed || size_needed(op) <= end) {
			list_remove(&op->early.link);
			loop_post(op->io_thread->loop, &op->early.wake);
		}
	}
	pthread_mutex_unlock(&file->mutex);
}
