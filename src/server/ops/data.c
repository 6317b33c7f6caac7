/* The data of open files.
 *
 * A read is answered on the loop from the page cache, and otherwise goes through io_uring, as do
 * direct writes and syncs. Buffered writes go to a worker: io_uring would pass them to a thread of
 * its own, and is no faster. A worker also finishes whatever the ring cannot take. */
#include <sys/uio.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

#define DIRECT_ALIGNMENT 4096u
#define DIRECT_SIZE_MIN (64 * KIB)
#define COPY_SIZE_MAX (64 * MIB)

static bool fits_in_file(uint64_t offset, uint64_t length)
{
	return offset <= INT64_MAX && length <= INT64_MAX - offset;
}

static bool is_local(const struct open_file *file)
{
	return file->descriptor->volume.local;
}

/* What is left of a read or a write. */
static struct iovec remaining(const struct call *call)
{
	const struct file_request *request = &call->request;

	if (request->op == OP_READ)
		return (struct iovec){call->room + call->moved, request->length - call->moved};
	return (struct iovec){(char *)request->data.at + call->moved,
	                      request->data.length - call->moved};
}

static uint64_t position(const struct call *call)
{
	return call->request.offset + call->moved;
}

static bool goes_direct(const struct call *call)
{
	struct iovec part = remaining(call);

	return call->file->direct_fd >= 0 && part.iov_len >= DIRECT_SIZE_MIN &&
	       (position(call) | part.iov_len | (uintptr_t)part.iov_base) % DIRECT_ALIGNMENT == 0;
}

static int write_flags(uint32_t flags)
{
	return (flags & WRITE_APPEND ? RWF_APPEND : 0) | (flags & WRITE_SYNC_DATA ? RWF_DSYNC : 0) |
	       (flags & WRITE_SYNC_ALL ? RWF_SYNC : 0);
}

static int start_transfer(struct call *call, enum ring_action action,
                          void (*done)(struct ring_job *job, int result))
{
	struct iovec part = remaining(call);

	call->job = (struct ring_job){
		.done = done,
		.action = action,
		.fd = goes_direct(call) ? call->file->direct_fd : call->file->fd,
		.data = part.iov_base,
		.length = (uint32_t)part.iov_len,
		.offset = position(call),
		.write_flags = write_flags(call->request.flags),
		/* Even a write that is told not to wait can wait for a frozen file system. */
		.may_try_inline = action == RING_READ && is_local(call->file),
	};
	return ring_start(call->shift->ring, &call->job) ? UNDER_WAY : WOULD_BLOCK;
}

/* Whether the ring, or direct I/O, is at fault rather than the storage. */
static bool worker_may_do_better(int result)
{
	return result == -EAGAIN || result == -EINTR || result == -ECANCELED || result == -EINVAL ||
	       result == -EOPNOTSUPP;
}

static int finish_read(struct call *call)
{
	call->reply.data.length = call->moved;
	counter_add(&call->tenant->read_bytes, call->moved);
	counter_add(&call->shift->read_bytes, call->moved);
	return 0;
}

static void ring_has_read(struct ring_job *job, int result)
{
	struct call *call = container_of(job, struct call, job);

	if (result < 0) {
		call_continue(call, worker_may_do_better(result) ? WOULD_BLOCK : result);
		return;
	}
	call->moved += (uint32_t)result;
	call_continue(call, result && remaining(call).iov_len
	                            ? start_transfer(call, RING_READ, ring_has_read)
	                            : finish_read(call));
}

static int read_here(struct call *call, int flags)
{
	for (struct iovec part; (part = remaining(call)).iov_len;) {
		off_t at = (off_t)position(call);
		int got = goes_direct(call)
		                  ? checked(preadv2(call->file->direct_fd, &part, 1, at, flags))
		                  : -EINVAL;

		if (got == -EINVAL)
			got = checked(preadv2(call->file->fd, &part, 1, at, flags));
		if (got < 0 && got != -EINTR)
			return got;
		if (!got)
			break;
		call->moved += (uint32_t)MAX(got, 0);
	}
	return finish_read(call);
}

int serve_read(struct call *call)
{
	struct file_request *request = &call->request;

	if (!(call->file->access.flags & OPEN_READ))
		return -EBADF;
	/* A short reply would pass for the end of the file. */
	if (request->length > call->room_size || request->offset > INT64_MAX)
		return -EINVAL;
	request->length = MIN(request->length, INT64_MAX - request->offset);
	if (thread_may_block())
		return read_here(call, 0);
	if (is_local(call->file) && !goes_direct(call) && !read_here(call, RWF_NOWAIT))
		return 0;
	return start_transfer(call, RING_READ, ring_has_read);
}

/* Closing any descriptor makes a network file system send what it has buffered, and report how that
 * went. Clients of other servers must see a write once it is acknowledged. */
static int push_to_cluster(const struct open_file *file)
{
	if (is_local(file))
		return 0;

	int copy = checked(fcntl(file->fd, F_DUPFD_CLOEXEC, 0));

	return copy < 0 ? copy : checked(close(copy));
}

