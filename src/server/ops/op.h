/* One request on its way through a handler.
 *
 * A handler fills in `reply` and returns 0, -errno or -STATUS_*. One whose row in the table says so
 * is tried on the loop first. There it must not wait for the disk: it returns WOULD_BLOCK, having
 * changed nothing, and runs again on a worker. The objects in the op are put after each run. */
#pragma once

#include "server/fs/credentials.h"
#include "server/fs/fd.h"
#include "server/ops/io_thread.h"
#include "server/session/access.h"
#include "server/session/session.h"

struct early_write {
	struct list link;
	struct post wake;
	struct timer patience;
};

struct barrier {
	struct recall *recalls;
	unsigned count;
	struct countdown countdown;
	struct timer deadline;
};

struct server_op {
	struct service_call *net;
	struct sessions *sessions;
	struct io_thread *io_thread;
	struct server_session *session;
	struct rights rights;
	uint64_t began_ns;
	struct cost cost;
	uint64_t charged_ns; /* up to when its time is in the cost */
	struct usage *user;  /* NULL if it is for none */

	struct file_request request;
	struct file_reply reply;
	struct actor actor;
	uint64_t name_changes; /* in the directory, before a name was looked up there */
	/* Where the reply's data goes. The handler sets reply.data.length. */
	char *room;
	uint32_t room_size;
	uint8_t handle[HANDLE_MAX], ticket[TICKET_SIZE];

	struct object node, node2, child, child2;
	struct open_file *file, *file2; /* NULL if the request names none, or it is not open */

	int result;
	uint32_t moved;        /* the bytes that a read or write has done so far */
	uint64_t writes_ended; /* on its file, when a write last looked at the size */
	struct work work;
	union {
		struct early_write early;
		struct uring_job job;
		struct barrier barrier;
		struct {
			struct notice_queue_reader reader;
			struct timer pause;
		};
	};
};

/* For the `serve` of struct service_ops, which needs a scratch_size of sizeof(struct server_op). */
void op_serve(struct io_thread *io_thread, struct service_call *net);
/* On the op's loop, for a handler that returned UNDER_WAY: replies, or with WOULD_BLOCK hands the
 * call to a worker. */
void op_continue(struct server_op *op, int result);
