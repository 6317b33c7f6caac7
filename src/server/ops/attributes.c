/* Reading and changing what an inode says about itself. */
#include <sys/statfs.h>
#include <unistd.h>

#include "server/fs/inspect.h"
#include "server/fs/space.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"

#define HOLD_WITHIN_NS (200 * NS_PER_MS)

/* After a restart, only reclaiming the file can bring back an object that has lost its name. */
static int find_node(struct server_op *op, enum grant_limit *limit)
{
	int error = find_placed_node(op, op->request.hints & HINT_CHECK_PLACE, limit);

	return error == -STATUS_LOST && op->request.file && !op->file ? -STATUS_NOT_OPEN : error;
}

static bool is_open_here(const struct server_op *op)
{
	return op->file && inode_id_equal(op->file->descriptor->id, op->node.handle.id);
}

/* A file that is open here needs no place to be watched, and may have several names or none. */
static int watch_open_file(struct server_op *op, struct attributes *attributes)
{
	enum grant_limit limit;

	if (!is_open_here(op) ||
	    (attributes->limit != LIMIT_LINKS && attributes->limit != LIMIT_UNPLACED))
		return 0;

	int error = watch_object(op, &op->node, &limit);

	if (error || limit != LIMIT_NONE || (error = describe(op, &op->node, limit, attributes)))
		return error;
	attributes->limit = LIMIT_NONE;
	attributes->grant_ms = attributes->grant_ms ? GRANT_LONG_MS : 0;
	return 0;
}

/* A store since the pages were cleaned has changed the version. */
static void add_stability(struct server_op *op)
{
	uint64_t version = object_version(&op->node);

	if (is_open_here(op) && object_clean_pages(&op->node, op->file->fd) &&
	    !object_stat(&op->node) && version && object_version(&op->node) == version)
		op->reply.entry.attributes.flags |= ATTRIBUTE_STABLE;
}

int serve_getattr(struct server_op *op)
{
	struct attributes *attributes = &op->reply.entry.attributes;
	bool wants_stable = op->request.hints & HINT_STABLE;
	enum grant_limit limit;
	int error = wants_stable && !thread_may_block() ? WOULD_BLOCK : find_node(op, &limit);

	if (error || (error = describe(op, &op->node, limit, attributes)) ||
	    (error = watch_open_file(op, attributes)))
		return error;
	if (wants_stable)
		add_stability(op);
	return 0;
}

static bool has_writable_file(const struct server_op *op)
{
	return is_open_here(op) && (op->file->access.flags & OPEN_WRITE);
}

