/* Requests that open files, and that move their bytes. */
#include <fcntl.h>

#include "client/ops/io.h"
#include "client/ops/open.h"
#include "fuse/negotiate.h"
#include "fuse/ops/internal.h"

/* The kernel's __FMODE_EXEC, which execve() leaves among the open flags. */
#define O_FOR_EXEC 0x20

/* Through the page cache, an append that crosses a page arrives in two parts, and the kernel's own
 * direct I/O cannot be killed. But older kernels cannot map a file that bypasses the cache.
 */
static bool bypasses_cache(const struct mount *mount, int flags)
{
	int access = flags & O_ACCMODE;
	bool appends = (flags & O_APPEND) && access != O_RDONLY;

	if (kernel_maps_direct_files(mount))
		return appends || (flags & O_DIRECT);
	return appends && access == O_WRONLY;
}

/* The kernel's copy of what a write-only file writes would be dropped at the next open anyway. And
 * a read-only file is better read whole from the server while it is changing. */
static bool may_bypass_cache(const struct mount *mount, int flags)
{
	int access = flags & O_ACCMODE;

	return kernel_maps_direct_files(mount) &&
	       (access == O_WRONLY ? !mount->sync : access == O_RDONLY && !(flags & O_FOR_EXEC));
}

static uint32_t open_flags(int flags)
{
	int access = flags & O_ACCMODE;
	uint32_t reading = flags & O_FOR_EXEC ? OPEN_EXECUTE : OPEN_READ;

	return (access != O_WRONLY ? reading : 0) | (access != O_RDONLY ? OPEN_WRITE : 0) |
	       (flags & O_TRUNC ? OPEN_TRUNCATE : 0) | (flags & O_APPEND ? OPEN_APPEND : 0) |
	       ((flags & O_NOATIME) || current_reader->mount->spares_atime ? NO_ATIME : 0) |
	       (bypasses_cache(current_reader->mount, flags) ? OPEN_DIRECT : 0) |
	       (may_bypass_cache(current_reader->mount, flags) ? OPEN_MAY_BYPASS : 0);
}

static void describe_open(struct kernel_request *request, struct call *call)
{
	const struct open_call *open = call_opened(call);

	request->info.fh = open->file->fh;
	request->info.keep_cache = open->keeps_pages;
	request->info.direct_io = open->file->direct;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
	request->info.parallel_direct_writes = open->file->direct && !open->may_bypass;
#endif
}

static void reply_open(struct kernel_request *request, struct call *call)
{
	describe_open(request, call);
	call->is_delivered = !fuse_reply_open(request->req, &request->info);
	request_end(request);
}

static void on_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct kernel_request *request = request_new(req, reply_open, HANDLE_AS_CALLER);

	request->info = *info;
	/* A program's open has O_LARGEFILE at least. The kernel's own, for an ioctl, has no flag.
	 */
	client_open(request_call(request), request->node,
	            open_flags(info->flags) | (!info->flags             ? OPEN_BY_KERNEL
	                                       : info->flags & O_DIRECT ? 0
	                                                                : OPEN_CONTENTS));
}

static void reply_create(struct kernel_request *request, struct call *call)
{
	struct fuse_entry_param entry;

	describe_open(request, call);
	entry_to_kernel(&entry, call_found(call), &call->reply.entry);
	call->is_delivered = !fuse_reply_create(request->req, &entry, &request->info);
	request_end(request);
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
	struct kernel_request *request = request_new(req, reply_create, HANDLE_AS_CALLER);
	uint32_t flags = open_flags(info->flags) | (info->flags & O_EXCL ? OPEN_EXCLUSIVE : 0);

	request->info = *info;
	client_create(request_call(request), current_node(),
	              current_reader->opcode == KERNEL_TMPFILE ? NULL : name, flags, mode,
	              fuse_req_ctx(req)->umask);
}

static void on_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	client_flush(request_begin(req, reply_done, HANDLE_AS_CLOSE), file_of(info),
	             info->lock_owner);
}

static void on_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	client_release(current_reader->lane, file_of(info));
	fuse_reply_err(req, 0);
}

static void reply_data(struct kernel_request *request, struct call *call)
{
	fuse_reply_buf(request->req, call->reply.data.at, call->reply.data.length);
	request_end(request);
}

static void on_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
	/* A read for the page cache has no owner. */
	client_read(request_begin(req, reply_data, 0), file_of(info), (uint64_t)offset,
	            (struct io_bytes){.length = size},
	            info->lock_owner ? READ_ROUND_CACHE : READ_FOR_CACHE);
}

static void reply_written(struct kernel_request *request, struct call *call)
{
	fuse_reply_write(request->req, call->reply.length);
	request_end(request);
}

static uint32_t write_flags(const struct mount *mount, const struct file *file,
                            const struct fuse_file_info *info)
{
	uint32_t flags = info->flags & O_APPEND ? WRITE_APPEND : 0;

	if (info->writepage)
		return 0;
	/* After a synchronous write through its cache, the kernel sends an fsync. */
	if (file->direct && (info->flags & O_DSYNC))
		flags |= (info->flags & O_SYNC) == O_SYNC ? WRITE_SYNC_ALL : WRITE_SYNC_DATA;
	if (!flags && !mount->sync && !(info->flags & (O_DSYNC | O_DIRECT)))
		return WRITE_BEHIND;
	return flags;
}

static void on_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	struct file *file = file_of(info);
	uint32_t flags = write_flags(fuse_req_userdata(req), file, info);
	unsigned handling = HANDLE_AS_WRITER | (info->writepage ? HANDLE_WRITE_BACK : 0);
	const char *pooled = reader_take_payload(current_reader);

	client_write(request_begin(req, reply_written, handling), file, (uint64_t)offset,
	             (struct io_bytes){(char *)(pooled ? pooled : data), size, .is_pooled = pooled},
	             info->writepage ? WRITE_FROM_MAPPING
	             : file->direct  ? WRITE_ROUND_CACHE
	                             : WRITE_THROUGH_CACHE,
	             flags);
}

static void on_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	client_fsync(request_begin(req, reply_done, 0), file_of(info), data_only);
}

static void on_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
	client_fallocate(request_begin(req, reply_done, HANDLE_AS_WRITER), file_of(info),
	                 (uint32_t)mode, (uint64_t)offset, (uint64_t)length);
}

static void reply_offset(struct kernel_request *request, struct call *call)
{
	fuse_reply_lseek(request->req, (off_t)call->reply.offset);
	request_end(request);
}

static void on_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info)
{
	client_lseek(request_begin(req, reply_offset, 0), file_of(info), (uint64_t)offset,
	             (uint32_t)whence);
}

static void on_copy_file_range(fuse_req_t req, fuse_ino_t from_id, off_t from_offset,
                               struct fuse_file_info *from, fuse_ino_t to_id, off_t to_offset,
                               struct fuse_file_info *to, size_t length, int flags)
{
	client_copy(request_begin(req, reply_written, HANDLE_AS_WRITER), file_of(from),
	            (uint64_t)from_offset, file_of(to), (uint64_t)to_offset, length);
}

void file_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->open = on_open;
	ops->create = on_create;
	ops->flush = on_flush;
	ops->release = on_release;
	ops->read = on_read;
	ops->write = on_write;
	ops->fsync = on_fsync;
	ops->fallocate = on_fallocate;
	ops->lseek = on_lseek;
	ops->copy_file_range = on_copy_file_range;
}
