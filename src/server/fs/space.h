/* Whether a file is about to run out of room. */
#pragma once

#include "util/base.h"

/* What a session may write between two calls of space_is_short(). */
#define SPACE_CHECK_BYTES (8 * MIB)

/* Whether its file system, or a quota on it, has less left than this many sessions may have
 * answered early. On a worker, which may be switched to the server's credentials. */
bool space_is_short(int fd, unsigned sessions);
