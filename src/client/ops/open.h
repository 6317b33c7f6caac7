/* Open files. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"
#include "client/state/node.h"

/* Guarded by the client's lock, but for `id`, `node` and `access`, which never change. */
struct file {
	uint64_t id;
	struct node *node;
	uint32_t access; /* OPEN_READ, OPEN_WRITE, OPEN_EXECUTE and OPEN_APPEND */
	atomic_uint references;
	struct list link;
	bool direct; /* the user's: its I/O bypasses the user's cache */

	/* The server's side of it. */
	unsigned epoch; /* of the incarnation that has it open, or 0 */
	unsigned opens; /* how often it was opened there */
	bool was_sent;  /* so it needs a release */
	uint8_t ticket_length;
	char ticket[TICKET_MAX];
	struct caller opener;
	bool recovering;
	struct list recovery_waiters;

	bool dead;   /* it could not be had back, or its locks could not */
	bool closed; /* a descriptor of it was closed since it last took a lock */
	int error;   /* the first of a write that was answered early */

	uint64_t version; /* of the contents at the open, until file_vouch_for_pages() */
};

/* Both give call->opened. `flags` are OPEN_*. With OPEN_CHECK, they fail with -ESTALE if
 * what the user believes of the node or its path may be outdated. client_open() sets
 * call->pages_are_current if the user may keep the pages that it has, and call->attributes_changed
 * if it must drop the attributes. With OPEN_CONTENTS too, call->reply.data may be the whole of a
 * file that nobody else here has open. */
void client_open(struct call *call, struct node *node, uint32_t flags);
void client_create(struct call *call, struct node *parent, const char *name, uint32_t flags,
                   uint32_t mode, uint32_t umask);
/* Whether the file has changed since the contents that came with this open were read. */
bool client_contents_are_outdated(struct call *call);
/* Drops the file's locks and closes it, in the background, after the calls that are using it. */
void client_release(struct client_lane *lane, struct file *file);

/* The rest is private to src/client. These take the lock if they need it. */

static inline struct file *file_get(struct file *file)
{
	atomic_fetch_add_explicit(&file->references, 1, memory_order_relaxed);
	return file;
}

/* Takes NULL. */
void file_put(struct client_lane *lane, struct file *file);
/* If so, *opens can later tell file_was_forgotten() which open the server has forgotten. */
bool file_is_open(struct client *client, struct file *file, unsigned *opens);
void file_was_forgotten(struct client *client, struct file *file, unsigned opens);

/* These need it held. */
/* Whether the server still has the open that file_is_open() saw. */
bool file_stayed_open(const struct client *client, const struct file *file, unsigned opens);
void file_store_ticket(struct file *file, struct span ticket);
/* The user has finished opening it, so the pages that it caches are no older than the open. */
void file_vouch_for_pages(struct file *file);
/* The error that a write, fsync or close of it must report, or 0. */
int file_write_error(struct file *file);
/* The lane's server has taken bytes that are not on its disk yet. */
void file_note_unsynced(struct client_lane *lane, struct file *file);
void files_free(struct client *client);
