/* Writing some of a range's bytes, and no others. Reading the range and writing it back would undo
 * what a local program wrote in between. */
#pragma once

#include "util/base.h"

/* On a worker. Writes each byte whose bit is set in the mask, lowest bit first. After an error, any
 * of them may have been written. */
int merge_into_file(int fd, uint64_t offset, const char *bytes, const uint8_t *mask, size_t length);
