/* A connection to one export, usable with or without a mount. It runs a thread for each lane. */
#pragma once

#include "net/session/session.h"
#include "proto/message.h"

struct client;

enum cache_mode {
	CACHE_AUTO,
	CACHE_NONE,
	CACHE_STATIC
};

struct client_config {
	const char *target; /* "/EXPORT[/SUBDIR]" */
	struct key key;
	const struct url *paths; /* resolved */
	unsigned path_count;
	bool discover; /* add the addresses that the server names */
	enum policy policy;
	unsigned lane_count, heartbeat_ms, path_timeout_ms, outage_timeout_ms;
	int max_reconnects;
	enum cache_mode cache;
};

/* Fills in the defaults. */
void client_config_init(struct client_config *config);

/* Returns once a path is up and the export has answered, or with the cause. Never fork after it. */
int client_new(const struct client_config *config, struct client **client, struct failure *failure);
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
/* Why RDMA is not in use, or an empty text if it is. */
void client_rdma_problem(struct client *client, struct failure *problem);

/* Sends one request just as it is, and waits: for tools, and for tests of the server. Not on a
 * lane's thread. Returns 0 if a sound reply came, whatever its status. The reply's handle, ticket
 * and data are put in `buffer`, which needs request->length + EXCHANGE_SLACK bytes. */
#define EXCHANGE_SLACK (HANDLE_MAX + TICKET_MAX + INLINE_DATA_MAX)
int client_exchange(struct client *client, const struct file_request *request,
                    struct file_reply *reply, void *buffer);
