/* Extended attributes, POSIX ACLs among them. */
#include <sys/xattr.h>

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

/* Runs the system call as the caller, with CAP_SYS_ADMIN if that is root and may need it. */
static int with_node(struct call *call, bool privileged,
                     ssize_t (*act)(struct call *call, const char *path))
{
	int result = find_object(call, call->request.node, &call->node);

	if (result || (result = act_as_caller(call)))
		return result;
	privileged = privileged && caller_is_root(call);
	if (privileged)
		identity_use_admin(true);
	result = checked(act(call, fd_path(call->node.fd).text));
	if (privileged)
		identity_use_admin(false);
	return result;
}

static size_t room_asked_for(const struct call *call)
{
	return MIN(MIN(call->request.length, call->room_size), XATTR_VALUE_MAX);
}

static int reply_with_length(struct call *call, int length)
{
	if (length < 0)
		return length;
	call->reply.length = (uint64_t)length;
	call->reply.data.length = room_asked_for(call) ? (uint32_t)length : 0;
	return 0;
}

static int change_node(struct call *call, ssize_t (*act)(struct call *call, const char *path))
{
	access_begin_mode_change(); /* An ACL holds the mode. */

	int error = with_node(call, is_privileged(call->request.name.at), act);

	access_end_mode_change();
	if (!error)
		announce(call, call->node.handle.id, NOTICE_ATTRIBUTES);
	return error;
}

static ssize_t get_one(struct call *call, const char *path)
{
	return getxattr(path, call->request.name.at, call->room, room_asked_for(call));
}

int serve_getxattr(struct call *call)
{
	const char *name = call->request.name.at;
	int length = with_node(call, has_prefix(name, "trusted."), get_one);

	/* The client's kernel asks for the ACL to check access, and fails the check at an error. */
	if (length == -EOPNOTSUPP && has_prefix(name, "system.posix_acl_"))
		return -ENODATA;
	return reply_with_length(call, length);
}

static ssize_t list_all(struct call *call, const char *path)
{
	return listxattr(path, call->room, room_asked_for(call));
}

int serve_listxattr(struct call *call)
{
	return reply_with_length(call, with_node(call, true, list_all));
}

static ssize_t set_one(struct call *call, const char *path)
{
	const struct file_request *request = &call->request;

	return setxattr(path, request->name.at, request->data.at, request->data.length,
	                (int)request->flags);
}

int serve_setxattr(struct call *call)
{
	const char *name = call->request.name.at;

	/* Clients never ask for file capabilities, so a write there would not know to drop them. */
	if (!strcmp(name, "security.capability") || (is_privileged(name) && !caller_is_root(call)))
		return -EPERM;
	return change_node(call, set_one);
}

static ssize_t remove_one(struct call *call, const char *path)
{
	return removexattr(path, call->request.name.at);
}

int serve_removexattr(struct call *call)
{
	const char *name = call->request.name.at;

	if (is_privileged(name) && !caller_is_root(call))
		return -EPERM;
	return change_node(call, remove_one);
}
