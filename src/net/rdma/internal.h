/* What the files of the RDMA transport share. It uses only what InfiniBand, RoCE and iWARP all
 * have: reliable connections with SEND, RDMA READ and RDMA WRITE, set up by librdmacm.
 *
 * A loop only posts work and polls for it. Every other call is made by a job (job.h), and a link
 * has one job at a time. Functions marked "in a job" may block. */
#pragma once

#include <rdma/rdma_cma.h>

#include "net/rdma/job.h"
#include "net/rdma/rdma.h"

#define RDMA_WINDOW_DEFAULT 32u
#define REGION_PIECE_SIZE (16 * MIB)
#define STAGING_SLOT_SIZE NET_TRANSFER_MIN
#define RDMA_ACCESS_REMOTE \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

/* Private data: this magic, a 16-bit window (0 in a rejection), then the dialler's intro, or a
 * rejection's reason in one byte. */
#define RDMA_MAGIC "plait\1"
#define RDMA_MAGIC_SIZE (sizeof(RDMA_MAGIC) - 1)
#define RDMA_GREETING_SIZE (RDMA_MAGIC_SIZE + 2 + LINK_INTRO_SIZE)

enum rdma_rejection {
	RDMA_REJECTION_REFUSED = 1,
	RDMA_REJECTION_PROTOCOL,
	RDMA_REJECTION_MEMORY,
	RDMA_REJECTION_DEVICE,
};

struct rdma_greeting {
	bool valid;
	unsigned window;
	struct link_intro intro;
};

/* A copy of a connection manager event, which has been acknowledged already. */
struct rdma_event_copy {
	enum rdma_cm_event_type type;
	int status;
	struct rdma_cm_id *id; /* a new one, for a connection request */
	unsigned read_depth;   /* the RDMA READs that the peer will serve at once */
	struct rdma_greeting greeting;
};

struct rdma_link;

enum rdma_count {
	RDMA_COUNT_SENDS,
	RDMA_COUNT_READS,
	RDMA_COUNT_WRITES,
	RDMA_COUNT_INLINE_SENDS,
	RDMA_COUNT_RECEIVES,
	RDMA_COUNT_DOORBELLS,
	RDMA_COUNT_COMPLETIONS,
	RDMA_COUNT_WAKEUPS,
	RDMA_COUNT_KINDS
};

struct rdma_transport {
	struct transport base;
	struct rdma_jobs jobs;
	pthread_mutex_t devices_lock; /* which only jobs take */
	struct list devices;
	/* The links whose completion queues are polled. The others wait for an event. */
	struct list busy_links;
	struct poller poller;
	struct timer sweep;
	struct rdma_job sweep_job;
	struct timespec devices_changed;
	_Atomic uint64_t *counts;
};

/* What a transport's links on one device share. It goes with the last of them. */
struct rdma_device {
	struct rdma_transport *transport;
	struct list link;
	unsigned link_count;
	struct ibv_context *verbs;
	struct ibv_device_attr limits;
	struct ibv_comp_channel *channel;
	/* For accepted links that are not staged. No peer can reach this registration. */
	struct ibv_pd *domain;
	struct ibv_mr *pool_region;

	/* The loop's. */
	struct watch watch;
	unsigned open_count;
};

/* One entry of a send queue. */
struct rdma_work {
	struct ibv_send_wr request;
	struct ibv_sge part;
	struct transfer *transfer; /* that ends with this one */
	void *staged_for;          /* the bytes in the pool for which `part` stands */
	uint64_t ring_end;         /* ring_head after this one */
	bool is_complete;
};

struct rdma_receive {
	struct ibv_recv_wr request;
	struct ibv_sge part;
};

/* Transfers of one direction that wait for the send queue. */
struct rdma_backlog {
	struct list transfers;
	uint32_t queued; /* bytes of the first */
};

struct rdma_queue {
	struct ibv_cq *completions;
	bool armed;
	bool is_draining; /* the link is about to fail, for a better reason than a completion's */
	struct list busy_link;

	/* A buffer for each receive and the ring of outgoing messages, then the staging slots. */
	uint8_t *memory;
	size_t memory_size, locked_size;
	struct ibv_mr *region, *staging_region;

	struct rdma_receive *receives;
	struct ibv_recv_wr *reposts;
	unsigned repost_count;

	uint8_t *ring;
	size_t ring_size;
	uint64_t ring_head, ring_tail, ring_signalled;

	uint8_t *staging;
	unsigned staging_slots; /* 0 unless the link is staged */
	uint64_t staging_head, staging_tail;

