/* What the handlers share. */
#pragma once

#include "fuse/ops/ops.h"
#include "fuse/reader.h"
#include "fuse/request.h"

/* attributes.c */
void stat_from_attributes(struct stat *stat, const struct attributes *attributes);
void entry_to_kernel(struct fuse_entry_param *out, struct node *node, const struct entry *entry);
double grant_seconds(uint32_t grant_ms);
void quota_ioctl(fuse_req_t req);

/* flags.c: answers every ioctl that is not our own. */
void flags_ioctl(fuse_req_t req, unsigned command, const void *in, size_t in_size);

/* The node that the request being dispatched is about. */
static inline struct node *current_node(void)
{
	return current_reader->node;
}

static inline struct file *file_of(const struct fuse_file_info *info)
{
	return client_file(current_reader->mount->client, info->fh);
}
