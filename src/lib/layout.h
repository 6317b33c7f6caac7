/* What a program and a mount share. A library of any release may meet a mount of any other, so a
 * change to this needs a new ioctl.
 *
 * The program makes a memfd and two pipes, and names them in an ioctl. It writes a byte to the bell
 * pipe to wake the mount. The mount wakes it by a futex, or for plaitfs_ring_fd() by a byte in the
 * signal pipe. Each learns of the other's end when a pipe hangs up. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "lib/plaitfs.h"

#define RING_DEPTH_MAX 4096u
#define RING_BUFFER_MAX (UINT64_C(1) << 30)
#define RING_FILES_MAX 4096
#define RING_PATH_MAX 4096u   /* a path is shorter */
#define RING_ALIGNMENT 65536u /* the largest page */

struct ring_setup {
	uint64_t id; /* the answer */
	uint64_t buffer_size;
	uint64_t memory_ino;
	uint32_t depth;
	int32_t memory_fd, bell_fd, signal_fd;
};

enum ring_attach_flag {
	RING_APPEND = 1,
	RING_SYNC_DATA = 2,
	RING_SYNC_ALL = 4,
};

struct ring_attach {
	uint64_t id;
	uint32_t flags;
	int32_t file; /* the answer */
};

#define RING_IOCTL_SETUP _IOWR(0xd7, 0x70, struct ring_setup)
#define RING_IOCTL_ATTACH _IOWR(0xd7, 0x71, struct ring_attach)

enum ring_op {
	RING_READ = 1,
	RING_WRITE,
	RING_READ_FILE,
};

struct ring_call {
	uint64_t tag, offset;
	uint64_t at, length; /* in the buffer */
	int32_t file;
	uint16_t op, path_length;
};

/* The counts wrap. Each is an index into its queue, modulo the capacity. */
struct ring_header {
	_Alignas(64) _Atomic uint32_t calls_queued;
	_Atomic uint32_t results_taken, detaches;
	_Alignas(64) _Atomic uint32_t results_given;

	/* One side sets each, and the other clears it as it wakes that side. */
	_Alignas(64) _Atomic uint32_t wants_bell;
	_Atomic uint32_t wants_signal;
	_Atomic uint32_t wants_results; /* this many, and it is the futex */

	/* The program sets one and counts it in `detaches`. The mount clears it. */
	_Alignas(64) _Atomic uint8_t detached[RING_FILES_MAX];
};

/* Where the parts lie in the memfd, after the header. */
struct ring_layout {
	uint32_t capacity;
	size_t calls, results, paths, buffer, size;
};

/* For a depth and a size that are within their limits. */
static inline struct ring_layout ring_layout_of(uint32_t depth, size_t buffer_size)
{
	struct ring_layout layout = {.capacity = 1, .calls = sizeof(struct ring_header)};

	while (layout.capacity < depth)
		layout.capacity *= 2;
	layout.results = layout.calls + layout.capacity * sizeof(struct ring_call);
	layout.paths = layout.results + layout.capacity * sizeof(struct plaitfs_done);
	layout.buffer =
		(layout.paths + (size_t)layout.capacity * RING_PATH_MAX + RING_ALIGNMENT - 1) /
		RING_ALIGNMENT * RING_ALIGNMENT;
	layout.size = layout.buffer + buffer_size;
	return layout;
}
