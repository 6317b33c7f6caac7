/* Finding objects by no name: for file handles, and for directories that others have moved. */
#pragma once

#include "client/call/call.h"

/* These two give call->found and call->reply.entry. The node may have been forgotten. */
void client_find_number(struct call *call, uint64_t number);
void client_find_parent(struct call *call, struct node *directory);

/* Not on a lane's thread. If the directory with this inode number, or one above it, may have moved,
 * returns its path in the mount, for the caller to free. Otherwise NULL. */
char *client_locate_if_moved(struct client *client, uint64_t ino);
