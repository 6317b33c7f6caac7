/* Requests about attributes, plain and extended. */
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "client/ops/attributes.h"
#include "client/ops/io.h"
#include "client/ops/xattrs.h"
#include "fuse/locker.h"
#include "fuse/ops/internal.h"

/* What programs size their buffers by: enough to make a request worth its cost. */
#define PREFERRED_IO_SIZE (64 * KIB)
#define FOR_EVER_S 1e9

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
	*out = (struct fuse_entry_param){.ino = node_number(node),
	                                 .generation = node_generation(node),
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

static struct statx_timestamp timestamp_of(struct timespec time)
{
	return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

static void reply_statx(struct kernel_request *request, struct call *call)
{
	const struct attributes *attributes = &call->reply.entry.attributes;
	struct statx stat = {
		.stx_mask = STATX_BASIC_STATS | (attributes->birth_ns ? STATX_BTIME : 0),
		.stx_blksize = PREFERRED_IO_SIZE,
		.stx_nlink = attributes->nlink,
		.stx_uid = attributes->uid,
		.stx_gid = attributes->gid,
		.stx_mode = (uint16_t)attributes->mode,
		.stx_ino = attributes->ino,
		.stx_size = attributes->size,
		.stx_blocks = attributes->blocks,
		.stx_atime = timestamp_of(attributes->atime),
		.stx_btime = {.tv_sec = (int64_t)(attributes->birth_ns / NS_PER_S),
	                      .tv_nsec = (uint32_t)(attributes->birth_ns % NS_PER_S)},
		.stx_ctime = timestamp_of(attributes->ctime),
		.stx_mtime = timestamp_of(attributes->mtime),
		.stx_rdev_major = major(attributes->rdev),
		.stx_rdev_minor = minor(attributes->rdev),
	};

	/* The kernel's struct fuse_statx_out. */
	struct {
		uint64_t valid_s;
		uint32_t valid_ns, unused[5];
		struct statx stat;
	} out = {(uint64_t)grant_seconds(attributes->grant_ms),
	         attributes->grant_ms % 1000 * NS_PER_MS,
	         {0},
	         stat};

	fuse_reply_buf(request->req, (const char *)&out, sizeof(out));
	request_end(request);
}

static void on_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct client *client = current_reader->mount->client;
	bool is_statx = current_reader->opcode == KERNEL_STATX;

	if (is_statx)
		cache_birth_asked(client, current_node());
	/* The kernel names a descriptor when it is about to read or to seek. */
	client_getattr(request_begin(req, is_statx ? reply_statx : reply_attributes, 0),
	               current_node(), info && !is_statx);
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
	client_query(request_begin(req, reply_space, 0), OP_STATFS, current_node(), 0);
}

static void reply_quota(struct kernel_request *request, struct call *call)
{
	struct span quotas = call->reply.data;

	fuse_reply_ioctl(request->req, (int)quotas.length, quotas.at, quotas.length);
	request_end(request);
}

void quota_ioctl(fuse_req_t req)
{
	client_query(request_begin(req, reply_quota, HANDLE_AS_CALLER | HANDLE_FRESH_GROUPS),
	             OP_QUOTA, current_node(), 0);
}

/* Only a kernel that skips its own checks asks. */
static void on_access(fuse_req_t req, fuse_ino_t id, int mode)
{
	client_query(request_begin(req, reply_done, HANDLE_AS_CALLER), OP_ACCESS, current_node(),
	             (uint32_t)mode);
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
	client_getxattr(request_begin(req, reply_xattr, HANDLE_AS_CALLER), current_node(), name,
	                size);
}

static void on_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	client_listxattr(request_begin(req, reply_xattr, HANDLE_AS_CALLER), current_node(), size);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
	client_setxattr(request_begin(req, reply_done, HANDLE_AS_CALLER | HANDLE_FRESH_GROUPS),
	                current_node(), name, span_of(value, size), (uint32_t)flags);
}

static void on_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	if (!strcmp(name, LOCKER_XATTR))
		client_lend_inode_lock(request_begin(req, reply_done, 0), current_node());
	else
		client_removexattr(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(),
		                   name);
}

void attribute_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->getattr = on_getattr;
	ops->setattr = on_setattr;
	ops->statfs = on_statfs;
	ops->access = on_access;
	ops->getxattr = on_getxattr;
	ops->listxattr = on_listxattr;
	ops->setxattr = on_setxattr;
	ops->removexattr = on_removexattr;
}
