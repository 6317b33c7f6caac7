/* Adds paths to the addresses that a server names. */
#pragma once

#include "net/session/session.h"
#include "proto/types.h"

/* `urls` has a line for each, and the server was reached at `known`. Returns what to say if no RDMA
 * path comes of it. May block. */
const char *discover_paths(struct session *session, const union address *known, struct span urls);
