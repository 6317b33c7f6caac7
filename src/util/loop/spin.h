/* Polling for a moment instead of sleeping, while that pays.
 *
 * Waking a thread costs about as much as a request, so a thread that expects work looks for it
 * again and again, yielding its core in between. On a machine that is busy with other programs,
 * each yield hands one of them a whole time slice, where a sleeper would be woken at once. So when
 * yields come back late, the whole process stops polling for a while. */
#pragma once

#include "util/base.h"

/* Long enough to span what a program does between two calls, and a create on the other side. */
#define SPIN_NS (250 * NS_PER_US)

bool spin_pays(uint64_t now_ns);
/* Returns the time afterwards. */
uint64_t spin_yield(uint64_t now_ns);
