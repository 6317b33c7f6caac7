/* The handlers of the kernel's requests. */
#pragma once

#include "fuse/libfuse.h"

/* Each fills in its part of libfuse's table. */
void name_ops_add(struct fuse_lowlevel_ops *ops);
void attribute_ops_add(struct fuse_lowlevel_ops *ops);
void directory_ops_add(struct fuse_lowlevel_ops *ops);
void file_ops_add(struct fuse_lowlevel_ops *ops);
void lock_ops_add(struct fuse_lowlevel_ops *ops);
void ring_ops_add(struct fuse_lowlevel_ops *ops);
