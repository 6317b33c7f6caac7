/* Reaching into a program through /proc, while its thread waits in an ioctl and so keeps its id.
 * These can wait for that program, so they are for workers. */
#pragma once

#include "lib/layout.h"
#include "util/base.h"

/* Our own mapping and descriptions of what a program has offered. */
struct shared_parts {
	char *memory;
	struct ring_layout layout;
	int memory_fd, bell, signal;
};

/* `parts` comes with its layout. Call shared_parts_close() after an error too. */
int shared_parts_open(struct shared_parts *parts, uint32_t tid, uint32_t uid,
                      const struct ring_setup *setup);
void shared_parts_close(struct shared_parts *parts);
/* For parts whose descriptors were inherited. */
int shared_parts_map(struct shared_parts *parts);

/* Whether the kernel lets the thread read and search whatever the modes say. */
bool program_is_privileged(uint32_t tid);
/* -EXDEV if, as the thread sees it, anything is mounted inside the file system on this device. */
int program_check_mounts(uint32_t tid, dev_t device);
