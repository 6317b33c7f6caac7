#include "util/loop/spin.h"

#include <sched.h>
#include <stdatomic.h>

#define LATE_NS (700 * NS_PER_US)
/* A late yield this soon after a pause means that the machine is still busy. */
#define AGAIN_NS (20 * NS_PER_MS)
#define PAUSE_FIRST_NS (2 * NS_PER_MS)
#define PAUSE_MAX_NS (512 * NS_PER_MS)

static _Atomic uint64_t resume_ns, pause_ns;

bool spin_pays(uint64_t now_ns)
{
	return now_ns >= atomic_load_explicit(&resume_ns, memory_order_relaxed);
}

uint64_t spin_yield(uint64_t now_ns)
{
	sched_yield();

	uint64_t after_ns = monotonic_ns();

	if (after_ns - now_ns > LATE_NS && spin_pays(now_ns)) {
		pause_ns = now_ns < resume_ns + AGAIN_NS ? MIN(pause_ns * 4, PAUSE_MAX_NS)
		                                         : PAUSE_FIRST_NS;
		resume_ns = after_ns + pause_ns;
	}
	return after_ns;
}
