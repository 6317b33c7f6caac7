/* A link's queue pair, its receives and its completions. Each link has a completion queue of its
 * own with room for every work request, so it cannot overrun, and no completion outlives the link.
 * The first bad completion fails the link. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "net/rdma/internal.h"

#define COMPLETIONS_PER_TURN 64
/* Marks a receive's number. Work on the send queue is numbered from 0, without end. */
#define RECEIVE_BIT (UINT64_C(1) << 63)

static int create_queue_pair(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;

	/* No query gives the inline limit, and a device refuses more than it has. */
	static const unsigned inline_sizes[] = {256, 128, 96, 48, 0};

	for (size_t i = 0; i < ARRAY_SIZE(inline_sizes); i++) {
		struct ibv_qp_init_attr wanted = {
			.qp_context = link,
			.send_cq = queue->completions,
			.recv_cq = queue->completions,
			.qp_type = IBV_QPT_RC,
			.cap = {.max_send_wr = queue->depth,
		                .max_recv_wr = link->base.window,
		                .max_send_sge = 1,
		                .max_recv_sge = 1,
		                .max_inline_data = inline_sizes[i]},
		};

		if (rdma_create_qp(link->id, link->domain, &wanted) == 0) {
			queue->inline_max = wanted.cap.max_inline_data;
			return 0;
		}
	}
	return -errno;
}

static void repost(struct rdma_queue *queue, size_t index)
{
	queue->receives[index].request.next = queue->reposts;
	queue->reposts = &queue->receives[index].request;
	queue->repost_count++;
}

int rdma_queue_post_receives(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	struct ibv_recv_wr *first = queue->reposts, *bad;

	if (!first)
		return 0;
	rdma_count(link->transport, RDMA_COUNT_RECEIVES, queue->repost_count);
	queue->reposts = NULL;
	queue->repost_count = 0;
	return -abs(ibv_post_recv(link->id->qp, first, &bad));
}

static void receives_init(struct rdma_queue *queue, unsigned window)
{
	queue->receives = xcalloc(window, sizeof(*queue->receives));
	for (size_t i = 0; i < window; i++) {
		struct rdma_receive *receive = &queue->receives[i];

		receive->part = (struct ibv_sge){(uintptr_t)(queue->memory + i * NET_MESSAGE_MAX),
		                                 NET_MESSAGE_MAX, queue->region->lkey};
		receive->request = (struct ibv_recv_wr){
			.wr_id = RECEIVE_BIT | i, .sg_list = &receive->part, .num_sge = 1};
		repost(queue, i);
	}
}

