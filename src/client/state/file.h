/* Open files. Unless a function says otherwise, call it with its node's lock held. */
#pragma once

#include "client/state/node.h"

/* Guarded by its node's lock. The ids, `node`, `access` and the two flags below never change. */
struct file {
	uint64_t id; /* for the server */
	uint64_t fh; /* for the kernel */
	struct node *node;
	uint32_t access; /* OPEN_READ, OPEN_WRITE, OPEN_EXECUTE, OPEN_APPEND and NO_ATIME */
	atomic_uint references;
	struct list link, node_link;
	bool direct;      /* its I/O bypasses the kernel's cache */
	bool is_buffered; /* the server writes it to a local page cache */

	/* The server's side of it. */
	unsigned epoch; /* of the incarnation that has it open, or 0 */
	unsigned opens; /* how often it was opened there */
	bool was_sent;  /* so it needs a release */
	uint8_t ticket_length;
	char ticket[TICKET_MAX];
	struct caller opener;
	bool recovering;
	struct list recovery_waiters;

	bool dead;        /* it could not be had back, or its locks could not */
	bool closed;      /* a descriptor of it was closed since it last took a lock */
	bool is_released; /* by the kernel, though a ring may still have it */
	bool near_full;   /* so its writes wait for the server */
	int error;        /* the first of a write that was answered early */

	uint64_t written_ns; /* when a small write last had its turn */
	uint64_t version;    /* of the contents at the open, until the kernel uses the file */
};

/* `flags` are OPEN_*. It has one reference, and no node yet. */
struct file *file_new(struct client *client, const struct caller *caller, uint32_t flags);
/* These two need the client's lock, and take the node's. */
void file_attach(struct client *client, struct file *file, struct node *node);
/* Drops a reference. After the last, the file is in no list, and is to be freed. */
bool file_detach_if_last(struct client *client, struct file *file);
/* With no lock held but perhaps the client's. */
void file_free(struct client *client, struct file *file);

static inline bool file_is_mappable(const struct file *file)
{
	return (file->access & OPEN_READ) && (file->access & OPEN_WRITE);
}

static inline bool file_is_first_of_node(const struct file *file)
{
	return file->node->activity->files.next == &file->node_link;
}

/* Whether a mapping could change its pages. */
static inline bool node_is_mappable(const struct node *node)
{
	return node->activity && node->activity->mappable_count;
}

/* It needs no lock. file_put() is in call.h, since it may send a release. */
static inline struct file *file_get(struct file *file)
{
	atomic_fetch_add_explicit(&file->references, 1, memory_order_relaxed);
	return file;
}

/* Whether the server still has the open that file_is_open() saw. */
bool file_stayed_open(const struct client *client, const struct file *file, unsigned opens);
void file_store_ticket(struct file *file, struct span ticket);
/* The error that a write, fsync or close of it must report, or 0. */
int file_write_error(struct file *file);
/* The lane's server has taken bytes that are not on its disk yet. */
void file_note_unsynced(struct client_lane *lane, struct file *file);

/* Loading takes no reference. Returns whether all is well. */
bool file_serialize_pointer(struct archive *archive, struct client *client, struct file **file);
/* Loading allocates the groups. */
void caller_serialize(struct archive *archive, struct caller *caller);

/* The rest take what locks they need. */

/* A file that the kernel has open. */
struct file *client_file(struct client *client, uint64_t fh);
/* *opens can later tell file_was_forgotten() which open the server has forgotten. */
bool file_is_open(struct client *client, struct file *file, unsigned *opens);
void file_was_forgotten(struct client *client, struct file *file, unsigned opens);
