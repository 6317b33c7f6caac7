/* Asking for the attributes of what is open, on the cache's behalf. Private to src/client. */
#pragma once

#include "client/call/call.h"

/* Before the lanes run. */
void refresh_init(struct client *client);
/* For a new call. `file` is NULL for a directory. Its `done` finds the cache up to date. */
void refresh_node(struct call *call, struct node *node, struct file *file);
/* A `prepare` for a call that could keep the server from opening a file that was opened with no
 * request: one that removes or replaces it, or changes who may read it. */
bool open_files_first(struct call *call);
