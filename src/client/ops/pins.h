/* Files that we have removed, and that the kernel still uses with none open: through a bind mount,
 * or an O_PATH descriptor. It says nothing of those, but forgets any other removed file at once. So
 * the server keeps each removed file for a moment, and is then asked to pin those that remain. */
#pragma once

#include "client/call/call.h"

/* Before the cache learns that this name has gone. */
void pins_note_removal(struct client *client, struct node *directory, struct span name);
/* On lane 0, whenever client->upkeep is posted, and again at the time that it returns. */
uint64_t pins_do_what_is_due(struct client *client);
void pins_serialize(struct archive *archive, struct client *client);
void pins_free(struct client *client);
