/* Threads for calls that may block.
 *
 * Most such calls return within microseconds, and then one warm thread does better than many. So
 * only a few workers take ordinary work at once, and one that has been at its job for a millisecond
 * stops counting as one of them. The pool grows on demand up to its limit, where work waits.
 * Queues take turns, so nobody's backlog delays another's work. */
#pragma once

#include "util/loop/loop.h"

struct workers;

/* Work that names the same strand runs one at a time, in order. */
struct strand {
	bool busy;
	struct list waiting;
};

/* Work that may hang together. It gets a thread only while it has fewer than are free. */
struct work_group {
	unsigned running;
};

/* One party's work, which starts in order. It must outlive that, as must its group. */
struct work_queue {
	struct work_group *group; /* may be NULL */
	struct work_backlog {
		struct list waiting, link;
	} backlogs[2]; /* by `slow` */
};

struct work {
	/* On a worker. If the work has neither loop nor strand, this may free it. */
	void (*run)(struct work *work);
	/* If there is a loop, `done` is posted to it afterwards. */
	struct loop *loop;
	struct post done;
	struct strand *strand;
	struct work_queue *queue; /* NULL for the pool's own; only work with a loop may name one */
	bool slow;                /* likely to block, so it gets a thread at once */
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

void work_queue_init(struct work_queue *queue, struct work_group *group);

static inline void strand_init(struct strand *strand)
{
	strand->busy = false;
	list_init(&strand->waiting);
}
