/* Files that we have removed, and that the kernel still uses with none open: through a bind mount,
 * or an O_PATH descriptor. It says nothing of those, but forgets any other removed file at once. So
 * the server keeps each removed file for a moment, and is then asked to hold those that remain. */
#pragma once

#include "client/call/call.h"

/* With the client's lock held, when a name of the node has gone. Takes NULL. */
void holds_note_removal(struct client *client, struct node *node);
/* On lane 0, whenever client->upkeep is posted, and again at the time that it returns. */
uint64_t holds_do_what_is_due(struct client *client);
void holds_carry(struct archive *archive, struct client *client);
void holds_free(struct client *client);
