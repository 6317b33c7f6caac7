/* One ring's queues, on its lane.
 *
 * The program can change any shared byte at any moment. So a call is copied and then checked, and
 * the counts that index the queues are our own. It can also hold a pipe's lock for ever, so a lane
 * only ever polls the pipes. */
#pragma once

#include "ring/jobs.h"
#include "ring/program.h"
#include "util/loop/workers.h"

struct ring {
	/* The owner fills these in, and the first part of `jobs` but for its callbacks. */
	struct shared_parts shared;
	uint32_t depth;
	struct workers *workers;
	/* On the lane, once nothing uses the ring or can reach its memory. */
	void (*ended)(struct ring *ring);
	struct jobs jobs;

	struct ring_header *header;
	uint32_t taken, given, detaches;
	bool is_open, is_armed, is_signalling, is_paused;
	struct watch bell;
	struct poller poller;
	struct task progress;
	struct work signal;
	struct fence fence;
	struct attachment *attachments[RING_FILES_MAX];
};

/* It runs until the program lets go of it or breaks it, or until ring_close(). */
int ring_open(struct ring *ring);
void ring_close(struct ring *ring);
/* Returns the number, and then has taken over the reference. */
int ring_attach(struct ring *ring, struct attachment *attachment);

/* A paused ring takes no call, and comes to rest once it has finished those that it has. */
void ring_set_paused(struct ring *ring, bool is_paused);
bool ring_is_at_rest(const struct ring *ring);
/* At rest, or before ring_open(). */
void ring_serialize(struct archive *archive, struct client *client, struct ring *ring);
