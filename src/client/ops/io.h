/* Calls on the bytes of an open file. See call.h for how calls run. */
#pragma once

#include "client/call/call.h"

/* With the protocol's WRITE_* flags: the call may be answered before the server has the bytes,
 * unless its disk is nearly full. If they then cannot be written, the file's later writes, fsyncs
 * and flushes fail with that error. */
#define WRITE_BEHIND BIT(31)
/* A write that stops short fails, with the error that stopped it. */
#define WRITE_WHOLE BIT(30)

/* Gives call->reply.data, which is short only at the end of the file. */
void client_read(struct call *call, struct file *file, uint64_t offset, size_t length);

/* Gives call->reply.length, and call->reply.offset, which the server chooses for an append. `data`
 * is copied, unless `in_pool`: then it is a buffer of the lane's pool, and becomes the call's. With
 * WRITE_WHOLE it may be changed. */
void client_write(struct call *call, struct file *file, uint64_t offset, struct span data,
                  bool in_pool, uint32_t flags);

/* What closing a descriptor does: waits for the file's writes, and drops this owner's byte locks.
 */
void client_flush(struct call *call, struct file *file, uint64_t lock_owner);
/* Whether the server has had its writes, and only an outage holds it up. */
bool flush_awaits_absent_server(const struct call *call);
void client_fsync(struct call *call, struct file *file, bool data_only);
void client_fsync_directory(struct call *call, struct node *node, bool data_only);

void client_fallocate(struct call *call, struct file *file, uint32_t mode, uint64_t offset,
                      uint64_t length);
/* Gives call->reply.offset. */
void client_lseek(struct call *call, struct file *file, uint64_t offset, uint32_t whence);
/* Gives call->reply.length. */
void client_copy(struct call *call, struct file *from, uint64_t from_offset, struct file *to,
                 uint64_t to_offset, uint64_t length);
