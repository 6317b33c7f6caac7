/* A link's send queue. Messages are written into a registered ring, and a turn's work requests are
 * posted as one chain, with one doorbell. Only transfers and an occasional send ask for a
 * completion, which retires all that came before. When the ring or the queue is full, reserve()
 * returns NULL and transfers wait in lists. A staged link moves a transfer one slot at a time, and
 * its slots come free in order, as the ring does. */
#include <stdlib.h>

#include "net/rdma/internal.h"

#define MESSAGE_ALIGNMENT 64u
/* Enough to fill a fast link. More would only stand between the peer's heartbeats and us. */
#define READ_BYTES_MAX (2 * MIB)

static struct rdma_work *work_at(struct rdma_queue *queue, uint64_t number)
{
	return &queue->work[number % queue->depth];
}

static bool has_free_work(const struct rdma_queue *queue)
{
	return queue->queued - queue->retired < queue->depth;
}

static bool has_room(const struct rdma_queue *queue)
{
	/* A message may not overtake a write. */
	return has_free_work(queue) && list_is_empty(&queue->writes.transfers) &&
	       queue->ring_head - queue->ring_tail + NET_MESSAGE_MAX <= queue->ring_size;
}

/* Less than half of the queue and of the ring is ever left with no completion to come, so a full
 * link always hears again. */
static bool completion_is_due(const struct rdma_queue *queue)
{
	return queue->queued - queue->signalled >= queue->depth / 4 ||
	       queue->ring_head - queue->ring_signalled >= queue->ring_size / 2;
}

static struct rdma_work *enqueue(struct rdma_link *link, enum ibv_wr_opcode opcode,
                                 struct ibv_sge part)
{
	struct rdma_queue *queue = &link->queue;
	struct rdma_work *work = work_at(queue, queue->queued);

	*work = (struct rdma_work){
		.request = {.wr_id = queue->queued,
	                    .sg_list = &work->part,
	                    .num_sge = part.length > 0,
	                    .opcode = opcode},
		.part = part,
		.ring_end = queue->ring_head,
	};
	if (queue->queued > queue->posted)
		work_at(queue, queue->queued - 1)->request.next = &work->request;
	queue->queued++;
	if (opcode != IBV_WR_SEND || completion_is_due(queue)) {
		work->request.send_flags = IBV_SEND_SIGNALED;
		queue->signalled = queue->queued;
		queue->ring_signalled = queue->ring_head;
	}
	if (link->state == RDMA_LINK_OPEN)
		loop_defer(link->transport->base.loop, &link->flush);
	return work;
}

static uint8_t *staging_slot(const struct rdma_queue *queue, uint64_t number)
{
	return queue->staging + number % queue->staging_slots * STAGING_SLOT_SIZE;
}

/* Queues as much of the first transfer as one work request may move, and returns how much. */
static uint32_t enqueue_transfer(struct rdma_link *link, enum ibv_wr_opcode opcode,
                                 struct rdma_backlog *backlog)
{
	struct rdma_queue *queue = &link->queue;
	struct transfer *transfer = list_first(&backlog->transfers, struct transfer, link);
	uint8_t *data = (uint8_t *)transfer->data + backlog->queued;
	uint32_t length = transfer->length - backlog->queued;
	struct rdma_work *work;

	if (queue->staging_slots) {
		uint8_t *slot = staging_slot(queue, queue->staging_head++);

		length = MIN(length, STAGING_SLOT_SIZE);
		if (opcode == IBV_WR_RDMA_WRITE)
			memcpy(slot, data, length);
		work = enqueue(
			link, opcode,
			(struct ibv_sge){(uintptr_t)slot, length, queue->staging_region->lkey});
		work->staged_for = data;
	} else {
		work = enqueue(link, opcode,
		               (struct ibv_sge){(uintptr_t)data, length, link->pool_region->lkey});
	}
	work->request.wr.rdma.remote_addr = transfer->remote.address + backlog->queued;
	work->request.wr.rdma.rkey = transfer->remote.key;
	backlog->queued += length;
	if (backlog->queued == transfer->length) {
		backlog->queued = 0;
		list_remove(&transfer->link);
		work->transfer = transfer;
	}
	return length;
}

static bool can_enqueue(const struct rdma_queue *queue, const struct rdma_backlog *backlog)
{
	return !list_is_empty(&backlog->transfers) && has_free_work(queue) &&
	       (!queue->staging_slots ||
	        queue->staging_head - queue->staging_tail < queue->staging_slots);
}

/* Reads beyond the peer's depth wait here: on the send queue they would block what follows. They
 * leave half of the staging slots to writes, for which messages wait. */
static void admit_transfers(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	unsigned read_depth = queue->staging_slots
	                              ? MIN(queue->read_depth, queue->staging_slots / 2)
	                              : queue->read_depth;

	while (can_enqueue(queue, &queue->reads) && queue->read_count < read_depth &&
	       queue->read_bytes < READ_BYTES_MAX) {
		queue->read_count++;
		queue->read_bytes += enqueue_transfer(link, IBV_WR_RDMA_READ, &queue->reads);
	}
	while (can_enqueue(queue, &queue->writes))
		enqueue_transfer(link, IBV_WR_RDMA_WRITE, &queue->writes);
}

