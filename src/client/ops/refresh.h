/* Asking for the attributes of what is open, on the cache's behalf. Private to src/client. */
#pragma once

#include "client/call/call.h"

/* Before the lanes run. */
void refresh_init(struct client *client);
/* For a new call. `file` is NULL for a directory. Its `done` finds the cache up to date. */
void refresh_node(struct call *call, struct node *node, struct file *file);
