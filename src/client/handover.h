/* A client's part in an upgrade: coming to rest, and being saved and loaded. */
#pragma once

#include "client/client.h"
#include "client/state/state.h"

/* Whether the server answers now. Not on a lane. */
bool client_server_answers(struct client *client);

/* While it is set, the client starts no call of its own accord. */
void client_set_pausing(struct client *client, bool is_pausing);
/* These two are for a lane that is not running. At rest, it has only calls that wait for a lock,
 * which hold nothing and may be made again. */
bool client_lane_is_at_rest(const struct client_lane *lane);
bool client_lane_awaits_server(const struct client_lane *lane);

/* With every lane and the cache at rest. */
void client_save(struct archive *archive, struct client *client);
/* It starts no thread and dials nothing. A client that failed to load cannot be freed. */
int client_load(struct archive *archive, struct client **client, struct failure *failure);
/* Once everything else is loaded, and the client has its kernel. */
int client_resume(struct client *client, struct failure *failure);
