/* Calls on what an inode says about itself. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* These two give reply.entry.attributes, as the kernel may cache them. With `needs_size`, the
 * kernel is about to use its own idea of the size. `file` is NULL unless a descriptor was used. */
void client_getattr(const struct requester *from, struct node *node, bool needs_size);
void client_setattr(const struct requester *from, struct node *node, struct file *file,
                    const struct change *change);

void client_readlink(const struct requester *from, struct node *node);
/* For OP_STATFS, OP_ACCESS, OP_QUOTA and OP_GETFLAGS, whose replies are passed on as they are. */
void client_query(const struct requester *from, enum op op, struct node *node, uint32_t flags);

/* For a `conclude`: cache_await_size() and cache_show_or_await() for the call's reply. The second
 * returns false if it waits. */
bool attributes_await_size(struct call *call, struct node *node);
bool attributes_conclude(struct call *call, struct node *node, enum showing how);
