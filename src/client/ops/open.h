/* Opening and releasing files. See call.h for how calls run. */
#pragma once

#include "client/ops/names.h"

/* With the protocol's OPEN_* flags: the file's I/O bypasses the kernel's cache. */
#define OPEN_DIRECT BIT(31)
/* It may do so, though the program has not asked for that. The file's `direct` says if it will. */
#define OPEN_MAY_BYPASS BIT(30)
/* The kernel opens the file for itself, by no path, and would not try again. */
#define OPEN_BY_KERNEL BIT(29)

struct open_call {
	struct entry_call entry;
	struct file *file; /* which is released unless the call is delivered */
	bool keeps_pages;  /* that the kernel has of it */
	bool may_bypass, awaits_drops, had_set_id;
};

static inline struct open_call *call_opened(struct call *call)
{
	return container_of(call, struct open_call, entry.call);
}

/* Both fail with -ESTALE if the kernel must walk its path again. With OPEN_CONTENTS, a small file
 * may be put in the kernel's cache at once. */
void client_open(const struct requester *from, struct node *node, uint32_t flags);
/* With `name` NULL, the file has none. */
void client_create(const struct requester *from, struct node *parent, const char *name,
                   uint32_t flags, uint32_t mode, uint32_t umask);
/* Drops the file's locks and closes it, in the background, after the calls that are using it. */
void client_release(struct client_lane *lane, struct file *file);
