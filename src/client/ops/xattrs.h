/* Calls on extended attributes. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* With `size` 0 these two give reply.length, and otherwise reply.data. */
void client_getxattr(const struct requester *from, struct node *node, const char *name,
                     size_t size);
void client_listxattr(const struct requester *from, struct node *node, size_t size);
void client_setxattr(const struct requester *from, struct node *node, const char *name,
                     struct span value, uint32_t flags);
void client_removexattr(const struct requester *from, struct node *node, const char *name);

/* Those of chattr. */
void client_set_flags(const struct requester *from, struct node *node, uint32_t flags,
                      uint32_t mask, uint64_t project);
