/* Agreeing with the kernel on what it does and what we do. */
#pragma once

#include "fuse/state.h"

void negotiate_ops_add(struct fuse_lowlevel_ops *ops);
/* Answers the kernel's first request, before any reader reads. */
int negotiate(struct mount *mount, struct failure *failure);
/* Deepens read-ahead if we are allowed to. */
void negotiate_read_ahead(dev_t device);

bool kernel_expires_names(const struct mount *mount);
/* Whether a file that bypasses the page cache can still be mapped. */
bool kernel_maps_direct_files(const struct mount *mount);
