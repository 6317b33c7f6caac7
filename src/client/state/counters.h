/* What each lane counts. */
#pragma once

#include "util/histogram.h"

#define STATS_CALLERS_MAX 64

struct op_stats {
	_Atomic uint64_t count, errors; /* requests sent, and those that failed */
	struct histogram latency;
};

/* Totals for one thread of one program, since it became one of the recently busy. */
struct caller_stats {
	uint32_t tid, uid;
	uint64_t requests, bytes;
};
