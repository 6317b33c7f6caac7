/* A loop that serves some of the clients' lanes, and what its ops use and count. */
#pragma once

#include "proto/ops.h"
#include "server/config/addresses.h"
#include "server/fs/uring.h"
#include "util/histogram.h"

struct op_counters {
	_Atomic uint64_t count, errors;
	_Atomic uint64_t handed_off; /* to a worker */
	struct histogram latency;
};

struct io_thread {
	struct loop *loop;
	struct uring *uring;                 /* NULL where io_uring is forbidden */
	const struct addresses *addresses;   /* the server's, which ATTACH advertises */
	size_t early_bytes, early_bytes_max; /* of its pool: see write_order.h */
	struct op_counters ops[OP_COUNT];
	_Atomic uint64_t read_bytes, written_bytes;
};
