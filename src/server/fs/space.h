/* Whether a file is about to run out of room. */
#pragma once

#include "proto/types.h"

/* What a session may write between two calls of space_is_short(). */
#define SPACE_CHECK_BYTES (8 * MIB)

/* Whether its file system, or a quota on it, has less left than this many sessions may have
 * answered early. On a worker, which may be switched to the server's credentials. */
bool space_is_short(int fd, unsigned sessions);
/* On a worker: that of `uid`, or of its group `gid`. -ESRCH or the like if there is no such kind.
 */
int space_get_quota(int fd, uint32_t uid, uint32_t gid, bool of_group, struct quota *quota);
