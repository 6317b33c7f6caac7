/* Requests that open files, and that move their bytes. */
#include <fcntl.h>

#include "client/ops/io.h"
#include "client/ops/open.h"
#include "fuse/coherence/invalidator.h"
#include "fuse/negotiate.h"
#include "fuse/reader.h"

/* The kernel's __FMODE_EXEC, which execve() leaves among the open flags. */
#define O_FOR_EXEC 0x20

static uint32_t open_flags(int flags)
{
	int access = flags & O_ACCMODE;
	uint32_t reading = flags & O_FOR_EXEC ? OPEN_EXECUTE : OPEN_READ;

	return (access != O_WRONLY ? reading : 0) | (access != O_RDONLY ? OPEN_WRITE : 0) |
	       (flags & O_TRUNC ? OPEN_TRUNCATE : 0) | (flags & O_APPEND ? OPEN_APPEND : 0);
}

/* Through the page cache, an append that crosses a page arrives in two parts, and the kernel's own
 * direct I/O cannot be killed. But older kernels cannot map a file that bypasses the cache. */
static bool bypasses_cache(const struct mount *mount, int flags)
{
	int access = flags & O_ACCMODE;
	bool appends = (flags & O_APPEND) && access != O_RDONLY;

	if (kernel_maps_direct_files(mount))
		return appends || (flags & O_DIRECT);
	return appends && access == O_WRONLY;
}

/* Another lane may be storing older contents, which must not land on what this opener caches. */
static void await_stores(struct mount *mount, struct file *file)
{
	if (mount->station_count > 1 && client_file_is_shared(mount->client, file)) {
		pthread_rwlock_wrlock(&mount->storing);
		pthread_rwlock_unlock(&mount->storing);
	}
}

static void describe_open(struct job *job, struct call *call)
{
	job->info.fh = (uintptr_t)call->opened;
	job->info.keep_cache = call->pages_are_current;
	job->info.direct_io = call->opened->direct =
		bypasses_cache(job->station->mount, job->info.flags);
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
	job->info.parallel_direct_writes = job->info.direct_io;
#endif
}

static void send_stale(struct job *job)
{
	fuse_reply_err(job->request, ESTALE);
	job_end(job);
}

static void refuse_open(struct job *job, int error)
{
	if (error != -ESTALE)
		job_reply_status(job, error);
	else if (retries_expect(&job->station->mount->retries, job->tid, job->node))
		send_stale(job);
	else
		invalidator_drop_pages(job, NO_PAGES, send_stale);
}

/* Saves the kernel asking for them. With no other opener, no read can be holding the page. */
static void store_contents(struct job *job, struct call *call)
{
	struct mount *mount = job->station->mount;
	struct fuse_bufvec contents = FUSE_BUFVEC_INIT(call->reply.data.length);

	contents.buf[0].mem = (void *)call->reply.data.at;
	pthread_rwlock_rdlock(&mount->storing);

	bool stored = !client_file_is_shared(mount->client, call->opened) &&
	              !fuse_lowlevel_notify_store(mount->session, node_to_id(mount, job->node), 0,
	                                          &contents, 0);

	pthread_rwlock_unlock(&mount->storing);
	/* Checked afterwards, since an invalidation may have run just before. */
	call->pages_are_current = stored && !client_contents_are_outdated(call);
	call->attributes_changed |= !call->pages_are_current;
}

static void reply_open(struct job *job, struct call *call)
{
	if (call->error) {
		refuse_open(job, call->error);
		return;
	}
	if (call->reply.data.length)
		store_contents(job, call);
	else
		await_stores(job->station->mount, call->opened);
	describe_open(job, call);
	if (call->attributes_changed)
		invalidate_attributes(job->station->mount, job->node);
	if (fuse_reply_open(job->request, &job->info))
		client_release(job->station->lane, call->opened);
	job_end(job);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct job *job = job_new(request, reply_open, JOB_AS_CALLER | JOB_SEES_ERRORS);
	uint32_t flags = open_flags(info->flags);

	job->node = request_node(request, id);
	job->info = *info;
	if (!retries_take(&job->station->mount->retries, job->tid, job->node))
		flags |= OPEN_CHECK | (info->flags & O_DIRECT ? 0 : OPEN_CONTENTS);
	client_open(job_call(job), job->node, flags);
}

