/* One raw request. */
#pragma once

#include "proto/message.h"

struct client;

/* Sends one request just as it is, and waits: for tools, and for tests of the server. Not on a
 * lane's thread. Returns 0 if a sound reply came, whatever its status. The reply's handle, ticket
 * and data are put in `buffer`, which needs request->length + EXCHANGE_SLACK bytes. */
#define EXCHANGE_SLACK (HANDLE_MAX + TICKET_MAX + INLINE_DATA_MAX)
int client_exchange(struct client *client, const struct file_request *request,
                    struct file_reply *reply, void *buffer);
/* The same, but it gives up after a time, unless that is 0. */
int client_exchange_within(struct client *client, const struct file_request *request,
                           struct file_reply *reply, void *buffer, uint64_t timeout_ns);
