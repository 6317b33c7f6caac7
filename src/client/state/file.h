/* Open files. Unless a function says otherwise, call it with the client's lock held. */
#pragma once

#include "client/state/node.h"

/* Guarded by the client's lock, but for the ids, `node` and `access`, which never change. */
struct file {
	uint64_t id; /* for the server */
	uint64_t fh; /* for the user */
	struct node *node;
	uint32_t access; /* OPEN_READ, OPEN_WRITE, OPEN_EXECUTE, OPEN_APPEND and NO_ATIME */
	atomic_uint references;
	struct list link, node_link;
	bool direct;      /* its I/O bypasses the kernel's cache */
	bool is_buffered; /* the server writes it to a local page cache */
	bool bypasses;    /* by our choice, so it must behave as if it did not */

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
	bool is_released; /* by the user, though a ring may still have it */
	bool near_full;   /* so its writes wait for the server */
	int error;        /* the first of a write that was answered early */

	uint64_t written_ns; /* when a small write last had its turn */
	uint64_t version;    /* of the contents at the open, until cache_file_used() */
};

/* `flags` are OPEN_*. It has one reference, and no node yet. */
struct file *file_new(struct client *client, const struct caller *caller, uint32_t flags);
void file_attach(struct client *client, struct file *file, struct node *node);
void file_free(struct client *client, struct file *file);

/* It needs no lock. file_put() is in call.h, since it may send a release. */
static inline struct file *file_get(struct file *file)
{
	atomic_fetch_add_explicit(&file->references, 1, memory_order_relaxed);
	return file;
}

/* Whether the server still has the open that file_is_open() saw. */
bool file_stayed_open(const struct client *client, const struct file *file, unsigned opens);
/* Whether any of its open files both reads and writes. */
bool node_may_be_mapped_for_writing(const struct node *node);
void file_store_ticket(struct file *file, struct span ticket);
/* The error that a write, fsync or close of it must report, or 0. */
int file_write_error(struct file *file);
/* The lane's server has taken bytes that are not on its disk yet. */
void file_note_unsynced(struct client_lane *lane, struct file *file);

/* Loading takes no reference. Returns whether all is well. */
bool file_carry_pointer(struct archive *archive, struct client *client, struct file **file);
/* Loading allocates the groups. */
void caller_carry(struct archive *archive, struct caller *caller);

/* The rest take the lock. */

/* A file that the user has open. */
struct file *client_file(struct client *client, uint64_t fh);
/* *opens can later tell file_was_forgotten() which open the server has forgotten. */
bool file_is_open(struct client *client, struct file *file, unsigned *opens);
void file_was_forgotten(struct client *client, struct file *file, unsigned opens);
