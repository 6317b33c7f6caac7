/* Bringing a session up: the first path, the root, and the paths that the server names. */
#pragma once

#include "client/config.h"
#include "proto/message.h"

struct client;

int client_connect(struct client *client, const struct client_config *config,
                   struct failure *failure);
/* Why RDMA is not in use, or an empty text if it is. */
void client_rdma_problem(struct client *client, struct failure *problem);
/* Why the mount is of no use though it may be connected, or "". */
void client_problem(struct client *client, struct failure *problem);
