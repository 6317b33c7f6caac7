/* Threads for calls that may block.
 *
 * Most such calls return within microseconds, and then one warm thread does better than many. So
 * only a few workers take ordinary work at once, and one that has been at its job for a millisecond
 * stops counting as one of them. The pool grows on demand up to its limit, where work waits. */
#pragma once

#include "util/loop/loop.h"

struct workers;

/* Work that names the same strand runs one at a time, in order. */
struct strand {
	bool busy;
	struct list waiting;
};

struct work {
	/* On a worker. If the work has neither loop nor strand, this may free it. */
	void (*run)(struct work *work);
	/* If there is a loop, `done` is posted to it afterwards. */
	struct loop *loop;
	struct post done;
	struct strand *strand;
	bool slow; /* likely to block, so it gets a thread at once */
	struct list link;
};

int workers_new(unsigned thread_limit, struct workers **workers);
/* Waits for all work to finish, and for any that it submits. NULL is allowed. */
void workers_free(struct workers *workers);
/* From any thread. */
void workers_submit(struct workers *workers, struct work *work);
unsigned workers_thread_count(struct workers *workers);

/* Whether this thread is a worker. */
bool thread_may_block(void);

static inline void strand_init(struct strand *strand)
{
	strand->busy = false;
	list_init(&strand->waiting);
}
