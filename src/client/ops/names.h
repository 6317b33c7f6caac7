/* Calls on names. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* A call that leads to an object. It also gives reply.entry, as the kernel may cache it. */
struct entry_call {
	struct call call;
	struct node *node; /* with one more lookup, which is undone unless the call is delivered */
	bool is_forced;    /* the kernel may have the inode, and will not check for a crossing */
};

static inline struct node *call_found(const struct call *call)
{
	return container_of(call, struct entry_call, call)->node;
}

/* With -ENOENT, reply.entry.name_grant_ms says for how long that holds. */
void client_lookup(const struct requester *from, struct node *parent, const char *name);
void client_mknod(const struct requester *from, struct node *parent, const char *name,
                  uint32_t mode, uint32_t umask, uint64_t rdev);
void client_mkdir(const struct requester *from, struct node *parent, const char *name,
                  uint32_t mode, uint32_t umask);
void client_symlink(const struct requester *from, struct node *parent, const char *name,
                    const char *target);
void client_link(const struct requester *from, struct node *node, struct node *parent,
                 const char *name);

/* These give nothing. */
void client_unlink(const struct requester *from, struct node *parent, const char *name);
void client_rmdir(const struct requester *from, struct node *parent, const char *name);
void client_rename(const struct requester *from, struct node *parent, const char *name,
                   struct node *new_parent, const char *new_name, uint32_t flags);

/* Steps for the other types of struct entry_call. */
void entry_store_new(struct call *call);
bool entry_conclude(struct call *call);
void entry_fini(struct call *call);
