/* Extended attributes, of which the kernel caches only ACLs, and not even those of a mount's root.
 * Ours last as long as the node's attributes.  */
#pragma once

#include "client/cache/cache.h"

/* Answers a GETXATTR or LISTXATTR if it can. The reply's data is for the caller to free. */
bool xattrs_find(struct client *client, struct node *node, const struct file_request *request,
                 int *error, struct file_reply *reply);
void xattrs_store(struct client *client, struct node *node, const struct file_request *request,
                  int error, const struct file_reply *reply, struct asked asked);
