/* The data of open files.
 *
 * A read is answered on the loop from the page cache, and otherwise goes through io_uring, as do
 * direct writes and syncs. Buffered writes go to a worker: io_uring would pass them to a thread of
 * its own, and is no faster. A worker also finishes whatever the uring cannot take. */
#include <sys/uio.h>
#include <unistd.h>

#include "server/fs/inspect.h"
#include "server/fs/merge.h"
#include "server/fs/space.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"
#include "server/ops/write_order.h"

#define DIRECT_ALIGNMENT 4096u
#define DIRECT_SIZE_MIN (64 * KIB)
#define COPY_SIZE_MAX (64 * MIB)
#define RUN_PIECES_MAX 16
#define SPACE_CHECK_NS (100 * NS_PER_MS) /* for what others write */

static bool fits_in_file(uint64_t offset, uint64_t length)
{
	return offset <= INT64_MAX && length <= INT64_MAX - offset;
}

static bool is_local(const struct open_file *file)
{
	return file->descriptor->volume.local;
}

/* What is left of a read or a write. */
static struct iovec remaining(const struct server_op *op)
{
	const struct file_request *request = &op->request;

	if (request->op == OP_READ)
		return (struct iovec){op->room + op->moved, request->length - op->moved};
	return (struct iovec){(char *)request->data.at + op->moved,
	                      request->data.length - op->moved};
}

static uint64_t position(const struct server_op *op)
{
	return op->request.offset + op->moved;
}

static bool goes_direct(const struct server_op *op)
{
	struct iovec part = remaining(op);

	return op->file->direct_fd >= 0 && part.iov_len >= DIRECT_SIZE_MIN &&
	       (position(op) | part.iov_len | (uintptr_t)part.iov_base) % DIRECT_ALIGNMENT == 0;
}

static int write_flags(uint32_t flags)
{
	return (flags & WRITE_APPEND ? RWF_APPEND : 0) | (flags & WRITE_SYNC_DATA ? RWF_DSYNC : 0) |
	       (flags & WRITE_SYNC_ALL ? RWF_SYNC : 0);
}

static int start_transfer(struct server_op *op, enum uring_action action,
                          void (*done)(struct uring_job *job, int result))
{
	struct iovec part = remaining(op);

	op->job = (struct uring_job){
		.done = done,
		.action = action,
		.fd = goes_direct(op) ? op->file->direct_fd : op->file->fd,
		.data = part.iov_base,
		.length = (uint32_t)part.iov_len,
		.offset = position(op),
		.write_flags = write_flags(op->request.flags),
		/* Even a write that is told not to wait can wait for a frozen file system. */
		.may_try_inline = action == URING_READ,
	};
	return uring_start(op->io_thread->uring, &op->job) ? UNDER_WAY : WOULD_BLOCK;
}

/* Whether the uring or direct I/O is at fault rather than the storage, or room may be made. */
static bool worker_may_do_better(int result)
{
	return result == -EAGAIN || result == -EINTR || result == -ECANCELED || result == -EINVAL ||
	       result == -EOPNOTSUPP || result == -ENOSPC || result == -EDQUOT;
}

static int finish_read(struct server_op *op)
{
	op->reply.data.length = op->moved;
	op->cost.read_bytes = op->moved;
	return 0;
}

static void uring_has_read(struct uring_job *job, int result)
{
	struct server_op *op = container_of(job, struct server_op, job);

	if (result < 0) {
		op_continue(op, worker_may_do_better(result) ? WOULD_BLOCK : result);
		return;
	}
	op->moved += (uint32_t)result;
	op_continue(op, result && remaining(op).iov_len
	                        ? start_transfer(op, URING_READ, uring_has_read)
	                        : finish_read(op));
}

static int read_here(struct server_op *op, int flags)
{
	for (struct iovec part; (part = remaining(op)).iov_len;) {
		off_t at = (off_t)position(op);
		int got = goes_direct(op)
		                  ? checked(preadv2(op->file->direct_fd, &part, 1, at, flags))
		                  : -EINVAL;

		if (got == -EINVAL)
			got = checked(preadv2(op->file->fd, &part, 1, at, flags));
		if (got < 0 && got != -EINTR)
			return got;
		if (!got)
			break;
		op->moved += (uint32_t)MAX(got, 0);
	}
	return finish_read(op);
}