static int register_memory(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	size_t staging_size = (size_t)queue->staging_slots * STAGING_SLOT_SIZE;

	queue->ring = queue->memory + (size_t)link->base.window * NET_MESSAGE_MAX;
	queue->staging = queue->memory + queue->memory_size - staging_size;
	queue->region = rdma_register(link->domain, queue->memory,
	                              queue->memory_size - staging_size, IBV_ACCESS_LOCAL_WRITE);
	if (!queue->region)
		return -errno;
	if (!staging_size)
		return 0;
	queue->staging_region = rdma_register(link->domain, queue->staging, staging_size,
	                                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	return queue->staging_region ? 0 : -errno;
}

int rdma_queue_open(struct rdma_link *link)
{
	struct rdma_queue *queue = &link->queue;
	struct rdma_device *device = link->device;
	struct ibv_context *verbs = device->verbs;
	struct failure *failure = &link->failure;
	unsigned window = link->base.window = rdma_window_get(queue, rdma_link_is_staged(link));
	void *memory = mmap(NULL, queue->memory_size, PROT_READ | PROT_WRITE,
	                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return fail(failure, -errno, "cannot map message buffers: %s", error_text(errno));
	queue->memory = memory;
	queue->work = xcalloc(queue->depth, sizeof(*queue->work));

	int error = register_memory(link);

	if (error)
		return rdma_fail_on(verbs, "register message buffers", error, failure);

	static atomic_uint next_vector;
	int vector = (int)(next_vector++ % (unsigned)MAX(verbs->num_comp_vectors, 1));

	queue->completions =
		ibv_create_cq(verbs, (int)(queue->depth + window), link, device->channel, vector);
	if (!queue->completions)
		return rdma_fail_on(verbs, "create a completion queue", -errno, failure);

	error = create_queue_pair(link);
	if (error)
		return rdma_fail_on(verbs, "create a queue pair", error, failure);
	receives_init(queue, window);
	error = rdma_queue_post_receives(link);
	return error ? rdma_fail_on(verbs, "post receives", error, failure) : 0;
}

/* Nothing here waits for a completion or an event: with a dead peer, none need come. */
void rdma_queue_fence(struct rdma_link *link)
{
	if (!link->id || !link->id->qp)
		return;
	/* On iWARP disconnecting is graceful, and some drivers would wait a minute for a dead peer.
	 */
	if (link->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		ibv_modify_qp(link->id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
		              IBV_QP_STATE);
	else
		rdma_disconnect(link->id);
	/* rdma_destroy_qp() would hide an error. */
	rdma_destroy(ibv_destroy_qp, link->id->qp);
	link->id->qp = NULL;
}

void rdma_queue_close(struct rdma_queue *queue)
{
	rdma_destroy(ibv_destroy_cq, queue->completions);
	rdma_destroy(ibv_dereg_mr, queue->region);
	rdma_destroy(ibv_dereg_mr, queue->staging_region);
	rdma_window_put(queue);
	if (queue->memory)
		munmap(queue->memory, queue->memory_size);
	free(queue->receives);
	free(queue->work);
}

void rdma_queue_wake(struct rdma_link *link)
{
	if (link->state == RDMA_LINK_OPEN && !list_is_linked(&link->queue.busy_link))
		list_append(&link->transport->busy_links, &link->queue.busy_link);
}

/* If the device refuses, it has gone, and the link is about to hear so. */
void rdma_queue_arm(struct rdma_link *link)
{
	if (!link->queue.armed)
		link->queue.armed = ibv_req_notify_cq(link->queue.completions, 0) == 0;
}

static void completion_failed(struct rdma_link *link, enum ibv_wc_status status)
{
	char reason[128];

	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		rdma_link_fail(link, -ETIMEDOUT, "the peer's RDMA device does not answer");
		break;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		rdma_link_fail(link, -ENOBUFS, "the peer had no receive posted for a message");
		break;
	case IBV_WC_WR_FLUSH_ERR:
		rdma_link_fail(link, -ECONNRESET, "the RDMA connection broke");
		break;
	default:
		snprintf(reason, sizeof(reason), "RDMA %s", ibv_wc_status_str(status));
		rdma_link_fail(link, -EIO, reason);
	}
}

static void received(struct rdma_link *link, size_t index, size_t length)
{
	if (!length) {
		rdma_link_fail(link, -EPROTO, "the peer sent an empty message");
		return;
	}
	/* The flush posts it, ahead of any send that could return its credit. */
	repost(&link->queue, index);
	loop_defer(link->transport->base.loop, &link->flush);
	link->base.events->received(link->base.owner, link->queue.memory + index * NET_MESSAGE_MAX,
	                            length);
}

bool rdma_queue_poll(struct rdma_link *link)
{
	struct ibv_wc batch[COMPLETIONS_PER_TURN];
	int count = ibv_poll_cq(link->queue.completions, COMPLETIONS_PER_TURN, batch);

	if (count < 0) {
		rdma_link_fail(link, -EIO, "the RDMA completion queue broke");
		return true;
	}
	rdma_count(link->transport, RDMA_COUNT_COMPLETIONS, (size_t)count);
	for (int i = 0; i < count && link->state == RDMA_LINK_OPEN; i++) {
		if (batch[i].status != IBV_WC_SUCCESS && link->queue.is_draining)
			return false;
		if (batch[i].status != IBV_WC_SUCCESS)
			completion_failed(link, batch[i].status);
		else if (batch[i].wr_id & RECEIVE_BIT)
			received(link, (size_t)(batch[i].wr_id & ~RECEIVE_BIT), batch[i].byte_len);
		else
			rdma_send_retire(link, batch[i].wr_id);
	}
	return count > 0;
}
