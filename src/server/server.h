/* The file server: all that plaitfsd is, but for its signals. One to a process.
 *
 * The main loop listens, reads the kernel's change events and does maintenance. Each I/O thread is
 * a loop that serves some of the clients' lanes. Workers make the calls that may wait for the disk.
 */
#pragma once

#include "server/ops/io_thread.h"
#include "server/session/session.h"

struct server {
	struct loop *main_loop;
	struct io_thread *io_threads;
	struct loop **loops; /* the I/O threads' */
	unsigned io_thread_count;
	struct workers *workers;
	struct service_ops service_ops; /* their owner is `sessions` */
	struct service *service;
	struct addresses addresses;

	bool has_served;
	char *state_dir;
	struct state state;
	struct descriptors descriptors;
	struct name_cache name_cache;
	struct sessions sessions;

	struct timer maintenance_timer;
	struct work maintenance;
};

/* Takes over the settings, even if it fails. It drops capabilities, so no other thread may exist
 * yet. Once it returns the server is listening, and serves while `main_loop` runs. */
int server_new(struct settings *settings, struct loop *main_loop, struct server **server,
               struct failure *failure);
/* Puts new settings in force, and takes them over even if it fails. One worker at a time. */
int server_reload(struct server *server, struct settings *settings, struct failure *failure);
/* Lets running calls finish, ends every session, and then stops the main loop. */
void server_stop(struct server *server);
/* Once the main loop has stopped. */
void server_free(struct server *server);
