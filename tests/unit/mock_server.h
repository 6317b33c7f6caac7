/* A server on loopback that speaks the network protocol truly, and gives whatever file replies a
 * test wants. It has one client, whose typed calls the test runs one at a time. */
#pragma once

#include "client/call/call.h"
#include "net/service/service.h"

/* Runs on the server's thread, with a plausible reply filled in. It may change that and return
 * false, or call service_reply() itself and return true. */
extern bool (*mock_answer)(struct service_call *call, const struct file_request *request,
                           struct file_reply *reply);

/* The outcome of a call. Its spans keep only their lengths. */
struct outcome {
	int error;
	struct file_reply reply;
	struct node *found;
	struct file *opened;
};

struct client *mock_start(void);
void mock_stop(void);
/* Has `start` begin a call on the client's lane, and waits for its end. */
struct outcome mock_run(void (*start)(const struct requester *from));
