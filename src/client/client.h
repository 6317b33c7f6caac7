/* A connection to one export, usable with or without a mount. It runs a thread for each lane. */
#pragma once

#include "client/config.h"
#include "client/connect.h"
#include "client/ops/exchange.h"

struct client;

/* Fills in the defaults. */
void client_config_init(struct client_config *config);

/* Returns once a path is up and the export has answered, or with the cause. Never fork after it. */
int client_new(const struct client_config *config, struct client **client, struct failure *failure);
/* The steps of that, but for connecting. *client is set after an error too. */
int client_make(const struct client_config *config, struct client **client,
                struct failure *failure);
int client_start_lanes(struct client *client, struct failure *failure);
/* Gives writes that were answered early until the timeout to reach the server, and returns how many
 * bytes did not. Then it ends every call with an error, later ones too, and says goodbye. */
size_t client_close(struct client *client, uint64_t timeout_ns);
/* Closes it if need be. No call may be started from now on. */
void client_free(struct client *client);

struct session *client_session(struct client *client);
/* The handle of what was mounted, valid until client_free(). */
struct span client_root(const struct client *client);
/* Whether the server looks at a caller's supplementary groups. */
bool client_sends_groups(const struct client *client);
/* The most that one read or write may move. */
size_t client_io_max(struct client *client);