int serve_read(struct server_op *op)
{
	struct file_request *request = &op->request;

	if (!(op->file->access.flags & OPEN_READ))
		return -EBADF;
	/* A short reply would pass for the end of the file. */
	if (request->length > op->room_size || request->offset > INT64_MAX)
		return -EINVAL;
	request->length = MIN(request->length, INT64_MAX - request->offset);
	if (thread_may_block())
		return read_here(op, 0);
	/* On FUSE, an asynchronous read stops at the size that the kernel has cached. */
	if (!is_local(op->file))
		return WOULD_BLOCK;
	if (!goes_direct(op) && !read_here(op, RWF_NOWAIT))
		return 0;
	return start_transfer(op, URING_READ, uring_has_read);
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

static bool is_near_full(struct server_op *op, int error)
{
	struct open_file *file = op->file;

	file->unchecked_bytes += op->moved;
	if (error == -ENOSPC || error == -EDQUOT) {
		file->near_full = true;
	} else if (thread_may_block() && (file->unchecked_bytes >= SPACE_CHECK_BYTES ||
	                                  op->began_ns > file->checked_ns + SPACE_CHECK_NS)) {
		file->unchecked_bytes = 0;
		file->checked_ns = op->began_ns;
		file->near_full = space_is_short(file->fd, op->sessions->subscribers.count);
	}
	return file->near_full;
}

static int finish_write(struct server_op *op, uint64_t end, int error)
{
	write_has_ended(op->file, end, error);
	op->reply.signs |= is_near_full(op, error) ? SIGN_NEAR_FULL : 0;
	/* A failed write may still have changed the file. */
	notify_change(op, op->file->descriptor->id, NOTICE_CONTENTS);
	if (!op->moved && error)
		return error;
	op->reply.offset = op->request.offset;
	op->reply.length = op->moved;
	op->cost.written_bytes = op->moved;
	return push_to_cluster(op->file);
}

static void uring_has_written(struct uring_job *job, int result)
{
	struct server_op *op = container_of(job, struct server_op, job);

	op->moved += (uint32_t)MAX(result, 0);
	if (result < 0 ? worker_may_do_better(result) : remaining(op).iov_len > 0)
		op_continue(op, WOULD_BLOCK);
	else
		op_continue(op, finish_write(op, position(op), MIN(result, 0)));
}

static int write_part(struct server_op *op, struct iovec part)
{
	const struct open_file *file = op->file;
	int flags = write_flags(op->request.flags);
	off_t at = (off_t)position(op);

	if (!(flags & RWF_APPEND)) {
		int wrote = goes_direct(op)
		                    ? checked(pwritev2(file->direct_fd, &part, 1, at, flags))
		                    : -EINVAL;

		return wrote == -EINVAL ? checked(pwritev2(file->fd, &part, 1, at, flags)) : wrote;
	}

	/* With no offset, an append leaves the file position at its end. */
	int wrote = checked(pwritev2(file->fd, &part, 1, -1, flags));

	if (wrote > 0 && !op->moved)
		op->request.offset = (uint64_t)(lseek(file->fd, 0, SEEK_CUR) - wrote);
	return wrote;
}

static int write_all(struct server_op *op)
{
	for (struct iovec part; (part = remaining(op)).iov_len;) {
		int wrote = write_part(op, part);

		/* Here too, since a write that has got part of the way reports no error. */
		if (op->moved && (wrote == -ENOSPC || wrote == -EDQUOT)) {
			let_go_of_removed_files(op);
			wrote = write_part(op, part);
		}
		if (wrote > 0)
			op->moved += (uint32_t)wrote;
		else if (wrote != -EINTR)
			return wrote ? wrote : -EIO;
	}
	return 0;
}

int serve_write(struct server_op *op)
{
	const struct file_request *request = &op->request;
	bool appends = request->flags & WRITE_APPEND;

	if (!(op->file->access.flags & OPEN_WRITE))
		return -EBADF;
	/* The file is append-only, and its descriptor would put the bytes at the end. */
	if (!appends && (op->file->access.flags & OPEN_APPEND))
		return -EPERM;
	if (!appends && !fits_in_file(request->offset, request->data.length))
		return -EFBIG;
	if (!thread_may_block())
		return !appends && !(request->hints & HINT_KEEP_SET_ID) && goes_direct(op) &&
		                       is_local(op->file) && !write_is_early(op)
		               ? start_transfer(op, URING_WRITE, uring_has_written)
		               : WOULD_BLOCK;
	if (write_is_early(op))
		return -STATUS_EARLY;

	int error = act_as_writer(op, op->file);

	if (!error)
		error = write_all(op);
	return finish_write(op, position(op), error);
}

int serve_merge(struct server_op *op)
{
	uint32_t length = merge_length(op->request.data);

	if (op->file->access.flags & OPEN_APPEND)
		return -EPERM;
	if (!fits_in_file(op->request.offset, length))
		return -EFBIG;

	int error = act_as_writer(op, op->file);

	if (!error)
		error = merge_into_file(op->file->fd, op->request.offset, op->request.data);
	op->moved = error ? 0 : length;
	return finish_write(op, position(op), error);
}

/* Writes the next piece, and those that continue it, in one call. */
static int write_run(struct server_op *op, struct reader *pieces, uint64_t *end)
{
	struct iovec parts[RUN_PIECES_MAX];
	uint64_t start = 0;
	size_t count = 0, length = 0;
	struct piece piece;

	for (struct reader ahead = *pieces;
	     count < ARRAY_SIZE(parts) && piece_read(&ahead, &piece) &&
	     (!count || piece.offset == start + length);
	     *pieces = ahead) {
		start = piece.offset - length;
		parts[count++] = (struct iovec){(char *)piece.bytes.at, piece.bytes.length};
		length += piece.bytes.length;
	}
	if (!count || !fits_in_file(start, length))
		return count ? -EFBIG : -EPROTO;

	int wrote = checked(pwritev(op->file->fd, parts, (int)count, (off_t)start));

	if (wrote <= 0)
		return wrote ? wrote : -EIO;
	op->moved += (uint32_t)wrote;
	*end = MAX(*end, start + (uint32_t)wrote);
	return (size_t)wrote < length ? -EIO : 0;
}

int serve_write_batch(struct server_op *op)
{
	struct reader pieces = reader_of(op->request.data.at, op->request.data.length);
	uint64_t end = 0;

	if (op->file->access.flags & OPEN_APPEND)
		return -EPERM;
	/* There, its error could be that of another write, and a second try would hide it. */
	if (!is_local(op->file))
		return -EOPNOTSUPP;
	if (op->request.flags & (WRITE_IN_ORDER - 1))
		return -EINVAL;
	if (write_is_early(op))
		return -STATUS_EARLY;

	int error = act_as_writer(op, op->file);

	if (error)
		return error;
	while (!error && pieces.left)
		error = write_run(op, &pieces, &end);
	return finish_write(op, end, error);
}

static void uring_has_synced(struct uring_job *job, int result)
{
	op_continue(container_of(job, struct server_op, job),
	            result == -ECANCELED ? WOULD_BLOCK : result);
}

static int sync_here(const struct server_op *op, int fd)
{
	return checked(op->request.flags & FSYNC_DATA_ONLY ? fdatasync(fd) : fsync(fd));
}

static int sync_directory(struct server_op *op)
{
	int error = find_directory(op, op->request.node, &op->node);

	if (error)
		return error;
	credentials_become_server();

	int fd = fd_reopen(op->node.fd, O_RDONLY | O_DIRECTORY);

	error = fd < 0 ? fd : sync_here(op, fd);
	fd_close(fd);
	return error;
}

int serve_fsync(struct server_op *op)
{
	if (!op->request.file)
		return thread_may_block() ? sync_directory(op) : WOULD_BLOCK;
	if (!op->file)
		return -STATUS_NOT_OPEN;
	if (object_take_write_error(op->file->descriptor->id))
		return -EIO;
	if (thread_may_block())
		return sync_here(op, op->file->fd);
	op->job = (struct uring_job){
		.done = uring_has_synced,
		.action = op->request.flags & FSYNC_DATA_ONLY ? URING_SYNC_DATA : URING_SYNC_ALL,
		.fd = op->file->fd,
	};
	return uring_start(op->io_thread->uring, &op->job) ? UNDER_WAY : WOULD_BLOCK;
}

int serve_fallocate(struct server_op *op)
{
	const struct file_request *request = &op->request;
	int error = act_as_writer(op, op->file);

	if (error)
		return error;
	error = checked(fallocate(op->file->fd, (int)request->flags, (off_t)request->offset,
	                          (off_t)request->length));
	notify_change(op, op->file->descriptor->id,
	              op->request.flags & FALLOC_FL_KEEP_SIZE ? NOTICE_CONTENTS : NOTICE_RESIZED);
	return error;
}

int serve_lseek(struct server_op *op)
{
	const struct file_request *request = &op->request;

	if (request->flags != SEEK_DATA && request->flags != SEEK_HOLE)
		return -EINVAL;

	off_t found = lseek(op->file->fd, (off_t)request->offset, (int)request->flags);

	op->reply.offset = (uint64_t)found;
	return found < 0 ? -errno : 0;
}

int serve_copy(struct server_op *op)
{
	const struct file_request *request = &op->request;
	off_t from = (off_t)request->offset, to = (off_t)request->offset2;

	if (!op->file2)
		return request->file2 ? -STATUS_NOT_OPEN : -EBADF;

	int copied = act_as_writer(op, op->file2);

	if (copied)
		return copied;
	copied = checked(copy_file_range(op->file->fd, &from, op->file2->fd, &to,
	                                 MIN(request->length, COPY_SIZE_MAX), 0));
	notify_change(op, op->file2->descriptor->id, NOTICE_CONTENTS);
	if (copied < 0)
		return copied;
	op->reply.length = (uint64_t)copied;
	return push_to_cluster(op->file2);
}
