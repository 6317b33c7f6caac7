/* What each lane counts. */
#pragma once

#include "util/histogram.h"

struct op_stats {
	_Atomic uint64_t count, errors; /* requests sent, and those that failed */
	struct histogram latency;
};
