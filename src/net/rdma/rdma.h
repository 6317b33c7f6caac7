/* What the RDMA transport has asked of its devices since the process began. Unlike timings, these
 * counts are the same on every fabric, emulated or not. */
#pragma once

#include <stdint.h>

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
