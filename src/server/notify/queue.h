/* One session's notices, numbered, from when they are posted until the client says that it has
 * them. Any thread may post, and none ever waits for the client: when too many pile up they are
 * dropped, and the client is told that it has missed some. */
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

struct notice_queue {
	pthread_mutex_t mutex;
	struct list notices; /* in order */
	struct hash unsent;
	unsigned count;
	uint64_t first, acknowledged, last;
	uint64_t missed; /* the number that stands for what was dropped */
	_Atomic uint64_t
		last_move; /* of the last notice that may have changed where a path leads */
	uint64_t collected_ns;
	struct notice_queue_reader *reader;
	bool closed, is_pausing;
	bool is_awaited; /* a program waits for one that has not been collected */
};

void notice_queue_init(struct notice_queue *queue);
void notice_queue_fini(struct notice_queue *queue);

/* With `moves_paths`, a directory or a symbolic link may have lost its name. */
void notice_queue_post(struct notice_queue *queue, const struct notice *notice, bool moves_paths);
void notice_queue_post_missed(struct notice_queue *queue);

/* The client has everything up to number `have`. Returns true if there is no
 * more, in which case `reader` waits, and one that was waiting is woken. */
bool notice_queue_wait(struct notice_queue *queue, uint64_t have,
                       struct notice_queue_reader *reader);
/* The notice that a client must have, beyond `have`, to know of every path that has changed; or 0.
 */
uint64_t notice_queue_unheard_move(struct notice_queue *queue, uint64_t have);
/* Writes as many notices as fit, and sets the reply's last_notice and flags. */
void notice_queue_collect(struct notice_queue *queue, struct writer *writer,
                          struct file_reply *reply);
/* How long to put off collecting, so that a stream of changes travels in batches: longer with more
 * `sessions`, since each change may go to all. Unless that is 0, `reader` waits for
 * notice_queue_end_pause(), or for a notice that should not wait. */
uint64_t notice_queue_pause(struct notice_queue *queue, struct notice_queue_reader *reader,
                            unsigned sessions);
void notice_queue_end_pause(struct notice_queue *queue, const struct notice_queue_reader *reader);
/* Wakes the reader, and lets none wait again. */
void notice_queue_close(struct notice_queue *queue);
