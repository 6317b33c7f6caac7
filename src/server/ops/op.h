/* One request on its way through a handler.
 *
 * A handler fills in `reply` and returns 0, -errno or -STATUS_*. One whose row in the table says so
 * is tried on the loop first. There it must not wait for the disk: it returns WOULD_BLOCK, having
 * changed nothing, and runs again on a worker. The objects in the call are put after each run. */
#pragma once

#include "server/fs/fd.h"
#include "server/server.h"
#include "server/session/access.h"

struct call {
	struct service_call *net;
	struct server *server;
	struct shift *shift;
	struct tenant *tenant;
	struct rules rules;
	uint64_t began_ns;

	struct file_request request;
	struct file_reply reply;
	/* Where the reply's data goes. The handler sets reply.data.length. */
	char *room;
	uint32_t room_size;
	uint8_t handle[HANDLE_MAX], ticket[TICKET_SIZE];

	struct object node, node2, child, child2;
	struct open_file *file, *file2; /* NULL if the request names none, or it is not open */

	int result;
	uint32_t moved; /* the bytes that a read or write has done so far */
	struct work work;
	union {
		struct ring_job job;
		struct {
			struct mailbox_reader reader;
			struct timer pause;
		};
	};
};

/* The `serve` of struct service_ops. It needs a scratch_size of sizeof(struct call). */
void call_serve(void *server, struct service_call *net);
/* On the call's loop, for a handler that returned UNDER_WAY: replies, or with WOULD_BLOCK hands the
 * call to a worker. */
void call_continue(struct call *call, int result);
