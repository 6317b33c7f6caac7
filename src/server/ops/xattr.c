/* Extended attributes, POSIX ACLs among them. */
#include <linux/xattr.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

static bool has_prefix(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

static bool is_privileged(const char *name)
{
	return has_prefix(name, "trusted.") || has_prefix(name, "security.");
}

/* Runs the system call as the caller, with more capabilities if that is root and may need them. */
static int with_node(struct server_op *op, bool privileged,
                     ssize_t (*act)(struct server_op *op, const char *path))
{
	int result = find_object(op, op->request.node, &op->node);

	if (result || (result = act_as_caller(op)))
		return result;
	privileged = privileged && caller_is_root(op);
	if (privileged)
		credentials_use_admin(true);
	result = checked(act(op, fd_path(op->node.fd).text));
	if (privileged)
		credentials_use_admin(false);
	return result;
}

static size_t room_asked_for(const struct server_op *op)
{
	return MIN(MIN(op->request.length, op->room_size), XATTR_VALUE_MAX);
}

static int reply_with_length(struct server_op *op, int length)
{
	op->session->reads_xattrs = true;
	if (length < 0)
		return length;
	op->reply.length = (uint64_t)length;
	op->reply.data.length = room_asked_for(op) ? (uint32_t)length : 0;
	return 0;
}

static int change_node(struct server_op *op, ssize_t (*act)(struct server_op *op, const char *path))
{
	access_begin_mode_change(); /* An ACL holds the mode. */

	int error = with_node(op, is_privileged(op->request.name.at), act);

	access_end_mode_change();
	if (!error)
		notify_change(op, op->node.handle.id,
		              strcmp(op->request.name.at, XATTR_NAME_POSIX_ACL_ACCESS)
		                      ? NOTICE_ATTRIBUTES
		                      : notice_of_rights(&op->node));
	return error;
}

static ssize_t get_one(struct server_op *op, const char *path)
{
	return getxattr(path, op->request.name.at, op->room, room_asked_for(op));
}

int serve_getxattr(struct server_op *op)
{
	const char *name = op->request.name.at;
	int length = with_node(op, has_prefix(name, "trusted."), get_one);

	/* The client's kernel asks for the ACL to check access, and fails the check at an error. */
	if (length == -EOPNOTSUPP && has_prefix(name, "system.posix_acl_"))
		return -ENODATA;
	return reply_with_length(op, length);
}

static ssize_t list_all(struct server_op *op, const char *path)
{
	return listxattr(path, op->room, room_asked_for(op));
}

int serve_listxattr(struct server_op *op)
{
	return reply_with_length(op, with_node(op, true, list_all));
}

static ssize_t set_one(struct server_op *op, const char *path)
{
	const struct file_request *request = &op->request;

	return setxattr(path, request->name.at, request->data.at, request->data.length,
	                (int)request->flags);
}

int serve_setxattr(struct server_op *op)
{
	const char *name = op->request.name.at;

	if (is_privileged(name) && !caller_is_root(op))
		return -EPERM;
	return change_node(op, set_one);
}

static ssize_t remove_one(struct server_op *op, const char *path)
{
	return removexattr(path, op->request.name.at);
}

/* The client's kernel asks for this on behalf of anyone who writes the file. */
static ssize_t remove_capability(struct server_op *op, const char *path)
{
	if (getxattr(path, CAPABILITY_XATTR, NULL, 0) < 0)
		return -1;
	if (!object_stat(&op->node) &&
	    (caller_owns(op, &op->node) ||
	     !faccessat(op->node.fd, "", W_OK, AT_EMPTY_PATH | AT_EACCESS)))
		drop_privileges_of_file(op);
	if (getxattr(path, CAPABILITY_XATTR, NULL, 0) < 0)
		return 0;
	errno = EPERM;
	return -1;
}

int serve_removexattr(struct server_op *op)
{
	const char *name = op->request.name.at;

	if (!strcmp(name, CAPABILITY_XATTR) && (!caller_is_root(op) || !credentials_switches()))
		return change_node(op, remove_capability);

	if (is_privileged(name) && !caller_is_root(op))
		return -EPERM;
	return change_node(op, remove_one);
}
