/* Reading and writing an open file. See call.h for how calls run. */
#pragma once

#include "client/cache/pages.h"
#include "client/call/call.h"

/* With the protocol's WRITE_* flags: the call may be answered before the server has the bytes,
 * unless its disk is nearly full. If they then cannot be written, the file's later writes, fsyncs
 * and flushes fail with that error. */
#define WRITE_BEHIND BIT(31)
/* It fails if it would leave a hole in the place of the write before it. */
#define WRITE_CONTINUES BIT(30)

/* The bytes of a read or a write. */
struct io_bytes {
	char *at; /* for a read, only with a region */
	size_t length;
	/* A write's bytes are copied, unless one of these is set. */
	struct region
		*region; /* a program's memory, which must stay mapped until the call is done */
	bool is_pooled;  /* a buffer of the lane's pool, which becomes the call's */
};

enum read_route {
	READ_FOR_CACHE,
	READ_ROUND_CACHE,
	READ_FOR_RING,
};

/* Gives reply.data, which is short only at the end of the file, and may not lie in the region. */
void client_read(const struct requester *from, struct file *file, uint64_t offset,
                 struct io_bytes into, enum read_route route);
/* Gives reply.length, and reply.offset, which the server chooses for an append. A mapping's write
 * that stops short fails, with the error that stopped it. A ring's is done once the kernel has no
 * older page or size. */
void client_write(const struct requester *from, struct file *file, uint64_t offset,
                  struct io_bytes bytes, enum write_route route, uint32_t flags);
/* A ring's read_file. It may ask for less than there is room for: see request.length. `path` must
 * outlast it. */
void client_read_file(const struct requester *from, struct node *directory, const char *path,
                      uint64_t offset, struct io_bytes into, uint32_t flags);
