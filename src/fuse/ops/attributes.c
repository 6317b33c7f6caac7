/* Requests about attributes, plain and extended. */
#include "client/ops/names.h"
#include "client/ops/xattrs.h"
#include "fuse/ops/internal.h"

/* What programs size their buffers by: enough to make a request worth its cost. */
#define PREFERRED_IO_SIZE (64 * KIB)
#define FOR_EVER_S 1e9
/* The kernel may ask for this before every write. A mount never has it, so we need not ask. */
#define CAPABILITY_XATTR "security.capability"

double grant_seconds(uint32_t grant_ms)
{
	return grant_ms == GRANT_FOR_EVER ? FOR_EVER_S : grant_ms / 1000.0;
}

void stat_from_attributes(struct stat *stat, const struct attributes *attributes)
{
	*stat = (struct stat){
		.st_ino = attributes->ino,
		.st_mode = attributes->mode,
		.st_nlink = attributes->nlink,
		.st_uid = attributes->uid,
		.st_gid = attributes->gid,
		.st_rdev = attributes->rdev,
		.st_size = (off_t)attributes->size,
		.st_blksize = PREFERRED_IO_SIZE,
		.st_blocks = (blkcnt_t)attributes->blocks,
		.st_atim = attributes->atime,
		.st_mtim = attributes->mtime,
		.st_ctim = attributes->ctime,
	};
}

void entry_to_kernel(struct fuse_entry_param *out, struct node *node, const struct entry *entry)
{
	*out = (struct fuse_entry_param){.ino = node->id,
	                                 .generation = id_generation(node->id),
	                                 .attr_timeout = grant_seconds(entry->attributes.grant_ms),
	                                 .entry_timeout = grant_seconds(entry->name_grant_ms)};
	stat_from_attributes(&out->attr, &entry->attributes);
	/* Another lane may hear the kernel forget it, and its put must come after these reads. */
	atomic_fetch_add_explicit(&node->references, 0, memory_order_release);
}

static void reply_attributes(struct kernel_request *request, struct call *call)
{
	const struct attributes *attributes = &call->reply.entry.attributes;
	struct stat stat;

	stat_from_attributes(&stat, attributes);
	fuse_reply_attr(request->req, &stat, grant_seconds(attributes->grant_ms));
	request_end(request);
}

static void on_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	client_getattr(request_begin(req, reply_attributes, 0), current_node());
}

static uint32_t change_bits(int to_set)
{
	uint32_t bits = (to_set & FUSE_SET_ATTR_MODE ? CHANGE_MODE : 0) |
	                (to_set & FUSE_SET_ATTR_UID ? CHANGE_UID : 0) |
	                (to_set & FUSE_SET_ATTR_GID ? CHANGE_GID : 0) |
	                (to_set & FUSE_SET_ATTR_SIZE ? CHANGE_SIZE : 0);

	if (to_set & FUSE_SET_ATTR_ATIME)
		bits |= to_set & FUSE_SET_ATTR_ATIME_NOW ? CHANGE_ATIME_NOW : CHANGE_ATIME;
	if (to_set & FUSE_SET_ATTR_MTIME)
		bits |= to_set & FUSE_SET_ATTR_MTIME_NOW ? CHANGE_MTIME_NOW : CHANGE_MTIME;
	return bits;
}

static void on_setattr(fuse_req_t req, fuse_ino_t id, struct stat *stat, int to_set,
                       struct fuse_file_info *info)
{
	struct node *node = current_node();
	struct change change = {.bits = change_bits(to_set),
	                        .mode = stat->st_mode,
	                        .uid = stat->st_uid,
	                        .gid = stat->st_gid,
	                        .size = (uint64_t)stat->st_size,
	                        .atime = stat->st_atim,
	                        .mtime = stat->st_mtim};
	/* The server silently drops a set-group-id bit for one who is not in the group. */
	bool fresh = (change.bits & CHANGE_MODE) && (change.mode & S_ISGID);

	client_setattr(request_begin(req, reply_attributes,
	                             HANDLE_AS_CALLER | (fresh ? HANDLE_FRESH_GROUPS : 0)),
	               node, info && S_ISREG(node->type) ? file_of(info) : NULL, &change);
}

static void reply_space(struct kernel_request *request, struct call *call)
{
	const struct space *space = &call->reply.space;
	struct statvfs out = {.f_bsize = space->block_size,
	                      .f_frsize = space->block_size,
	                      .f_blocks = space->blocks,
	                      .f_bfree = space->blocks_free,
	                      .f_bavail = space->blocks_available,
	                      .f_files = space->files,
	                      .f_ffree = space->files_free,
	                      .f_namemax = space->name_max};

	fuse_reply_statfs(request->req, &out);
	request_end(request);
}

static void on_statfs(fuse_req_t req, fuse_ino_t id)
{
	client_statfs(request_begin(req, reply_space, 0), current_node());
}

static void reply_xattr(struct kernel_request *request, struct call *call)
{
	if (call->request.length)
		fuse_reply_buf(request->req, call->reply.data.at, call->reply.data.length);
	else
		fuse_reply_xattr(request->req, MIN(call->reply.length, XATTR_VALUE_MAX));
	request_end(request);
}

static void on_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
	if (!strcmp(name, CAPABILITY_XATTR))
		fuse_reply_err(req, ENODATA);
	else
		client_getxattr(request_begin(req, reply_xattr, HANDLE_AS_CALLER), current_node(),
		                name, size);
}

static void on_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	client_listxattr(request_begin(req, reply_xattr, HANDLE_AS_CALLER), current_node(), size);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
	if (!strcmp(name, CAPABILITY_XATTR))
		fuse_reply_err(req, EOPNOTSUPP);
	else
		client_setxattr(
			request_begin(req, reply_done, HANDLE_AS_CALLER | HANDLE_FRESH_GROUPS),
			current_node(), name, span_of(value, size), (uint32_t)flags);
}

static void on_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	if (!strcmp(name, CAPABILITY_XATTR))
		fuse_reply_err(req, ENODATA);
	else
		client_removexattr(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(),
		                   name);
}

void attribute_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->getattr = on_getattr;
	ops->setattr = on_setattr;
	ops->statfs = on_statfs;
	ops->getxattr = on_getxattr;
	ops->listxattr = on_listxattr;
	ops->setxattr = on_setxattr;
	ops->removexattr = on_removexattr;
}