static int change_owner(int fd, uid_t uid, gid_t gid)
{
	return checked(fchownat(fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
}

int drop_privileges_of_file(struct server_op *op)
{
	int fd = op->node.fd;
	int error = change_owner(fd, NO_ID, NO_ID);

	if (error != -EPERM)
		return error;
	if (!has_writable_file(op) && faccessat(fd, "", W_OK, AT_EMPTY_PATH | AT_EACCESS))
		return 0;
	credentials_become_server();
	error = change_owner(fd, NO_ID, NO_ID);
	return error == -EPERM ? 0 : error;
}

static int change_size(struct server_op *op, off_t size)
{
	mode_t type = op->node.handle.type;

	if (!S_ISREG(type))
		return S_ISDIR(type) ? -EISDIR : -EINVAL;
	if (has_writable_file(op))
		return checked(ftruncate(op->file->fd, size));

	/* Opening may borrow the mode. */
	access_end_mode_change();

	int fd = reopen_as_caller(op, &op->node, O_WRONLY);

	access_begin_mode_change();

	int error = fd < 0 ? fd : check_not_running(op, &op->node);

	if (!error)
		error = checked(ftruncate(fd, size));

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

static int apply(struct server_op *op, const struct change *change)
{
	struct fd_path path = fd_path(op->node.fd);
	uint32_t bits = change->bits;
	struct timespec times[] = {new_time(bits, CHANGE_ATIME, CHANGE_ATIME_NOW, change->atime),
	                           new_time(bits, CHANGE_MTIME, CHANGE_MTIME_NOW, change->mtime)};
	int error = 0;

	if (!bits)
		return drop_privileges_of_file(op);
	if (((bits & CHANGE_UID) && change->uid == NO_ID) ||
	    ((bits & CHANGE_GID) && change->gid == NO_ID))
		return -EINVAL;
	if (bits & (CHANGE_UID | CHANGE_GID))
		error = change_owner(op->node.fd, bits & CHANGE_UID ? change->uid : NO_ID,
		                     bits & CHANGE_GID ? change->gid : NO_ID);
	if (!error && (bits & CHANGE_SIZE))
		error = change_size(op, (off_t)change->size);
	if (!error && (bits & CHANGE_MODE))
		error = S_ISLNK(op->node.handle.type)
		                ? -EOPNOTSUPP
		                : checked(chmod(path.text, change->mode & ALLPERMS));
	if (!error && (times[0].tv_nsec != UTIME_OMIT || times[1].tv_nsec != UTIME_OMIT))
		error = checked(utimensat(AT_FDCWD, path.text, times, 0));
	return error;
}

int serve_setattr(struct server_op *op)
{
	const struct change *change = &op->request.change;
	enum grant_limit limit;

	if ((change->bits & CHANGE_SIZE) && op->request.file && !op->file)
		return -STATUS_NOT_OPEN;

	int error = find_node(op, &limit);

	if (error || (error = act_as_caller(op)))
		return error;
	access_begin_mode_change();
	error = apply(op, change);
	access_end_mode_change();
	/* Even a failure may have changed some of it. */
	notify_change(op, op->node.handle.id,
	              change->bits & CHANGE_SIZE ? NOTICE_RESIZED
	              : change->bits & (CHANGE_MODE | CHANGE_UID | CHANGE_GID)
	                      ? notice_of_rights(&op->node)
	                      : NOTICE_ATTRIBUTES);
	if (error)
		return error;
	return after_change(describe(op, &op->node, limit, &op->reply.entry.attributes));
}

int serve_readlink(struct server_op *op)
{
	int length = find_object(op, op->request.node, &op->node);

	if (length)
		return length;
	if (!S_ISLNK(op->node.handle.type))
		return -EINVAL;
	length = checked(readlinkat(op->node.fd, "", op->room, op->room_size));
	if (length < 0)
		return length;
	op->reply.data.length = (uint32_t)length;
	return (uint32_t)length < MIN(op->room_size, SYMLINK_TARGET_MAX + 1) ? 0 : -ENAMETOOLONG;
}

/* Their room should show, but their removers get the time to have them held. */
static void free_removed_files(struct descriptors *descriptors)
{
	uint64_t now_ns = monotonic_ns(),
		 due_ns = descriptors_last_removal_ns(descriptors) + HOLD_WITHIN_NS;

	if (due_ns > now_ns)
		usleep((useconds_t)((due_ns - now_ns) / NS_PER_US));
	descriptors_expire(descriptors, DESCRIPTOR_REMOVED, now_ns);
}

int serve_statfs(struct server_op *op)
{
	struct statfs system;
	int error = find_object(op, op->request.node, &op->node);

	free_removed_files(op->session->export->descriptors);

	if (error || (error = checked(fstatfs(op->node.fd, &system))))
		return error;
	op->reply.space = (struct space){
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

int serve_access(struct server_op *op)
{
	int mode = (int)op->request.flags & (R_OK | W_OK | X_OK);
	int error = find_object(op, op->request.node, &op->node);

	if (error || (error = act_as_caller(op)))
		return error;
	if ((mode & W_OK) && op->rights.read_only)
		return -EROFS;
	return checked(faccessat(op->node.fd, "", mode, AT_EMPTY_PATH | AT_EACCESS));
}

/* A server that acts as itself is charged for everything. */
int serve_quota(struct server_op *op)
{
	const struct caller *caller = &op->request.caller;
	struct writer writer = writer_of(op->room, op->room_size);
	bool switches = credentials_switches();
	uint32_t uid = switches ? rights_uid(&op->rights, caller->uid) : geteuid();
	uint32_t gid = switches ? rights_gid(&op->rights, caller->gid) : getegid();
	uint32_t count = switches && !op->rights.all_squash ? caller->group_count : 0;
	struct quota quota;
	int error = find_object(op, op->request.node, &op->node);

	if (error)
		return error;
	if (!space_get_quota(op->node.fd, uid, gid, false, &quota))
		quota_write(&writer, &quota);
	for (uint32_t i = 0; i <= count; i++) {
		uint32_t group = i ? rights_gid(&op->rights, caller_group(caller, i - 1)) : gid;

		if ((!i || group != gid) &&
		    !space_get_quota(op->node.fd, uid, group, true, &quota) &&
		    (quota.bytes.soft || quota.bytes.hard || quota.files.soft || quota.files.hard))
			quota_write(&writer, &quota);
	}
	op->reply.data.length = (uint32_t)writer.length;
	return 0;
}
