/* The ioctls of chattr and lsattr, which come in two forms. */
#include <linux/fs.h>

#include "client/ops/attributes.h"
#include "client/ops/xattrs.h"
#include "fuse/ops/internal.h"

static const struct {
	uint32_t flag, extended;
} pairs[] = {
	{FS_SYNC_FL, FS_XFLAG_SYNC},       {FS_IMMUTABLE_FL, FS_XFLAG_IMMUTABLE},
	{FS_APPEND_FL, FS_XFLAG_APPEND},   {FS_NODUMP_FL, FS_XFLAG_NODUMP},
	{FS_NOATIME_FL, FS_XFLAG_NOATIME}, {FS_PROJINHERIT_FL, FS_XFLAG_PROJINHERIT},
};

static void reply_flags(struct kernel_request *request, struct call *call)
{
	struct fsxattr extended = {.fsx_projid = (uint32_t)call->reply.project};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		extended.fsx_xflags |= call->reply.flags & pairs[i].flag ? pairs[i].extended : 0;
	/* overlayfs asks before it copies anything up, and forgives no other error. */
	if (call->error)
		fuse_reply_err(request->req, call->error == -EOPNOTSUPP || call->error == -EACCES
		                                     ? ENOTTY
		                                     : -call->error);
	else if (request->options == FS_IOC_GETFLAGS)
		fuse_reply_ioctl(request->req, 0, &call->reply.flags, sizeof(call->reply.flags));
	else
		fuse_reply_ioctl(request->req, 0, &extended, sizeof(extended));
	request_end(request);
}

static void reply_set(struct kernel_request *request, struct call *call)
{
	fuse_reply_ioctl(request->req, 0, NULL, 0);
	request_end(request);
}

static void set_extended(fuse_req_t req, struct fsxattr extended)
{
	uint32_t flags = 0, mask = 0;

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		flags |= extended.fsx_xflags & pairs[i].extended ? pairs[i].flag : 0;
		mask |= pairs[i].flag;
		extended.fsx_xflags &= ~pairs[i].extended;
	}
	if (extended.fsx_xflags || extended.fsx_extsize || extended.fsx_cowextsize)
		fuse_reply_err(req, EOPNOTSUPP);
	else
		client_set_flags(request_begin(req, reply_set, HANDLE_AS_CALLER), current_node(),
		                 flags, mask, extended.fsx_projid);
}

void flags_ioctl(fuse_req_t req, unsigned command, const void *in, size_t in_size)
{
	if (command == FS_IOC_GETFLAGS || command == FS_IOC_FSGETXATTR) {
		struct kernel_request *request =
			request_new(req, reply_flags, HANDLE_AS_CALLER | HANDLE_SEES_ERRORS);

		request->options = command;
		client_query(request_call(request), OP_GETFLAGS, current_node(), 0);
	} else if (command == FS_IOC_SETFLAGS && in_size >= sizeof(uint32_t)) {
		client_set_flags(request_begin(req, reply_set, HANDLE_AS_CALLER), current_node(),
		                 *(const uint32_t *)in, UINT32_MAX, ANY_PROJECT);
	} else if (command == FS_IOC_FSSETXATTR && in_size == sizeof(struct fsxattr)) {
		set_extended(req, *(const struct fsxattr *)in);
	} else {
		fuse_reply_err(req, ENOTTY);
	}
}
