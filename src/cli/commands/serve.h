/* The process that serves a mount, until it is unmounted or signalled. These return its status. */
#pragma once

#include "fuse/mount.h"

/* `report_fd` is -1 in the foreground. */
int serve_mount(struct mount_config *config, int report_fd);
/* In the program that an upgrade has started. */
int serve_inherited_mount(void);
