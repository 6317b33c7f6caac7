/* The kernel's side of src/client/cache/kernel.h. An invalidation can wait for a lock whose holder
 * waits for one of our replies, so they run on threads of their own. */
#pragma once

#include "fuse/state.h"

int invalidator_start(struct mount *mount);
/* Needs the readers still reading. Afterwards requests pass through with nothing dropped. */
void invalidator_stop(struct mount *mount);
