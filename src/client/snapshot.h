/* Saving and loading a client's nodes, open files and locks. No other thread may touch them. */
#pragma once

#include "client/state/state.h"

void snapshot_serialize(struct archive *archive, struct client *client);
/* Once all that refers to a node has been loaded. */
void snapshot_loaded(struct client *client);
