/* Recognising the kernel's ESTALE retry.
 *
 * Told ESTALE, the kernel walks the path again with no cache and repeats the system call, once: a
 * second ESTALE would reach the program. The retry is not marked, so we remember which threads were
 * told ESTALE, and where their walk then led. Threads outside our PID namespace all have id 0, so
 * theirs cannot be followed, and we see to it that a retry passes its checks. */
#pragma once

#include "client/cache/cache.h"

enum attempt {
	ATTEMPT_FIRST,
	ATTEMPT_RETRY,
	ATTEMPT_EITHER, /* its path has been walked afresh, though perhaps by an earlier call */
};

/* For a call on this node, or on this name in it. It uses up the thread's retry. For
 * ATTEMPT_EITHER, *heard is the last notice that was posted before that walk. */
enum attempt retries_classify(struct client *client, uint32_t tid, const struct node *node,
                              struct span name, uint64_t *heard);
/* The thread is about to be told ESTALE by a call on this node or name. `is_checked` says that its
 * retry is another call whose names are checked, which that of a stat is not. `last_notice` is the
 * server's, or 0. */
void retries_expect(struct client *client, uint32_t tid, const struct node *node, struct span name,
                    bool is_checked, uint64_t last_notice);
bool retries_are_expected(struct client *client, uint32_t tid);
/* A request of the thread's has taken this long, which its retry is given back. */
void retries_note_delay(struct client *client, uint32_t tid, uint64_t delay_ns);
/* `ino` is 0 if the name is missing. Returns false if the name may not be cached. */
bool retries_note_lookup(struct client *client, uint32_t tid, const struct node *parent,
                         struct span name, uint64_t ino);
/* For a thread that the program before us has told ESTALE. */
void retries_adopt(struct client *client, uint32_t tid);

/* A failed lookup makes the kernel drop a directory, with the working directories and mounts below
 * it. So if one is cached there, this returns it as if found, and the error is kept for the
 * thread's request for its attributes, which comes next. */
struct node *retries_defer_error(struct client *client, uint32_t tid, uint32_t uid,
                                 struct node *parent, struct span name, int error);
int retries_take_error(struct client *client, uint32_t tid, uint32_t uid, const struct node *node);
