/* The calls on an open file that must follow its writes: close, sync, seek, allocate and copy. */
#pragma once

#include "client/data/data.h"

/* What closing a descriptor does: waits for the file's writes, and drops this owner's byte locks.
 */
void client_flush(const struct requester *from, struct file *file, uint64_t lock_owner);
/* Whether the server has had its writes, and only an outage delays it. */
bool flush_awaits_absent_server(const struct call *call);
void client_fsync(const struct requester *from, struct file *file, bool data_only);
void client_fsync_directory(const struct requester *from, struct node *node, bool data_only);
/* Keeps a thread that has the inode's lock waiting while a drop needs the lock. Gives -ENODATA. */
void client_lend_inode_lock(const struct requester *from, struct node *node);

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
bool client_write_back_pages(struct cache_wait *wait, struct node *node);
/* Keeps the file's closes, syncs and locks waiting for a write that has yet to start, until
 * order_leave(). */
void client_expect_write(struct turn *turn, struct client_lane *lane, struct file *file);
