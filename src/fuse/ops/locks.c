/* Lock requests. */
#include <fcntl.h>
#include <sys/file.h>

#include "client/ops/lock.h"
#include "fuse/ops/internal.h"

static struct lock lock_from_kernel(const struct flock *lock, uint64_t owner)
{
	return (struct lock){
		.owner = owner,
		.start = (uint64_t)lock->l_start,
		.end = lock->l_len ? (uint64_t)lock->l_start + (uint64_t)lock->l_len - 1
	                           : LOCK_END_OF_FILE,
		.pid = (uint32_t)lock->l_pid,
		.type = lock->l_type == F_WRLCK   ? LOCK_TYPE_WRITE
	                : lock->l_type == F_RDLCK ? LOCK_TYPE_READ
	                                          : LOCK_TYPE_NONE,
	};
}

static void reply_conflict(struct kernel_request *request, struct call *call)
{
	static const short types[] = {[LOCK_TYPE_NONE] = F_UNLCK,
	                              [LOCK_TYPE_READ] = F_RDLCK,
	                              [LOCK_TYPE_WRITE] = F_WRLCK};
	const struct lock *lock = &call->reply.lock;
	struct flock out = {
		.l_type = types[lock->type],
		.l_start = (off_t)lock->start,
		.l_len = lock->end == LOCK_END_OF_FILE ? 0 : (off_t)(lock->end - lock->start + 1),
		.l_pid = (pid_t)lock->pid};

	fuse_reply_lock(request->req, &out);
	request_end(request);
}

static void on_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range)
{
	struct lock lock = lock_from_kernel(range, info->lock_owner);

	client_test_lock(request_begin(req, reply_conflict, 0), file_of(info), &lock);
}

static void set_lock(fuse_req_t req, struct fuse_file_info *info, struct lock lock, uint32_t flags)
{
	if (lock.type == LOCK_TYPE_NONE)
		flags &= ~LOCK_WAITING;

	struct kernel_request *request =
		request_new(req, reply_done, flags & LOCK_WAITING ? HANDLE_INTERRUPTIBLE : 0);

	request->copy = xmemdup(current_reader->header, current_reader->header->len);
	client_lock_range(request_call(request), file_of(info), &lock, flags);
}

static void on_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range, int waits)
{
	set_lock(req, info, lock_from_kernel(range, info->lock_owner), waits ? LOCK_WAITING : 0);
}

static void on_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
	struct lock lock = {.owner = info->lock_owner, .end = LOCK_END_OF_FILE};

	lock.type = operation & LOCK_EX   ? LOCK_TYPE_WRITE
	            : operation & LOCK_SH ? LOCK_TYPE_READ
	                                  : LOCK_TYPE_NONE;
	set_lock(req, info, lock, LOCK_FLOCK | (operation & LOCK_NB ? 0 : LOCK_WAITING));
}

void lock_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->getlk = on_getlk;
	ops->setlk = on_setlk;
	ops->flock = on_flock;
}
