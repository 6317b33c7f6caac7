/* What the kernel can be told only by using the mount: a directory's new name, for getcwd(), and
 * that the export has become read-only or writable. One worker at a time does that. */
#pragma once

#include "fuse/state.h"

/* For struct kernel_ops. */
void follower_wake(void *mount, enum follow what);
/* On the first reader's loop, which also stops mount->follow_timer. */
void follower_start_timer(struct mount *mount);
