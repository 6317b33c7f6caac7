/* Opening and releasing files. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* With the protocol's OPEN_* flags: the file's I/O bypasses the kernel's cache. */
#define OPEN_DIRECT BIT(31)
/* It may do so, though the program has not asked for that. call->opened->direct says if it will. */
#define OPEN_MAY_BYPASS BIT(30)

/* Both give call->opened and call->keep_pages, or -ESTALE if the kernel must walk its path again.
 * With OPEN_CONTENTS, a small file may be put in the kernel's cache at once. */
void client_open(struct call *call, struct node *node, uint32_t flags);
/* With `name` NULL, the file has none. */
void client_create(struct call *call, struct node *parent, const char *name, uint32_t flags,
                   uint32_t mode, uint32_t umask);
/* Drops the file's locks and closes it, in the background, after the calls that are using it. */
void client_release(struct client_lane *lane, struct file *file);
