/* Writing some of a range's bytes, and no others. Reading the range and writing it back would undo
 * what a local program wrote in between. */
#pragma once

#include "proto/ops.h"

/* How many of the file's bytes the data of an OP_MERGE covers. */
static inline uint32_t merge_length(struct span chunks)
{
	return (uint32_t)((uint64_t)chunks.length * 8 / 9);
}

/* On a worker. After an error, any of the bytes may have been written. */
int merge_into_file(int fd, uint64_t offset, struct span chunks);
