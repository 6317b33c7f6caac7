/* Reading and changing what an inode says about itself. */
#include <sys/statfs.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* After a restart, only reclaiming the file can bring back an object that has lost its name. */
static int find_node(struct call *call, enum grant_limit *limit)
{
	int error = find_placed_node(call, false, limit);

	return error == -STATUS_LOST && call->request.file && !call->file ? -STATUS_NOT_OPEN
	                                                                  : error;
}

int serve_getattr(struct call *call)
{
	enum grant_limit limit;
	int error = find_node(call, &limit);

	return error ? error : describe(call, &call->node, limit, &call->reply.entry.attributes);
}

static bool has_writable_file(const struct call *call)
{
	return call->file && (call->file->access.flags & OPEN_WRITE) &&
	       inode_id_equal(call->file->descriptor->id, call->node.handle.id);
}

static int change_owner(int fd, uid_t uid, gid_t gid)
{
	return checked(fchownat(fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
}

static int clear_set_id_bits(struct call *call)
{
	int fd = call->node.fd;
	int error = change_owner(fd, NO_ID, NO_ID);

	if (error != -EPERM)
		return error;
	if (!has_writable_file(call) && faccessat(fd, "", W_OK, AT_EMPTY_PATH | AT_EACCESS))
		return 0;
	identity_become_server();
	error = change_owner(fd, NO_ID, NO_ID);
	return error == -EPERM ? 0 : error;
}

static int change_size(struct call *call, off_t size)
{
	mode_t type = call->node.handle.type;

	if (!S_ISREG(type))
		return S_ISDIR(type) ? -EISDIR : -EINVAL;
	if (has_writable_file(call))
		return checked(ftruncate(call->file->fd, size));

	int fd = fd_reopen(call->node.fd, O_WRONLY);
	int error = fd < 0 ? fd : checked(ftruncate(fd, size));

	fd_close(fd);
	return error;
}

static struct timespec new_time(uint32_t bits, uint32_t given, uint32_t now, struct timespec time)
{
	/* Truncating has stamped the file already, with no need for permission. */
	if (bits & now)
		return (struct timespec){.tv_nsec = bits & CHANGE_SIZE ? UTIME_OMIT : UTIME_NOW};
	return bits & given ? time : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static int apply(struct call *call, const struct change *change)
{
	struct fd_path path = fd_path(call->node.fd);
	uint32_t bits = change->bits;
	struct timespec times[] = {new_time(bits, CHANGE_ATIME, CHANGE_ATIME_NOW, change->atime),
	                           new_time(bits, CHANGE_MTIME, CHANGE_MTIME_NOW, change->mtime)};
	int error = 0;

	if (!bits)
		return clear_set_id_bits(call);
	if (((bits & CHANGE_UID) && change->uid == NO_ID) ||
	    ((bits & CHANGE_GID) && change->gid == NO_ID))
		return -EINVAL;
	if (bits & (CHANGE_UID | CHANGE_GID))
		error = change_owner(call->node.fd, bits & CHANGE_UID ? change->uid : NO_ID,
		                     bits & CHANGE_GID ? change->gid : NO_ID);
	if (!error && (bits & CHANGE_SIZE))
		error = change_size(call, (off_t)change->size);
	if (!error && (bits & CHANGE_MODE))
		error = S_ISLNK(call->node.handle.type)
		                ? -EOPNOTSUPP
		                : checked(chmod(path.text, change->mode & ALLPERMS));
	if (!error && (times[0].tv_nsec != UTIME_OMIT || times[1].tv_nsec != UTIME_OMIT))
		error = checked(utimensat(AT_FDCWD, path.text, times, 0));
	return error;
}

int serve_setattr(struct call *call)
{
	const struct change *change = &call->request.change;
	enum grant_limit limit;

	if ((change->bits & CHANGE_SIZE) && call->request.file && !call->file)
		return -STATUS_NOT_OPEN;

	int error = find_node(call, &limit);

	if (error || (error = act_as_caller(call)))
		return error;
	access_begin_mode_change();
	error = apply(call, change);
	access_end_mode_change();
	/* Even a failure may have changed some of it. */
	announce(call, call->node.handle.id,
	         change->bits & CHANGE_SIZE ? NOTICE_CONTENTS : NOTICE_ATTRIBUTES);
	if (error)
		return error;
	return after_change(describe(call, &call->node, limit, &call->reply.entry.attributes));
}

int serve_readlink(struct call *call)
{
	int length = find_object(call, call->request.node, &call->node);

	if (length)
		return length;
	if (!S_ISLNK(call->node.handle.type))
		return -EINVAL;
	length = checked(readlinkat(call->node.fd, "", call->room, call->room_size));
	if (length < 0)
		return length;
	call->reply.data.length = (uint32_t)length;
	return (uint32_t)length < MIN(call->room_size, SYMLINK_TARGET_MAX + 1) ? 0 : -ENAMETOOLONG;
}

int serve_statfs(struct call *call)
{
	struct statfs system;
	int error = find_object(call, call->request.node, &call->node);

	if (error || (error = checked(fstatfs(call->node.fd, &system))))
		return error;
	call->reply.space = (struct space){
		.blocks = system.f_blocks,
		.blocks_free = system.f_bfree,
		.blocks_available = system.f_bavail,
		.files = system.f_files,
		.files_free = system.f_ffree,
		.block_size = (uint32_t)(system.f_frsize ? system.f_frsize : system.f_bsize),
		.name_max = MIN((uint32_t)system.f_namelen, FILE_NAME_MAX),
	};
	return 0;
}
