/* The table behind which RDMA, TCP and the simulator's in-memory transport stand.
 *
 * A link is a reliable, ordered connection that carries messages, and lets the end that accepted it
 * read and write buffers that the end that dialled has exposed. A transport belongs to one loop,
 * with all its links. No callback runs from inside a call to the table, unless that call says so.
 * Only listen() and free() may wait for a device. Sends and transfers are batched: the transport
 * flushes them before the loop next sleeps. */
#pragma once

#include "net/limits.h"
#include "net/pool.h"
#include "net/region.h"
#include "util/address/url.h"

#define LINK_INTRO_SIZE 32u
#define LINK_WINDOW_MIN 4u
#define LINK_WINDOW_MAX 256u
#define LINK_DEVICE_MAX 64u

struct link;
struct listener;

/* What the dialler says before there is a connection. It is opaque to the transport. */
struct link_intro {
	uint8_t bytes[LINK_INTRO_SIZE];
};

/* How the server names a client's buffer. Adding n to `address` names its n-th byte. */
struct remote_buffer {
	uint64_t address;
	uint32_t key;
};

struct transfer {
	/* Exactly once. With 0, a read's bytes have arrived, or a write's buffer is free again. An
	 * error comes only after close(). It may call anything, close() included. */
	void (*done)(struct transfer *transfer, int error);
	enum bulk_direction direction;
	void *data; /* in the transport's pool */
	uint32_t length;
	struct remote_buffer remote;
	struct list link; /* the transport's */
};

/* Any of these but `locate` may close the link, or any other. */
struct link_events {
	/* Comes before the first `received`. The dialler may now send. On the end that accepts, it
	 * does not wait for the peer, and nothing may be sent before the first message. */
	void (*established)(void *owner);
	/* The bytes are valid during the call. The receive counts as posted again as soon as the
	 * call begins: the transport reposts it before any later send leaves. */
	void (*received)(void *owner, const void *message, size_t length);
	/* reserve(), which had returned NULL, is worth calling again. */
	void (*writable)(void *owner);
	/* expose() or expose_pool(), which had returned -EINPROGRESS, is worth calling again. */
	void (*registered)(void *owner);
	/* Bulk bytes arrived, so the peer is alive. Not every transport can tell. */
	void (*progressed)(void *owner);
	/* The dialling end, on transports that move bulk data in software: the memory for a part of
	 * the buffer exposed under `tag`, or NULL if the peer has no right to it. */
	void *(*locate)(void *owner, uint32_t tag, uint64_t offset, uint32_t length,
	                enum bulk_direction direction);
	/* At most once, and the last event. The owner must close the link, now or later. `reason`
	 * is a phrase for the log, such as "connection refused". With -EAGAIN, dialling again at
	 * once is likely to work. */
	void (*failed)(void *owner, int error, const char *reason);
};

/* The fields are complete once the link is established. */
struct link {
	const struct transport_ops *ops;
	const struct link_events *events;
	void *owner;
	/* The receives that each end keeps posted, from LINK_WINDOW_MIN to LINK_WINDOW_MAX. */
	unsigned window, peer_window;
	union address local, remote;
	char device[LINK_DEVICE_MAX]; /* the RDMA device, or empty */
	/* The time from which a dial should wait for an answer, if its request leaves late. It is
	 * UINT64_MAX until that is known. */
	_Atomic uint64_t asked_ns;
};

/* A connection that waits to be accepted. It may move to another thread, and must be given to
 * accept() or refuse(). */
struct connect_request {
	const struct transport_ops *ops;
	enum scheme scheme;
	struct link_intro intro;
	union address remote;
};

struct transport {
	const struct transport_ops *ops;
	struct loop *loop;
	struct pool *pool; /* NULL on a transport that only listens */
	uint8_t tos;       /* the traffic class of its links */
};

struct transport_ops {
	/* After every link has been fenced and every listener has gone. */
	void (*free)(struct transport *transport);

	/* A wildcard address covers both families, and devices that appear later. A listener whose
	 * device is removed listens again when it returns. */
	int (*listen)(struct transport *transport, const union address *address,
	              void (*on_connect)(void *owner, struct connect_request *connect_request),
	              void *owner, struct listener **listener, struct failure *failure);
	void (*unlisten)(struct listener *listener);
	/* On any transport of the request's scheme. The request is consumed, on an error too. */
	int (*accept)(struct transport *transport, struct connect_request *connect_request,
	              const struct link_events *events, void *owner, struct link **link,
	              struct failure *failure);
	/* On any thread. */
	void (*refuse)(struct connect_request *connect_request);
	/* `from` may be all zeros. The caller keeps the deadline. */
	int (*dial)(struct transport *transport, const union address *to, const union address *from,
	            const struct link_intro *intro, const struct link_events *events, void *owner,
	            struct link **link, struct failure *failure);

	/* Room for one message of NET_MESSAGE_MAX bytes, or NULL until `writable`. send() takes
	 * what was written there, and must come before any other call on the link. It needs a
	 * credit. A link always has room for its first four messages, the handshake's. */
	void *(*reserve)(struct link *link);
	void (*send)(struct link *link, size_t length);
	/* Lets the peer reach one pool, once it is trusted. Returns 0 or -EINPROGRESS. */
	int (*expose_pool)(struct link *link, struct pool *pool);
	/* Names a buffer for the peer: one in `region`, or with NULL in that pool. `tag` comes back
	 * through `locate`. Only a region gives -EINPROGRESS, or an error. */
	int (*expose)(struct link *link, struct region *region, void *data, uint32_t tag,
	              struct remote_buffer *remote, struct failure *failure);
	/* Ends a region's registrations, and then runs region->forgotten. NULL if it makes none. */
	void (*forget_region)(struct region *region);
	/* Any number may be queued. A message sent after a BULK_TO_CLIENT transfer was queued
	 * arrives after its bytes. */
	void (*transfer)(struct link *link, struct transfer *transfer);

	/* No event comes after this call. By the time of the fence, the peer can reach no local
	 * memory through this link, and every unfinished transfer has had its `done`. Messages
	 * still queued may be lost, and a dialler's are. */
	void (*close)(struct link *link, struct fence *fence);
};

/* Makes one loop's transport. It opens no device and cannot fail: listen() and dial() say why. */
struct transport_maker {
	struct transport *(*make)(void *context, struct loop *loop, struct pool *pool);
	void *context;
};

/* One for each scheme, or NULL where there is no maker. */
void transports_make(struct transport *transports[SCHEME_COUNT],
                     const struct transport_maker makers[SCHEME_COUNT], struct loop *loop,
                     struct pool *pool, uint8_t tos);
void transports_free(struct transport *transports[SCHEME_COUNT]);
