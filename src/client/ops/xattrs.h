/* Calls on extended attributes. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* With `size` 0 these two give call->reply.length, and otherwise call->reply.data. */
void client_getxattr(struct call *call, struct node *node, const char *name, size_t size);
void client_listxattr(struct call *call, struct node *node, size_t size);
void client_setxattr(struct call *call, struct node *node, const char *name, struct span value,
                     uint32_t flags);
void client_removexattr(struct call *call, struct node *node, const char *name);

/* Those of chattr. The first gives call->reply.flags and call->reply.project. */
void client_get_flags(struct call *call, struct node *node);
void client_set_flags(struct call *call, struct node *node, uint32_t flags, uint32_t mask,
                      uint64_t project);
