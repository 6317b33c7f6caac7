/* What the handlers share. */
#pragma once

#include "fuse/ops/ops.h"
#include "fuse/reader.h"
#include "fuse/request.h"

/* attributes.c */
void stat_from_attributes(struct stat *stat, const struct attributes *attributes);
void entry_to_kernel(struct mount *mount, struct fuse_entry_param *out, const struct node *node,
                     const struct entry *entry);
double grant_seconds(uint32_t grant_ms);
