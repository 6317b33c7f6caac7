/* A mount's part in an upgrade. These are for the thread that started it. */
#pragma once

#include "fuse/mount.h"

/* Stops taking requests, and lets those under way finish. If it returns true, no thread touches the
 * mount until mount_go_on(). Otherwise the mount goes on by itself. */
bool mount_come_to_rest(struct mount *mount, uint64_t timeout_ns);
void mount_go_on(struct mount *mount);
/* At rest. */
void mount_save(struct archive *archive, struct mount *mount);

/* It uses no inherited descriptor, and dials nothing. After an error in either of these, nothing
 * can be freed, and the process must end. */
int mount_load(struct archive *archive, struct mount **mount, struct failure *failure);
/* In place of mount_start(). */
int mount_resume(struct mount *mount, struct failure *failure);