	/* Work requests by number: retired <= completed <= posted <= queued. */
	struct rdma_work *work;
	unsigned depth, inline_max;
	uint64_t retired, completed, posted, queued, signalled;

	struct rdma_backlog writes, reads;
	unsigned read_count, read_depth;
	size_t read_bytes;
	bool refused; /* reserve() returned NULL */
};

enum rdma_state {
	RDMA_LINK_CONNECTING,
	RDMA_LINK_OPEN,
	RDMA_LINK_FAILED,
	RDMA_LINK_CLOSED
};

/* What a link's job does. `run` returns 0, or an error that link->failure explains and that fails
 * the link. `done` follows on the loop if it returned 0, in whatever state the link then is. */
struct rdma_step {
	int (*run)(struct rdma_link *link);
	void (*done)(struct rdma_link *link);
};

/* What the device has reported of a link. The monitor's, under its lock. */
struct rdma_alarm {
	struct rdma_monitor *monitor;
	struct list link;
	uint8_t port;
	bool is_raised;
	enum ibv_event_type type;
	struct rdma_job job;
};

struct rdma_link {
	struct link base;
	struct rdma_transport *transport;
	enum rdma_state state;
	bool dialled;
	struct link_intro intro;
	struct fence *fence;

	/* With an event channel of its own, so that no event outlives it. */
	struct rdma_cm_id *id;
	struct watch watch;
	bool is_watched, has_event;
	struct rdma_event_copy event;
	struct rdma_alarm alarm;

	struct rdma_job job;
	const struct rdma_step *step;
	int error;
	struct failure failure;

	struct rdma_device *device;
	/* Its own or the device's. A peer can reach whatever allows that in its domain. */
	struct ibv_pd *domain;
	struct ibv_mr *pool_region;
	struct pool *exposed_pool; /* a dialler's */
	bool has_pool;
	struct list registrations;        /* of regions */
	struct registration *registering; /* the one that the job has */

	struct task flush;
	struct rdma_queue queue;
};

struct rdma_connect_request {
	struct connect_request base;
	struct rdma_cm_id *id;
	unsigned window, read_depth;
	struct workers *workers;
	struct work refusal;
};

extern const struct transport_ops rdma_ops;

static inline struct rdma_transport *rdma_transport_of(struct transport *transport)
{
	return container_of(transport, struct rdma_transport, base);
}

static inline struct rdma_link *rdma_link_of(struct link *link)
{
	return container_of(link, struct rdma_link, base);
}

/* On iWARP the data of an RDMA READ arrives as a remote write, so the peer may write wherever the
 * server reads to. The link then has memory of its own, and its transfers are copied through it. */
