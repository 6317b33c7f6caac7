/* Calls on names and attributes. See call.h for how calls run. Those that lead to an object give
 * call->found and call->reply.entry; those about attributes give call->reply.entry.attributes. */
#pragma once

#include "client/call/call.h"

/* With -ENOENT, call->reply.entry.name_grant_ms says for how long that holds. */
void client_lookup(struct call *call, struct node *parent, const char *name);
void client_getattr(struct call *call, struct node *node);
/* `file` is NULL unless the program used a descriptor. */
void client_setattr(struct call *call, struct node *node, struct file *file,
                    const struct change *change);
void client_readlink(struct call *call, struct node *node);
void client_statfs(struct call *call, struct node *node);
void client_access(struct call *call, struct node *node, uint32_t mode);
void client_quota(struct call *call, struct node *node);

void client_mknod(struct call *call, struct node *parent, const char *name, uint32_t mode,
                  uint32_t umask, uint64_t rdev);
void client_mkdir(struct call *call, struct node *parent, const char *name, uint32_t mode,
                  uint32_t umask);
void client_symlink(struct call *call, struct node *parent, const char *name, const char *target);
void client_link(struct call *call, struct node *node, struct node *parent, const char *name);
void client_unlink(struct call *call, struct node *parent, const char *name);
void client_rmdir(struct call *call, struct node *parent, const char *name);
void client_rename(struct call *call, struct node *parent, const char *name,
                   struct node *new_parent, const char *new_name, uint32_t flags);

/* Private to src/client, with its lock held: records the entry that the call has made. */
void names_store_new_entry(struct call *call);
