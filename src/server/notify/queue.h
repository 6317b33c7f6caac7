/* One session's notices, numbered, from when they are posted until the client says that it has
 * them. Any thread may post, and none ever waits for the client: when too many pile up they are
 * discarded, and the client is told that it has missed some.
 *
 * The client also says how far its kernel has dropped what the notices name. Other sessions'
 * barriers wait for that, unless the client is behind: new, or too slow for an earlier barrier. */
#pragma once

#include <pthread.h>

#include "proto/message.h"
#include "util/hash.h"
#include "util/loop/loop.h"

/* The long poll. Its `wake` is posted to its loop, once, when it should call again. */
struct notice_queue_reader {
	struct loop *loop;
	struct post wake;
};

/* `done` is posted to the loop when `left` reaches 0. */
struct countdown {
	atomic_uint left;
	struct loop *loop;
	struct post done;
};

/* Whether a notice takes a name away, and if so whether its cause waits for the client. */
enum name_loss {
	LOSS_NONE,
	LOSS_AWAITED,
	LOSS_UNAWAITED,
};

struct notice_queue {
	atomic_uint references;
	pthread_mutex_t mutex;
	struct list notices; /* in order */
	struct hash unsent;
	unsigned count;
	uint64_t first, acknowledged, last;
	uint64_t missed; /* the number that stands for what was discarded */
	uint64_t last_loss, last_unawaited_loss;
	uint64_t collected_ns;
	struct notice_queue_reader *reader;
	bool closed, is_pausing;
	bool is_awaited; /* a program waits for one that has not been collected */

	_Atomic uint64_t dropped;
	atomic_bool is_behind;
	uint64_t overdue; /* the notice that it must drop to catch up */
	struct list waits;

	/* Kept by holders.c. */
	_Atomic uint64_t name_backoffs_until_ns, unrecorded_names_until_ns;
};

/* With one reference. */
struct notice_queue *notice_queue_new(void);
struct notice_queue *notice_queue_get(struct notice_queue *queue);
void notice_queue_put(struct notice_queue *queue);

/* These return the notice's number. */
uint64_t notice_queue_post(struct notice_queue *queue, const struct notice *notice,
                           enum name_loss loss);
uint64_t notice_queue_post_missed(struct notice_queue *queue);

/* The client has everything up to number `have`, and has dropped up to `dropped`. Returns true if
 * there is nothing more for it to hear or to drop, in which case `reader` waits, and one that was
 * waiting is woken. Unless `may_be_awaited`, the client stays behind. */
bool notice_queue_wait(struct notice_queue *queue, uint64_t have, uint64_t dropped,
                       bool may_be_awaited, struct notice_queue_reader *reader);
/* The last notice after `have` that took a name away with nobody waiting for the client, or 0. */
uint64_t notice_queue_unawaited_loss(struct notice_queue *queue, uint64_t have);

static inline bool notice_queue_is_worth_a_wait(const struct notice_queue *queue, uint64_t number)
{
	return number > queue->dropped && !queue->is_behind;
}

/* Counts down once the client has dropped this notice, or is behind. */
void notice_queue_await(struct notice_queue *queue, uint64_t number, struct countdown *countdown);
/* Unless it has dropped this notice, the client is behind. Returns whether that is news. */
bool notice_queue_give_up(struct notice_queue *queue, uint64_t number);

/* Writes as many notices as fit, and sets the reply's last_notice and flags. */
void notice_queue_collect(struct notice_queue *queue, bool answers_recalls, struct writer *writer,
                          struct file_reply *reply);
/* How long to put off collecting, so that a stream of changes travels in batches: longer with more
 * `sessions`, since each change may go to all. Unless that is 0, `reader` waits for
 * notice_queue_end_pause(), or for a notice that should not wait. */
uint64_t notice_queue_pause(struct notice_queue *queue, struct notice_queue_reader *reader,
                            unsigned sessions);
void notice_queue_end_pause(struct notice_queue *queue, const struct notice_queue_reader *reader);
/* Wakes the reader, and lets none wait again. */
void notice_queue_close(struct notice_queue *queue);
