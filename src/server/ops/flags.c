/* The flags that chattr sets. */
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* No others can be changed, since they would change how names compare or what a quota counts. */
#define OWNER_FLAGS                                                                           \
	(FS_SECRM_FL | FS_UNRM_FL | FS_COMPR_FL | FS_SYNC_FL | FS_NODUMP_FL | FS_NOATIME_FL | \
	 FS_NOCOMP_FL | FS_NOTAIL_FL | FS_DIRSYNC_FL | FS_TOPDIR_FL | FS_NOCOW_FL)
#define ROOT_FLAGS (FS_IMMUTABLE_FL | FS_APPEND_FL | FS_PROJINHERIT_FL)

/* Returns a descriptor, having filled in the reply. */
static int open_and_read(struct server_op *op)
{
	struct fsxattr extended = {0};
	int fd = find_object(op, op->request.node, &op->node);

	if (fd || (fd = act_as_caller(op)))
		return fd;
	if (!S_ISREG(op->node.handle.type) && !S_ISDIR(op->node.handle.type))
		return -ENOTTY;
	if ((fd = fd_reopen(op->node.fd, O_RDONLY)) < 0)
		return fd;

	int error = checked(ioctl(fd, FS_IOC_GETFLAGS, &op->reply.flags));

	ioctl(fd, FS_IOC_FSGETXATTR, &extended);
	op->reply.project = extended.fsx_projid;
	if (error)
		fd_close(fd);
	return error ? error : fd;
}

int serve_getflags(struct server_op *op)
{
	int fd = open_and_read(op);

	fd_close(fd);
	return MIN(fd, 0);
}

static int change_flags(struct server_op *op, int fd)
{
	const struct file_request *request = &op->request;
	uint32_t changed = (request->flags ^ op->reply.flags) & (uint32_t)request->mask;
	uint32_t flags = op->reply.flags ^ changed;

	if ((changed & ~(uint32_t)(OWNER_FLAGS | ROOT_FLAGS)) ||
	    (request->project != ANY_PROJECT && request->project != op->reply.project))
		return -EOPNOTSUPP;
	if (!caller_is_root(op))
		return changed & ROOT_FLAGS ? -EPERM : checked(ioctl(fd, FS_IOC_SETFLAGS, &flags));
	credentials_use_admin(true);

	int error = checked(ioctl(fd, FS_IOC_SETFLAGS, &flags));

	credentials_use_admin(false);
	return error;
}

int serve_setflags(struct server_op *op)
{
	int fd = open_and_read(op);
	int error = fd < 0 ? fd : change_flags(op, fd);

	fd_close(fd);
	if (!error)
		notify_change(op, op->node.handle.id, NOTICE_ATTRIBUTES);
	return error;
}
