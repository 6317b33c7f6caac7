/* Calls on the bytes of an open file. See call.h for how calls run. */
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

/* What closing a descriptor does: waits for the file's writes, and drops this owner's byte locks.
 */
void client_flush(const struct requester *from, struct file *file, uint64_t lock_owner);
/* Whether the server has had its writes, and only an outage delays it. */
bool flush_awaits_absent_server(const struct call *call);
void client_fsync(const struct requester *from, struct file *file, bool data_only);
void client_fsync_directory(const struct requester *from, struct node *node, bool data_only);

void client_fallocate(const struct requester *from, struct file *file, uint32_t mode,
                      uint64_t offset, uint64_t length);
/* Gives reply.offset. */
void client_lseek(const struct requester *from, struct file *file, uint64_t offset,
                  uint32_t whence);
/* Gives reply.length. */
void client_copy(const struct requester *from, struct file *source, uint64_t source_offset,
                 struct file *target, uint64_t target_offset, uint64_t length);

/* Has the kernel write back what a mapping has changed, as it would before direct I/O. Returns
 * false if it has nothing. */
bool client_write_back_pages(struct cache_wait *wait, struct file *file, bool before_write);
/* Keeps the file's closes, syncs and locks waiting for a write that has yet to start, until
 * order_leave(). */
void client_expect_write(struct turn *turn, struct client_lane *lane, struct file *file);
