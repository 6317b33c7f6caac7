/* What the files of the RDMA transport share. It uses only what InfiniBand, RoCE and iWARP all
 * have: reliable connections with SEND, RDMA READ and RDMA WRITE, set up by librdmacm. */
#pragma once

#include <rdma/rdma_cma.h>

#include "net/rdma/rdma.h"

#define RDMA_WINDOW_DEFAULT 32u
#define REGION_PIECE_SIZE (16 * MIB)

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

/* A connection manager id with an event channel of its own, so that it can change threads, and no
 * event outlives it. `on_event` may close it. */
struct rdma_endpoint {
	struct rdma_cm_id *id; /* NULL while closed */
	void (*on_event)(struct rdma_endpoint *endpoint, const struct rdma_event_copy *event);
	struct loop *loop; /* NULL while not watched */
	struct watch watch;
};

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
	unsigned holds; /* the owner's, each link's, and the poller's while it runs */
	struct list devices;
	/* The links whose completion queues are polled. The others wait for an event. */
	struct list busy_links;
	struct poller poller;
	struct timer sweep;
	struct timespec devices_changed;
	_Atomic uint64_t *counts;
};

/* One transport's share of a device. It stays while no link uses it, so that reconnecting does not
 * register the pool again, and goes when the device or the transport does. */
struct rdma_device {
	struct rdma_transport *transport;
	struct list link;
	struct ibv_context *verbs;
	bool dialling; /* only then may peers reach the pool */
	/* Bound to the device, to hear of its removal and keep `verbs` open. */
	struct rdma_endpoint monitor;
	struct ibv_pd *domain;
	struct ibv_mr *pool_region;
	struct list registrations; /* of regions */
	struct ibv_comp_channel *channel;
	struct watch watch;
	unsigned read_depth;
	unsigned link_count;
};

/* One entry of a send queue. */
struct rdma_work {
	struct ibv_send_wr request;
	struct ibv_sge part;
	struct transfer *transfer;
	uint64_t ring_end; /* ring_head after this one */
};

struct rdma_receive {
	struct ibv_recv_wr request;
	struct ibv_sge part;
};

struct rdma_queue {
	struct ibv_cq *completions;
	bool armed;
	struct list busy_link;

	/* One registration: a buffer for each receive, then the ring of outgoing messages. */
	uint8_t *memory;
	size_t memory_size;
	struct ibv_mr *region;

	struct rdma_receive *receives;
	struct ibv_recv_wr *reposts;
	unsigned repost_count;

	uint8_t *ring;
	size_t ring_size;
	uint64_t ring_head, ring_tail, ring_signalled;

	/* Work requests by number: retired <= posted <= queued. */
	struct rdma_work *work;
	unsigned depth, inline_max;
	uint64_t retired, posted, queued, signalled;

	struct list waiting_writes, waiting_reads;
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

struct rdma_link {
	struct link base;
	struct rdma_transport *transport;
	enum rdma_state state;
	bool dialled;
	unsigned holds; /* the owner's, and one for each handler on the stack */
	struct link_intro intro;
	struct rdma_endpoint endpoint;
	struct rdma_device *device;
	struct task flush;
	struct rdma_queue queue;
};

struct rdma_connect_request {
	struct connect_request base;
	struct rdma_endpoint endpoint;
	unsigned window, read_depth;
};

extern const struct transport_ops rdma_ops;

static inline struct rdma_link *rdma_link_of(struct link *link)
{
	return container_of(link, struct rdma_link, base);
}

static inline void rdma_count(struct rdma_transport *transport, enum rdma_count kind, size_t amount)
{
	if (amount)
		atomic_fetch_add_explicit(&transport->counts[kind], amount, memory_order_relaxed);
}

/* rdma.c. Any event may close the link, so a handler holds it and checks its state afterwards. */
struct rdma_link *rdma_link_new(struct transport *transport, const struct link_events *events,
                                void *owner);
void rdma_link_get(struct rdma_link *link);
void rdma_link_put(struct rdma_link *link);
void rdma_link_fail(struct rdma_link *link, int error, const char *reason);
void rdma_link_close(struct link *link);

/* endpoint.c. Opening fails with -ENODEV on a machine without RDMA. */
int rdma_endpoint_open(struct rdma_endpoint *endpoint, struct failure *failure);
/* Takes the id of a connection request. On an error the caller keeps it. */
int rdma_endpoint_adopt(struct rdma_endpoint *endpoint, struct rdma_cm_id *id);
int rdma_endpoint_watch(struct rdma_endpoint *endpoint, struct loop *loop,
                        void (*on_event)(struct rdma_endpoint *, const struct rdma_event_copy *),
                        struct failure *failure);
void rdma_endpoint_close(struct rdma_endpoint *endpoint);
void rdma_greeting_encode(uint8_t bytes[RDMA_GREETING_SIZE], unsigned window,
                          const struct link_intro *intro);
void rdma_reject_with(struct rdma_cm_id *id, enum rdma_rejection reason);
union address rdma_address_of(const struct sockaddr *address);

/* device.c. Getting sets link->device from the link's id, on an error too. */
int rdma_device_get(struct rdma_link *link, struct failure *failure);
void rdma_device_put(struct rdma_device *device);
/* It goes now, or with its last link. */
void rdma_device_retire(struct rdma_device *device);
/* From now on, lets go of devices that are removed. */
void rdma_sweep_start(struct rdma_transport *transport);

/* memory.c. A link's window, and the size of its buffers, which count until they are put. */
unsigned rdma_window_get(size_t *memory_size);
void rdma_window_put(size_t memory_size);
/* Fails if the locked-memory limit is too low for any link at all. */
int rdma_memory_check(struct failure *failure);
/* Says that `what` failed on a device, naming the locked-memory limit if that may be why. */
int rdma_fail_on(struct ibv_context *verbs, const char *what, int error, struct failure *failure);

/* queue.c. Opening makes the queue pair and posts the receives. Closing, which must follow
 * even a failed opening, is the fence; the buffers stay until rdma_queue_free(). */
int rdma_queue_open(struct rdma_link *link, struct failure *failure);
void rdma_queue_close(struct rdma_link *link);
void rdma_queue_free(struct rdma_queue *queue);
int rdma_queue_post_receives(struct rdma_link *link);
/* Has the loop poll the link, after a completion event or once it is open. */
void rdma_queue_wake(struct rdma_link *link);
void rdma_queue_arm(struct rdma_link *link);
/* Handles one batch of completions, and returns whether there were any. Hold the link. */
bool rdma_queue_poll(struct rdma_link *link);

/* region.c */
int rdma_region_expose(struct link *link, struct region *region, void *data,
                       struct remote_buffer *remote, struct failure *failure);
void rdma_region_forget(struct region *region);
void rdma_device_forget_regions(struct rdma_device *device);

/* ports.c */
unsigned rdma_device_count(void);

/* send.c */
void *rdma_link_reserve(struct link *link);
void rdma_link_send(struct link *link, size_t length);
void rdma_link_transfer(struct link *link, struct transfer *transfer);
void rdma_send_flush(struct task *task);
/* The work requests up to this number are complete. */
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
/* Takes a connection request's id. Returns NULL if it has been rejected. */
struct connect_request *rdma_connect_request_new(const struct rdma_event_copy *request);
void rdma_connect_request_refuse(struct connect_request *connect_request);

/* listen.c */
int rdma_listener_new(struct transport *transport, const union address *address,
                      void (*on_connect)(void *owner, struct connect_request *connect_request),
                      void *owner, struct listener **listener, struct failure *failure);
void rdma_listener_free(struct listener *listener);
