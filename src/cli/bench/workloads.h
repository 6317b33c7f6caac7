/* The work that plaitfs bench times, in a directory of its own. */
#pragma once

#include <signal.h>

#include "lib/plaitfs.h"
#include "util/base.h"

#define WORKLOAD_DEPTH_MAX 32
#define WORKLOAD_BUFFER_SIZE (8 * MIB)

struct bench {
	int directory;
	struct plaitfs_ring *ring; /* NULL to go through the mount */
	char *buffer;
	uint64_t size_max, time_ns;
	const volatile sig_atomic_t *interrupted;

	/* What has been made so far. */
	uint64_t size;
	unsigned file_count;
};

struct workload {
	const char *name, *title;
	bool is_in_bytes; /* or else it counts calls, or files */
	bool has_ring;
	/* Returns how much it did, or -errno. */
	int64_t (*run)(struct bench *bench);
};

/* In order: later ones read what earlier ones wrote. The last has no name. */
extern const struct workload workloads[];

/* Removes all that they made. */
int workloads_clean_up(const struct bench *bench);