static int finish_write(struct call *call, int error)
{
	/* A failed write may still have changed the file. */
	announce(call, call->file->descriptor->id, NOTICE_CONTENTS);
	if (!call->moved && error)
		return error;
	call->reply.offset = call->request.offset;
	call->reply.length = call->moved;
	counter_add(&call->tenant->written_bytes, call->moved);
	counter_add(&call->shift->written_bytes, call->moved);
	return push_to_cluster(call->file);
}

static void ring_has_written(struct ring_job *job, int result)
{
	struct call *call = container_of(job, struct call, job);

	call->moved += (uint32_t)MAX(result, 0);
	if (result < 0 ? worker_may_do_better(result) : remaining(call).iov_len > 0)
		call_continue(call, WOULD_BLOCK);
	else
		call_continue(call, finish_write(call, MIN(result, 0)));
}

static int write_part(struct call *call, struct iovec part)
{
	const struct open_file *file = call->file;
	int flags = write_flags(call->request.flags);
	off_t at = (off_t)position(call);

	if (!(flags & RWF_APPEND)) {
		int wrote = goes_direct(call)
		                    ? checked(pwritev2(file->direct_fd, &part, 1, at, flags))
		                    : -EINVAL;

		return wrote == -EINVAL ? checked(pwritev2(file->fd, &part, 1, at, flags)) : wrote;
	}

	/* With no offset, an append leaves the file position at its end. */
	int wrote = checked(pwritev2(file->fd, &part, 1, -1, flags));

	if (wrote > 0 && !call->moved)
		call->request.offset = (uint64_t)(lseek(file->fd, 0, SEEK_CUR) - wrote);
	return wrote;
}

int serve_write(struct call *call)
{
	const struct file_request *request = &call->request;
	bool appends = request->flags & WRITE_APPEND;

	if (!(call->file->access.flags & OPEN_WRITE))
		return -EBADF;
	/* The file is append-only, and its descriptor would put the bytes at the end. */
	if (!appends && (call->file->access.flags & OPEN_APPEND))
		return -EPERM;
	if (!appends && !fits_in_file(request->offset, request->data.length))
		return -EFBIG;
	if (!thread_may_block())
		return !appends && goes_direct(call) && is_local(call->file)
		               ? start_transfer(call, RING_WRITE, ring_has_written)
		               : WOULD_BLOCK;

	int error = act_as_writer(call->file);

	for (struct iovec part; !error && (part = remaining(call)).iov_len;) {
		int wrote = write_part(call, part);

		if (wrote > 0)
			call->moved += (uint32_t)wrote;
		else if (wrote != -EINTR)
			error = wrote ? wrote : -EIO;
	}
	return finish_write(call, error);
}

static void ring_has_synced(struct ring_job *job, int result)
{
	call_continue(container_of(job, struct call, job),
	              result == -ECANCELED ? WOULD_BLOCK : result);
}

static int sync_here(const struct call *call, int fd)
{
	return checked(call->request.flags & FSYNC_DATA_ONLY ? fdatasync(fd) : fsync(fd));
}

static int sync_directory(struct call *call)
{
	int error = find_directory(call, call->request.node, &call->node);

	if (error)
		return error;
	identity_become_server();

	int fd = fd_reopen(call->node.fd, O_RDONLY | O_DIRECTORY);

	error = fd < 0 ? fd : sync_here(call, fd);
	fd_close(fd);
	return error;
}

int serve_fsync(struct call *call)
{
	if (!call->request.file)
		return thread_may_block() ? sync_directory(call) : WOULD_BLOCK;
	if (!call->file)
		return -STATUS_NOT_OPEN;
	if (thread_may_block())
		return sync_here(call, call->file->fd);
	call->job = (struct ring_job){
		.done = ring_has_synced,
		.action = call->request.flags & FSYNC_DATA_ONLY ? RING_SYNC_DATA : RING_SYNC_ALL,
		.fd = call->file->fd,
	};
	return ring_start(call->shift->ring, &call->job) ? UNDER_WAY : WOULD_BLOCK;
}

int serve_fallocate(struct call *call)
{
	const struct file_request *request = &call->request;
	int error = act_as_writer(call->file);

	if (error)
		return error;
	error = checked(fallocate(call->file->fd, (int)request->flags, (off_t)request->offset,
	                          (off_t)request->length));
	announce(call, call->file->descriptor->id, NOTICE_CONTENTS);
	return error;
}

int serve_lseek(struct call *call)
{
	const struct file_request *request = &call->request;

	if (request->flags != SEEK_DATA && request->flags != SEEK_HOLE)
		return -EINVAL;

	off_t found = lseek(call->file->fd, (off_t)request->offset, (int)request->flags);

	call->reply.offset = (uint64_t)found;
	return found < 0 ? -errno : 0;
}

int serve_copy(struct call *call)
{
	const struct file_request *request = &call->request;
	off_t from = (off_t)request->offset, to = (off_t)request->offset2;

	if (!call->file2)
		return request->file2 ? -STATUS_NOT_OPEN : -EBADF;

	int copied = act_as_writer(call->file2);

	if (copied)
		return copied;
	copied = checked(copy_file_range(call->file->fd, &from, call->file2->fd, &to,
	                                 MIN(request->length, COPY_SIZE_MAX), 0));
	announce(call, call->file2->descriptor->id, NOTICE_CONTENTS);
	if (copied < 0)
		return copied;
	call->reply.length = (uint64_t)copied;
	return push_to_cluster(call->file2);
}
