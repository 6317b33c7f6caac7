/* The RDMA transport, and what it knows of this machine's ports and locked memory. */
#pragma once

#include "net/transport.h"
#include "util/address/subnet.h"

#define RDMA_PORTS_MAX 32u

/* For a struct transport_maker. It takes no context. */
struct transport *transport_rdma_new(void *context, struct loop *loop, struct pool *pool);

struct rdma_port_info {
	char device[LINK_DEVICE_MAX];
	unsigned port;
	bool active;
	bool is_reliable;   /* it has reliable connections, without which it is of no use */
	const char *fabric; /* "InfiniBand", "RoCE" or "iWARP" */
	char interface[16]; /* the network interface, or empty */
	unsigned mtu;
	/* Those of its interfaces, VLANs and bond, but not IPv6 link-local ones. */
	struct subnet addresses[8];
	unsigned address_count;
};

/* Fills in at most `capacity` of this machine's RDMA ports, and returns how many. May block. */
unsigned transport_rdma_ports(struct rdma_port_info *ports, unsigned capacity);

/* The bytes that this process may lock, or SIZE_MAX. It raises the soft limit to the hard one. */
size_t transport_rdma_lock_limit(void);
/* The size for each of `pool_count` pools: `wanted`, or less if RLIMIT_MEMLOCK would not let every
 * device or path register them all, `extra_registrations` more times over, beside the connections'
 * own buffers. If not even `least` fits it returns `wanted`, and RDMA fails naming the limit. */
size_t transport_rdma_pool_size(size_t wanted, size_t least, unsigned pool_count, unsigned paths,
                                unsigned extra_registrations);

/* What the RDMA transport has asked of its devices since the process began. Unlike timings, these
 * counts are the same on every fabric, emulated or not. */
struct rdma_counts {
	uint64_t sends, reads, writes; /* work requests on send queues */
	uint64_t inline_sends;         /* those of the sends that the device need not fetch */
	uint64_t receives;             /* work requests on receive queues */
	uint64_t doorbells;            /* calls that posted to a send queue */
	uint64_t completions;
	uint64_t wakeups; /* events read from completion channels */
};

/* From any thread. */
void transport_rdma_counts(struct rdma_counts *counts);
/* Whether the limit leaves room to register a region of this size with every path. If so, that
 * room is taken until *bytes is given back. May block. */
bool transport_rdma_pin(size_t size, size_t *bytes);
void transport_rdma_unpin(size_t bytes);
