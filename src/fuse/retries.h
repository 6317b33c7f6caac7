/* Recognising the kernel's second try at an open.
 *
 * Told ESTALE, the kernel walks the path again with no cache and repeats the system call, once: a
 * second ESTALE would reach the program. That second open is not marked, so we remember which
 * threads were told ESTALE, and which node their walk then led to. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "util/hash.h"
#include "util/list.h"

struct node;

struct retries {
	pthread_mutex_t lock;
	struct hash by_thread;
	struct list oldest_first;
	atomic_bool any;
};

void retries_init(struct retries *retries);
void retries_fini(struct retries *retries);

/* Nodes are only compared, and need no reference. */
void retries_expect(struct retries *retries, uint32_t tid, const struct node *refused);
/* With NULL, the walk has failed and no open will follow. */
void retries_note_lookup(struct retries *retries, uint32_t tid, const struct node *found);
/* Whether this open is a second try. */
bool retries_take(struct retries *retries, uint32_t tid, const struct node *node);
