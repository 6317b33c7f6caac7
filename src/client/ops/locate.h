/* Finding objects by no name: for file handles, and for directories that others have moved. */
#pragma once

#include "client/ops/names.h"

/* These two are each a struct entry_call. The node may have been forgotten. */
void client_find_number(const struct requester *from, uint64_t number);
void client_find_parent(const struct requester *from, struct node *directory);

/* Not on a lane's thread. If the directory with this inode number, or one above it, may have moved,
 * returns its path in the mount, for the caller to free. Otherwise NULL. */
char *client_locate_if_moved(struct client *client, uint64_t ino);
