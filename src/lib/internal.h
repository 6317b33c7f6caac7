/* The program's side of a ring. This library uses libc alone. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "lib/layout.h"

struct plaitfs_ring {
	struct plaitfs_ring *next;
	bool is_inherited;
	uint64_t id;
	dev_t device;
	/* We hold the bell's reading end too, so that ringing it can raise no SIGPIPE. */
	int bell[2], signal;

	char *memory;
	struct ring_header *header;
	struct ring_layout layout;
	uint32_t depth, queued, submitted, taken;

	bool may_be_writing, awaits_signal, has_ended;
	int64_t checked_ns; /* when the mount was last found alive */
	bool attached[RING_FILES_MAX];
};

/* Publishes the queued calls. With `must_look`, the mount is woken even if there are none. */
void plaitfs_submit(struct plaitfs_ring *ring, bool must_look);
