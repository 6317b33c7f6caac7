/* Asking for the attributes of what is open, on the cache's behalf. Private to src/client. */
#pragma once

#include "client/call/call.h"

/* Before the lanes run. */
void refresh_init(struct client *client);
/* As a child of the call, whose `done` finds the cache up to date. */
void refresh_file(struct call *parent, struct file *file, bool wants_stable,
                  void (*done)(struct call *));
/* For the `prepare` of a call that could keep the server from opening a file of this node that was
 * opened with no request: one that removes or replaces it, or changes who may read it. */
bool open_files_first(struct call *call, struct node *node);