static uint8_t *next_message(const struct rdma_queue *queue)
{
	return queue->ring + queue->ring_head % queue->ring_size;
}

void *rdma_link_reserve(struct link *base)
{
	struct rdma_queue *queue = &rdma_link_of(base)->queue;

	if (has_room(queue))
		return next_message(queue);
	queue->refused = true;
	return NULL;
}

void rdma_link_send(struct link *base, size_t length)
{
	struct rdma_link *link = rdma_link_of(base);
	struct rdma_queue *queue = &link->queue;

	REQUIRE(length && length <= NET_MESSAGE_MAX);
	if (link->state != RDMA_LINK_OPEN)
		return;

	struct ibv_sge part = {(uintptr_t)next_message(queue), (uint32_t)length,
	                       queue->region->lkey};

	queue->ring_head += ROUND_UP(length, MESSAGE_ALIGNMENT);

	struct rdma_work *work = enqueue(link, IBV_WR_SEND, part);

	if (length <= queue->inline_max)
		work->request.send_flags |= IBV_SEND_INLINE;
}

void rdma_link_transfer(struct link *base, struct transfer *transfer)
{
	struct rdma_link *link = rdma_link_of(base);
	struct rdma_queue *queue = &link->queue;

	REQUIRE(!link->dialled && transfer->length <= NET_TRANSFER_MAX);
	list_append(transfer->direction == BULK_TO_CLIENT ? &queue->writes.transfers
	                                                  : &queue->reads.transfers,
	            &transfer->link);
	if (link->state == RDMA_LINK_OPEN)
		admit_transfers(link);
}

static int post_sends(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	struct ibv_send_wr *first = &work_at(queue, queue->posted)->request, *bad;
	size_t counts[RDMA_COUNT_KINDS] = {[RDMA_COUNT_DOORBELLS] = 1};

	if (queue->posted == queue->queued)
		return 0;
	for (const struct ibv_send_wr *request = first; request; request = request->next) {
		counts[RDMA_COUNT_SENDS] += request->opcode == IBV_WR_SEND;
		counts[RDMA_COUNT_READS] += request->opcode == IBV_WR_RDMA_READ;
		counts[RDMA_COUNT_WRITES] += request->opcode == IBV_WR_RDMA_WRITE;
		counts[RDMA_COUNT_INLINE_SENDS] += !!(request->send_flags & IBV_SEND_INLINE);
	}
	queue->posted = queue->queued;

	int error = -abs(ibv_post_send(link->id->qp, first, &bad));

	for (enum rdma_count kind = 0; kind < RDMA_COUNT_KINDS; kind++)
		rdma_count(link->transport, kind, counts[kind]);
	return error;
}

void rdma_send_flush(struct task *task)
{
	struct rdma_link *link = container_of(task, struct rdma_link, flush);
	int error = rdma_queue_post_receives(link);

	if (!error)
		error = post_sends(link);
	if (error) {
		struct failure failure;

		failure_set(&failure, "cannot post to %s: %s", link->base.device,
		            error_text(error));
		rdma_link_fail(link, -EIO, failure.text);
	}
}

/* Returns the transfer that it carried, if any. */
static struct transfer *retire_oldest(struct rdma_queue *queue)
{
	struct rdma_work *work = work_at(queue, queue->retired++);

	queue->ring_tail = work->ring_end;
	if (work->request.opcode == IBV_WR_RDMA_READ) {
		queue->read_count--;
		queue->read_bytes -= work->part.length;
		if (work->staged_for)
			memcpy(work->staged_for, staging_slot(queue, queue->staging_tail),
			       work->part.length);
	}
	queue->staging_tail += work->staged_for != NULL;
	return work->transfer;
}

void rdma_send_retire(struct rdma_link *link, uint64_t number)
{
	struct rdma_queue *queue = &link->queue;

	/* Soft-iWARP completes later work while a read is still out, so each read needs its own
	 * word. */
	work_at(queue, number)->is_complete = true;
	queue->completed = MAX(queue->completed, number + 1);
	while (link->state == RDMA_LINK_OPEN && queue->retired < queue->completed) {
		const struct rdma_work *oldest = work_at(queue, queue->retired);

		if (oldest->request.opcode == IBV_WR_RDMA_READ && !oldest->is_complete)
			break;
		struct transfer *transfer = retire_oldest(queue);

		if (transfer)
			transfer->done(transfer, 0);
	}
	if (link->state != RDMA_LINK_OPEN)
		return;
	admit_transfers(link);
	if (queue->refused && has_room(queue)) {
		queue->refused = false;
		link->base.events->writable(link->base.owner);
	}
}

void rdma_send_cancel(struct rdma_queue *queue)
{
	struct transfer *transfer;

	while (queue->retired < queue->queued)
		if ((transfer = work_at(queue, queue->retired++)->transfer))
			transfer->done(transfer, -ECANCELED);
	while ((transfer = list_pop(&queue->writes.transfers, struct transfer, link)) ||
	       (transfer = list_pop(&queue->reads.transfers, struct transfer, link)))
		transfer->done(transfer, -ECANCELED);
}
