/* Opening and releasing files. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* Both give call->opened. `flags` are OPEN_*. With OPEN_CHECK, they fail with -ESTALE if
 * what the user believes of the node or its path may be outdated. client_open() sets
 * call->pages_are_current if the user may keep the pages that it has, and call->attributes_changed
 * if it must drop the attributes. With OPEN_CONTENTS too, call->reply.data may be the whole of a
 * file that nobody else here has open. */
void client_open(struct call *call, struct node *node, uint32_t flags);
void client_create(struct call *call, struct node *parent, const char *name, uint32_t flags,
                   uint32_t mode, uint32_t umask);
/* Whether the file has changed since the contents that came with this open were read. */
bool client_contents_are_outdated(struct call *call);
/* Drops the file's locks and closes it, in the background, after the calls that are using it. */
void client_release(struct client_lane *lane, struct file *file);
