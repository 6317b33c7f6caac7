/* The ioctls by which a program makes a ring, and attaches what it has open. */
#include "ring/rings.h"
#include "fuse/ops/internal.h"
#include "fuse/quota.h"

static void answer_setup(void *req, int64_t result)
{
	struct ring_setup setup = {.id = (uint64_t)result};

	if (result < 0)
		fuse_reply_err(req, (int)-result);
	else
		fuse_reply_ioctl(req, 0, &setup.id, sizeof(setup.id));
}

static void answer_attach(void *req, int64_t result)
{
	struct ring_attach attach = {.file = (int32_t)result};

	if (result < 0)
		fuse_reply_err(req, (int)-result);
	else
		fuse_reply_ioctl(req, 0, &attach, sizeof(attach));
}

/* No kernel checks a read_file, and a group that was left out could be one that is refused. */
static struct attachment *attach_directory(fuse_req_t req, struct caller caller)
{
	gid_t groups[GROUPS_MAX];
	int count = fuse_req_getgroups(req, GROUPS_MAX, groups);
	bool has_all = count >= 0 && count <= (int)GROUPS_MAX;

	for (caller.groups = groups; has_all && caller.group_count < (unsigned)count;
	     caller.group_count++)
		groups[caller.group_count] = htole32(groups[caller.group_count]);

	struct attachment *attachment = attachment_new(NULL, node_get(current_node()),
	                                               (uint32_t)fuse_req_ctx(req)->pid, &caller);

	attachment->refusal = has_all ? 0 : -EOPNOTSUPP;
	return attachment;
}

static struct attachment *make_attachment(fuse_req_t req, struct fuse_file_info *info,
                                          bool is_directory, uint32_t flags)
{
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct caller caller = {.uid = context->uid, .gid = context->gid};

	if (is_directory)
		return attach_directory(req, caller);

	struct attachment *attachment =
		attachment_new(file_get(file_of(info)), NULL, (uint32_t)context->pid, &caller);

	attachment->flags = (flags & RING_APPEND ? WRITE_APPEND : 0) |
	                    (flags & RING_SYNC_ALL || current_reader->mount->sync ? WRITE_SYNC_ALL
	                     : flags & RING_SYNC_DATA                             ? WRITE_SYNC_DATA
	                                                                          : 0);
	return attachment;
}

static void on_ioctl(fuse_req_t req, fuse_ino_t id, unsigned command, void *argument,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_size,
                     size_t out_size)
{
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct rings *rings = current_reader->mount->rings;
	const struct ring_attach *attach = in;

	if (rings && command == RING_IOCTL_SETUP && in_size == sizeof(struct ring_setup))
		rings_set_up(rings, (uint32_t)context->pid, context->uid, in,
		             (struct ring_answer){answer_setup, req});
	else if (rings && command == RING_IOCTL_ATTACH && in_size == sizeof(*attach))
		rings_attach(rings, attach->id,
		             make_attachment(req, info, flags & FUSE_IOCTL_DIR, attach->flags),
		             (struct ring_answer){answer_attach, req});
	else if (command == QUOTA_IOCTL)
		quota_ioctl(req);
	else
		flags_ioctl(req, command, in, in_size);
}

void ring_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->ioctl = on_ioctl;
}
