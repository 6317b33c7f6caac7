/* Reads and writes that the kernel never sees. They act like direct ones, and each moves at most
 * client_io_max() bytes. A read's bytes are in reply.data, which may or may not lie where they were
 * wanted. A write's result is as for client_write(). */
#pragma once

#include "client/call/call.h"

/* A program's memory, which must stay mapped until the call is done. */
struct ring_bytes {
	char *at;
	size_t length;
	struct region *region; /* that holds it, or NULL if the server must not reach it */
};

/* To come before a read or a write: has the kernel write back what a mapping has changed. Returns
 * false if it has nothing. Otherwise `done` runs later, with `context` in its call. */
bool client_write_back_pages(struct client_lane *lane, struct file *file,
                             void (*done)(struct call *), void *context);

/* Keeps the file's closes, syncs and locks waiting, until call_end() of what this returns. */
struct call *client_ring_expect_write(struct client_lane *lane, struct file *file);

void client_ring_read(struct call *call, struct file *file, uint64_t offset,
                      struct ring_bytes into);
/* It is done once the kernel has no older page or size. `flags` are the protocol's WRITE_*. One
 * that `continues` the last fails if it would leave a hole in that one's place. */
void client_ring_write(struct call *call, struct file *file, uint64_t offset,
                       struct ring_bytes from, uint32_t flags, bool continues);
/* It may ask for less than there is room for: see request.length. `path` must outlast it. */
void client_ring_read_file(struct call *call, struct node *directory, const char *path,
                           uint64_t offset, struct ring_bytes into, uint32_t flags);