static void reply_create(struct job *job, struct call *call)
{
	struct mount *mount = job->station->mount;
	struct fuse_entry_param entry;

	if (call->error == -ESTALE) {
		retries_expect_creation(&mount->retries, job->tid);
		send_stale(job);
		return;
	}
	if (call->error) {
		job_reply_status(job, call->error);
		return;
	}
	await_stores(mount, call->opened);
	describe_open(job, call);
	entry_to_kernel(mount, &entry, call->found, &call->reply.entry);
	if (fuse_reply_create(job->request, &entry, &job->info)) {
		client_release(job->station->lane, call->opened);
		client_forget(mount->client, call->found, 1);
	}
	job_end(job);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
	struct job *job = job_new(request, reply_create, JOB_AS_CALLER | JOB_SEES_ERRORS);
	uint32_t flags = open_flags(info->flags) | (info->flags & O_EXCL ? OPEN_EXCLUSIVE : 0);

	job->info = *info;
	if (!retries_take(&job->station->mount->retries, job->tid, NULL))
		flags |= OPEN_CHECK;
	client_create(job_call(job), request_node(request, parent), name, flags, mode,
	              fuse_req_ctx(request)->umask);
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	client_flush(job_begin(request, reply_done, JOB_UNSTOPPABLE), file_of(info),
	             info->lock_owner);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	client_release(station_current()->lane, file_of(info));
	fuse_reply_err(request, 0);
}

static void reply_data(struct job *job, struct call *call)
{
	fuse_reply_buf(job->request, call->reply.data.at, call->reply.data.length);
	job_end(job);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
	client_read(job_begin(request, reply_data, 0), file_of(info), (uint64_t)offset, size);
}

static void send_written(struct job *job)
{
	fuse_reply_write(job->request, job->size);
	job_end(job);
}

static void reply_written(struct job *job, struct call *call)
{
	job->size = call->reply.length;
	send_written(job);
}

/* The kernel believes that the bytes went to job->offset, and that its pages there are right. */
static void reply_appended(struct job *job, struct call *call)
{
	struct client *client = job->station->mount->client;
	struct file *file = file_of(&job->info);
	bool moved = call->reply.offset != job->offset;

	job->size = call->reply.length;
	if (file->direct && client_file_is_shared(client, file)) {
		invalidator_drop_pages(job, MIN(job->offset, call->reply.offset), send_written);
		return;
	}
	/* These pages are locked until we reply, so they can only be dropped afterwards. */
	if (!file->direct && moved)
		client_distrust_pages(client, job->node);
	send_written(job);
}

static uint32_t write_flags(const struct mount *mount, const struct fuse_file_info *info)
{
	uint32_t flags = info->flags & O_APPEND ? WRITE_APPEND : 0;

	/* The kernel marks mapped pages clean whatever length we report. */
	if (info->writepage)
		return WRITE_WHOLE;
	/* After a synchronous write through its cache, the kernel sends an fsync. */
	if (file_of(info)->direct && (info->flags & O_DSYNC))
		flags |= (info->flags & O_SYNC) == O_SYNC ? WRITE_SYNC_ALL : WRITE_SYNC_DATA;
	if (!flags && !mount->sync && !(info->flags & (O_DSYNC | O_DIRECT)))
		return WRITE_BEHIND;
	return flags;
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	uint32_t flags = write_flags(fuse_req_userdata(request), info);
	struct job *job =
		job_new(request, flags & WRITE_APPEND ? reply_appended : reply_written, 0);

	job->node = request_node(request, id);
	job->info = *info;
	job->offset = (uint64_t)offset;
	client_write(job_call(job), file_of(info), job->offset, span_of(data, size),
	             station_take_payload(job->station, data, size), flags);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	client_fsync(job_begin(request, reply_done, 0), file_of(info), data_only);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
	client_fallocate(job_begin(request, reply_done, 0), file_of(info), (uint32_t)mode,
	                 (uint64_t)offset, (uint64_t)length);
}

static void reply_offset(struct job *job, struct call *call)
{
	fuse_reply_lseek(job->request, (off_t)call->reply.offset);
	job_end(job);
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info)
{
	client_lseek(job_begin(request, reply_offset, 0), file_of(info), (uint64_t)offset,
	             (uint32_t)whence);
}

static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                               struct fuse_file_info *from, fuse_ino_t to_id, off_t to_offset,
                               struct fuse_file_info *to, size_t length, int flags)
{
	client_copy(job_begin(request, reply_written, 0), file_of(from), (uint64_t)from_offset,
	            file_of(to), (uint64_t)to_offset, length);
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