static inline bool rdma_link_is_staged(const struct rdma_link *link)
{
	return !link->dialled && link->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

static inline void rdma_count(struct rdma_transport *transport, enum rdma_count kind, size_t amount)
{
	if (amount)
		atomic_fetch_add_explicit(&transport->counts[kind], amount, memory_order_relaxed);
}

/* rdma.c. Before the transport's first link or listener. Harmless afterwards. */
int rdma_transport_start(struct rdma_transport *transport, struct failure *failure);

/* link.c. Any event may close the link, but it is freed only in a later turn. */
struct rdma_link *rdma_link_new(struct rdma_transport *transport, const struct link_events *events,
                                void *owner);
void rdma_link_start_step(struct rdma_link *link, const struct rdma_step *step);
/* Starts the most urgent step that is wanted, unless one is running. */
void rdma_link_advance(struct rdma_link *link);
void rdma_link_establish(struct rdma_link *link);
void rdma_link_fail(struct rdma_link *link, int error, const char *reason);
void rdma_link_close(struct link *link, struct fence *fence);

/* endpoint.c, in a job. Making an id fails with -ENODEV on a machine without RDMA. Free *id after
 * an error too. */
int rdma_id_new(struct rdma_cm_id **id, uint8_t tos, struct failure *failure);
/* Gives a connection request's id a channel of its own. */
int rdma_id_adopt(struct rdma_cm_id *id);
void rdma_id_free(struct rdma_cm_id *id);
/* Returns false if no event waits. */
bool rdma_id_take_event(struct rdma_cm_id *id, struct rdma_event_copy *event);
void rdma_greeting_encode(uint8_t bytes[RDMA_GREETING_SIZE], unsigned window,
                          const struct link_intro *intro);
void rdma_reject_with(struct rdma_cm_id *id, enum rdma_rejection reason);
union address rdma_address_of(const struct sockaddr *address);

/* device.c. In a job, getting sets the link's device and domain. Putting follows an error too. */
int rdma_device_get(struct rdma_link *link);
void rdma_device_put(struct rdma_link *link);
/* Completion events are read while any link of the device is open. */
int rdma_device_watch(struct rdma_device *device);
void rdma_device_unwatch(struct rdma_device *device);
/* In a job. NULL with errno set on failure. */
struct ibv_mr *rdma_register(struct ibv_pd *domain, void *memory, size_t size, unsigned access);
/* Until it is destroyed, a device may use an object and the memory that it names. So in a job, this
 * calls the function until it works. The object may be NULL. */
#define rdma_destroy(function, object)                                                      \
	for (struct rdma_attempts attempts_ = {(object) ? (object)->context : NULL, 0};     \
	     attempts_.verbs && rdma_must_repeat(&attempts_, #function, function(object));) \
	attempts_.count++

struct rdma_attempts {
	struct ibv_context *verbs;
	unsigned count;
};

bool rdma_must_repeat(const struct rdma_attempts *attempts, const char *what, int error);

/* monitor.c, in a job. In between, the link's alarm may be raised once. */
int rdma_monitor_add(struct rdma_link *link);
void rdma_monitor_remove(struct rdma_link *link);

/* memory.c. Chooses a link's window and sizes, which count against the limit until they are put. */
unsigned rdma_window_get(struct rdma_queue *queue, bool is_staged);
void rdma_window_put(struct rdma_queue *queue);
/* Fails if the locked-memory limit is too low for any link at all. */
int rdma_memory_check(struct failure *failure);
/* Says that `what` failed on a device. Returns -ENOMEM if the locked-memory limit may be why, and
 * otherwise -EAGAIN, since a busy device fails calls that work a moment later. */
int rdma_fail_on(struct ibv_context *verbs, const char *what, int error, struct failure *failure);

/* queue.c. These three are for a job. Opening makes the queue pair and posts the receives. Fencing
 * and closing must follow even a failed opening. */
int rdma_queue_open(struct rdma_link *link);
void rdma_queue_fence(struct rdma_link *link);
void rdma_queue_close(struct rdma_queue *queue);
int rdma_queue_post_receives(struct rdma_link *link);
/* Has the loop poll the link, after a completion event or once it is open. */
void rdma_queue_wake(struct rdma_link *link);
void rdma_queue_arm(struct rdma_link *link);
/* Handles one batch of completions, and returns whether there were any. */
bool rdma_queue_poll(struct rdma_link *link);

/* region.c */
int rdma_link_expose_pool(struct link *link, struct pool *pool);
int rdma_link_expose(struct link *link, struct region *region, void *data, uint32_t tag,
                     struct remote_buffer *remote, struct failure *failure);
void rdma_region_forget(struct region *region);
/* The next step that the pool or a region needs, or NULL. A closed link drops every region. */
const struct rdma_step *rdma_regions_next_step(struct rdma_link *link);

/* ports.c */
unsigned rdma_device_count(void);

/* send.c */
void *rdma_link_reserve(struct link *link);
void rdma_link_send(struct link *link, size_t length);
void rdma_link_transfer(struct link *link, struct transfer *transfer);
void rdma_send_flush(struct task *task);
/* This work request is complete, and so are the sends and writes before it. */
void rdma_send_retire(struct rdma_link *link, uint64_t number);
/* Ends every transfer, once the queue pair is gone. */
void rdma_send_cancel(struct rdma_queue *queue);

/* connect.c */
int rdma_link_dial(struct transport *transport, const union address *to, const union address *from,
                   const struct link_intro *intro, const struct link_events *events, void *owner,
                   struct link **link, struct failure *failure);
int rdma_link_accept(struct transport *transport, struct connect_request *connect_request,
                     const struct link_events *events, void *owner, struct link **link,
                     struct failure *failure);
/* Returns the error that link->event is, and explains it in link->failure. */
int rdma_link_explain_event(struct rdma_link *link);
/* In a job. Takes a connection request's id. Returns NULL if it has been rejected. */
struct connect_request *rdma_connect_request_new(const struct rdma_event_copy *request,
                                                 struct workers *workers);
void rdma_connect_request_refuse(struct connect_request *connect_request);

/* listen.c */
int rdma_listener_new(struct transport *transport, const union address *address,
                      void (*on_connect)(void *owner, struct connect_request *connect_request),
                      void *owner, struct listener **listener, struct failure *failure);
void rdma_listener_free(struct listener *listener);
