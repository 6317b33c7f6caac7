/* The file server: all that plaitfsd is, but for its signals. One to a process.
 *
 * The main loop listens, reads the kernel's change events and does maintenance. Each I/O thread is
 * a loop that serves some of the clients' lanes. Workers make the calls that may wait for the disk.
 */
#pragma once

#include "net/service/service.h"
#include "server/config/addresses.h"
#include "server/fs/export_table.h"
#include "server/fs/uring.h"
#include "server/notify/watches.h"
#include "server/state/grace.h"
#include "server/state/reply_caches.h"
#include "util/histogram.h"

struct op_counters {
	_Atomic uint64_t count, errors;
	_Atomic uint64_t handed_off; /* to a worker */
	struct histogram latency;
};

struct io_thread {
	struct loop *loop;
	struct uring *uring; /* NULL where io_uring is forbidden */
	struct op_counters ops[OP_COUNT];
	_Atomic uint64_t read_bytes, written_bytes;
};

struct server {
	struct loop *main_loop;
	struct io_thread *io_threads;
	struct loop **loops; /* the I/O threads' */
	unsigned io_thread_count;
	struct workers *workers;
	struct service *service;
	struct addresses addresses;

	pthread_mutex_t export_table_mutex; /* also guards the sessions' keys and addresses */
	struct export_table *export_table;

	char *state_dir;
	struct state state;
	struct reply_caches reply_caches;
	struct grace grace;

	struct file_budget file_budget;
	struct descriptors descriptors;
	struct name_cache name_cache;
	struct interests interests;
	struct watches watches;
	_Atomic(struct server_session *) deferred; /* see server_session_end() */

	struct timer maintenance_timer;
	struct work maintenance;
};

/* Takes over the settings, even if it fails. It drops capabilities, so no other thread may exist
 * yet. Once it returns the server is listening, and serves while `main_loop` runs. */
int server_new(struct settings *settings, struct loop *main_loop, struct server **server,
               struct failure *failure);
/* Lets running calls finish, ends every session, and then stops the main loop. */
void server_stop(struct server *server);
/* Once the main loop has stopped. */
void server_free(struct server *server);
