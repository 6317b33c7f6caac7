/* Taking an inode's lock, for which the kernel has no notification.
 *
 * A worker asks to remove an extended attribute of the file, through the mount itself.
 * vfs_removexattr() has the lock until that request is answered, and checks no permission for a
 * name that begins with "system.". */
#pragma once

#include "client/cache/kernel.h"
#include "fuse/state.h"

#define LOCKER_XATTR "system.plaitfs.inode_lock"

/* For struct kernel_ops. */
enum locking locker_poll(void *mount, struct node *node, bool *has_started);
