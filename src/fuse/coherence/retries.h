/* Recognising the kernel's second try at an open.
 *
 * Told ESTALE, the kernel walks the path again with no cache and repeats the system call, once: a
 * second ESTALE would reach the program. That second open is not marked, so we remember which
 * threads were told ESTALE, and which node their walk then led to. Any thread may call these. */
#pragma once

#include "util/base.h"

struct node;

struct retries *retries_new(void);
void retries_free(struct retries *retries);

/* `refused` is the node of a refused open, or NULL for any other request. Nodes are only compared,
 * and need no reference. Returns false if that node is being invalidated: let that end before
 * replying. */
bool retries_expect(struct retries *retries, uint32_t tid, const struct node *refused);
/* The same for a refused creation. */
void retries_expect_creation(struct retries *retries, uint32_t tid);
/* With `found` NULL, the lookup failed. */
void retries_note_lookup(struct retries *retries, uint32_t tid, const struct node *parent,
                         const char *name, const struct node *found);
/* Whether this open, or with NULL this creation, is a second try. */
bool retries_take(struct retries *retries, uint32_t tid, const struct node *node);

/* The kernel ignores the attributes in a reply that crossed an invalidation, so a second try would
 * open the file with its old size. The first of these waits, briefly, until there is none. */
void retries_begin_invalidating(struct retries *retries, const struct node *node);
void retries_end_invalidating(struct retries *retries);
