/* A library for LD_PRELOAD that makes a software RDMA device behave as hardware does.
 *
 * Control calls take 1 to 5 ms, and one in 97 fails. Inline limits are 0, 48 or 96 bytes, the read
 * depth is 1, and queues are locked memory, of exactly the size asked for. It aborts a program that
 * overfills a queue, or that makes a control call on a lane or on a server's I/O thread.
 *
 * That is PLAITFS_NIC=strict. "steady" leaves out the failures, and "datagram" is like EFA. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FAILURE_PERIOD 97u
#define BUCKETS 1024u
#define ENTRY_SIZE 256u
#define PAGE_SIZE 4096u

#define EXPORT __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

struct queue_pair {
	struct queue_pair *next;
	struct ibv_context *context;
	uint32_t number;
	struct ibv_qp_cap limits;
	struct ibv_mr *memory;
	unsigned receives;
	/* Sends by number. A completion frees its entry, and those before it that asked for none.
	 */
	uint64_t posted, retired;
	bool signalled[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue_pair *pairs[BUCKETS];
static struct ibv_context_ops driver;
/* The libraries call each other, and only the outermost call is slowed or failed. */
static _Thread_local unsigned depth;

static void insist(bool condition, const char *complaint)
{
	if (condition)
		return;
	fprintf(stderr, "strict NIC: %s\n", complaint);
	abort();
}

static bool mode_is(const char *name)
{
	const char *mode = getenv("PLAITFS_NIC");

	return mode && !strcmp(mode, name);
}

/* Returns whether the call is to fail. */
static bool enter(const char *name, bool may_fail)
{
	static atomic_uint calls;
	char thread[16], complaint[96];

	if (depth++)
		return false;
	prctl(PR_GET_NAME, thread);
	snprintf(complaint, sizeof(complaint), "%s was called on the loop %s", name, thread);
	insist(strcmp(thread, "io") && strncmp(thread, "lane-", 5), complaint);

	unsigned number = calls++ + (unsigned)getpid() * 31;

	usleep(1000 + number * 2654435761u % 4000);
	errno = EIO;
	return may_fail && mode_is("strict") && number % FAILURE_PERIOD == 0;
}

#define CONTROL_AS(function, may_fail, type, name, failed, parameters, arguments)     \
	EXPORT type name parameters                                                   \
	{                                                                             \
		type result = enter(#name, may_fail) ? (failed) : function arguments; \
                                                                                      \
		depth--;                                                              \
		return result;                                                        \
	}
#define SLOW(type, name, ...) CONTROL_AS(REAL(name), false, type, name, 0, __VA_ARGS__)
#define FALLIBLE(type, name, ...) CONTROL_AS(REAL(name), true, type, name, __VA_ARGS__)

/* Under the lock. */
static struct queue_pair **find(const struct ibv_context *context, uint32_t number)
{
	struct queue_pair **at = &pairs[number % BUCKETS];

	while (*at && ((*at)->context != context || (*at)->number != number))
		at = &(*at)->next;
	return at;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	pthread_mutex_lock(&lock);

	struct queue_pair *pair = *find(qp->context, qp->qp_num);

	for (const struct ibv_send_wr *work = first; work; work = work->next) {
		insist(pair->posted - pair->retired < pair->limits.max_send_wr,
		       "a send queue overflowed");
		insist(!(work->send_flags & IBV_SEND_INLINE) ||
		               work->sg_list->length <= pair->limits.max_inline_data,
		       "an inline send was too long");
		pair->signalled[pair->posted++ % pair->limits.max_send_wr] =
			work->send_flags & IBV_SEND_SIGNALED;
	}
	pthread_mutex_unlock(&lock);
	return driver.post_send(qp, first, bad);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
	pthread_mutex_lock(&lock);

	struct queue_pair *pair = *find(qp->context, qp->qp_num);

	for (const struct ibv_recv_wr *work = first; work; work = work->next)
		insist(++pair->receives <= pair->limits.max_recv_wr, "a receive queue overflowed");
	pthread_mutex_unlock(&lock);
	return driver.post_recv(qp, first, bad);
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	int count = driver.poll_cq(cq, capacity, completions);

	for (struct ibv_wc *at = completions; at < completions + count && !at->status; at++) {
		pthread_mutex_lock(&lock);

		struct queue_pair *pair = *find(cq->context, at->qp_num);

		if (at->opcode & IBV_WC_RECV)
			pair->receives--;
		else
			while (!pair->signalled[pair->retired++ % pair->limits.max_send_wr])
				;
		pthread_mutex_unlock(&lock);
	}
	return count;
}

/* The guest's devices are named like rxe0 on the server's side, and rxe0c on the client's. */
static uint32_t inline_limit(const struct ibv_context *context)
{
	const char *name = context->device->name;

	return name[4] == 'c' ? (name[3] == '0' ? 48 : 0) : 96;
}

static struct ibv_mr *lock_memory(struct ibv_pd *domain, const struct ibv_qp_cap *limits)
{
	size_t size = ((size_t)limits->max_send_wr * ENTRY_SIZE / PAGE_SIZE + 2) * PAGE_SIZE;
	void *memory = aligned_alloc(PAGE_SIZE, size);
	struct ibv_mr *region = ibv_reg_mr_iova2(domain, memory, size, (uintptr_t)memory, 0);

	if (!region)
		free(memory);
	return region;
}

static void unlock_memory(struct ibv_mr *region)
{
	void *memory = region->addr;
	int error = errno;

	ibv_dereg_mr(region);
	free(memory);
	errno = error;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_pd *domain, struct ibv_qp_init_attr *wanted)
{
	struct ibv_qp_cap limits = wanted->cap;
	struct ibv_context_ops *ops = &id->verbs->ops;

	insist(limits.max_send_wr + limits.max_recv_wr <= (unsigned)wanted->send_cq->cqe,
	       "a completion queue could overflow");
	errno = EINVAL;
	if (limits.max_inline_data > inline_limit(id->verbs))
		return -1;

	struct ibv_mr *memory = lock_memory(domain, &limits);

	if (!memory)
		return -1;
	if (REAL(rdma_create_qp)(id, domain, wanted)) {
		unlock_memory(memory);
		return -1;
	}
	wanted->cap = limits;

	struct queue_pair *pair = malloc(sizeof(*pair) + limits.max_send_wr);

	*pair = (struct queue_pair){
		.context = id->verbs, .number = id->qp->qp_num, .limits = limits, .memory = memory};
	pthread_mutex_lock(&lock);
	*find(pair->context, pair->number) = pair;
	if (!driver.post_send)
		driver = *ops;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->poll_cq = poll_cq;
	pthread_mutex_unlock(&lock);
	return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
	pthread_mutex_lock(&lock);

	struct queue_pair **place = find(qp->context, qp->qp_num), *pair = *place;

	if (pair)
		*place = pair->next;
	pthread_mutex_unlock(&lock);

	int error = REAL(ibv_destroy_qp)(qp);

	if (pair)
		unlock_memory(pair->memory);
	free(pair);
	return error;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq *cq = REAL(ibv_create_cq)(context, size, owner, channel, vector);

	if (cq)
		cq->cqe = size;
	return cq;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
	int error = REAL(ibv_query_device)(context, limits);

	limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = !mode_is("datagram");
	return error;
}

static struct rdma_conn_param *checked(struct rdma_conn_param *offer)
{
	insist(offer->initiator_depth <= 1 && offer->responder_resources <= 1,
	       "the read depth was exceeded");
	return offer;
}

static unsigned relaxed(unsigned access)
{
	insist(depth > 1 || access & IBV_ACCESS_RELAXED_ORDERING, "memory had strict ordering");
	return access;
}

/* It is slow only when there is an event, since librdmacm then changes the queue pair's state. */
EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	depth++;

	int result = REAL(rdma_get_cm_event)(channel, event);

	depth--;
	if (!result) {
		enter("rdma_get_cm_event", false);
		depth--;
	}
	return result;
}

/* clang-format off */
CONTROL_AS(create_qp, true, int, rdma_create_qp, -1,
           (struct rdma_cm_id *a, struct ibv_pd *b, struct ibv_qp_init_attr *c), (a, b, c))
CONTROL_AS(destroy_qp, true, int, ibv_destroy_qp, EIO, (struct ibv_qp *a), (a))
CONTROL_AS(create_cq, true, struct ibv_cq *, ibv_create_cq, NULL,
           (struct ibv_context *a, int b, void *c, struct ibv_comp_channel *d, int e),
           (a, b, c, d, e))
CONTROL_AS(query_device, false, int, ibv_query_device, 0,
           (struct ibv_context *a, struct ibv_device_attr *b), (a, b))
FALLIBLE(struct ibv_pd *, ibv_alloc_pd, NULL, (struct ibv_context *a), (a))
FALLIBLE(int, ibv_dealloc_pd, EIO, (struct ibv_pd *a), (a))
FALLIBLE(struct ibv_mr *, ibv_reg_mr_iova2, NULL,
         (struct ibv_pd *a, void *b, size_t c, uint64_t d, unsigned e), (a, b, c, d, relaxed(e)))
FALLIBLE(int, ibv_dereg_mr, EIO, (struct ibv_mr *a), (a))
FALLIBLE(int, ibv_destroy_cq, EIO, (struct ibv_cq *a), (a))
FALLIBLE(int, rdma_connect, -1, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, checked(b)))
FALLIBLE(int, rdma_accept, -1, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, checked(b)))
SLOW(int, rdma_resolve_addr,
     (struct rdma_cm_id *a, struct sockaddr *b, struct sockaddr *c, int d), (a, b, c, d))
SLOW(int, rdma_resolve_route, (struct rdma_cm_id *a, int b), (a, b))
SLOW(int, rdma_bind_addr, (struct rdma_cm_id *a, struct sockaddr *b), (a, b))
SLOW(int, rdma_migrate_id, (struct rdma_cm_id *a, struct rdma_event_channel *b), (a, b))
SLOW(int, rdma_reject, (struct rdma_cm_id *a, const void *b, uint8_t c), (a, b, c))
SLOW(int, ibv_modify_qp, (struct ibv_qp *a, struct ibv_qp_attr *b, int c), (a, b, c))
SLOW(int, rdma_disconnect, (struct rdma_cm_id *a), (a))
SLOW(int, rdma_destroy_id, (struct rdma_cm_id *a), (a))
/* clang-format on */
