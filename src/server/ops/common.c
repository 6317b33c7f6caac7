#include "server/ops/common.h"

#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "server/fs/inspect.h"

int find_object(struct server_op *op, struct span sealed, struct object *object)
{
	struct export *export = op->session->export;
	struct handle handle;
	int error = handle_unseal(&handle, &export->seal, sealed);

	return error ? error : object_find(export, &handle, object);
}

int find_directory(struct server_op *op, struct span handle, struct object *directory)
{
	int error = find_object(op, handle, directory);

	return error || S_ISDIR(directory->handle.type) ? error : -ENOTDIR;
}

static int find_at_place(struct server_op *op, const struct handle *handle, enum grant_limit *limit)
{
	const char *name = op->request.name.at;
	int error = find_directory(op, op->request.node2, &op->node2);

	if (error || (error = watch_object(op, &op->node2, limit)))
		return error;
	/* The client has the handle already, so whether the caller may search is beside the point.
	 * Most can, and then the thread need not switch. */
	error = object_child(&op->node2, name, &op->node);
	if (error == -EACCES) {
		credentials_become_server();
		error = object_child(&op->node2, name, &op->node);
	}
	if (error || !inode_id_equal(op->node.handle.id, handle->id))
		return error ? error : -ESTALE;
	object_remember(op->session->export, &op->node2, name, &op->node);
	return 0;
}

int find_placed_node(struct server_op *op, bool must_be_there, enum grant_limit *limit)
{
	struct export *export = op->session->export;
	struct handle handle;
	int error = handle_unseal(&handle, &export->seal, op->request.node);

	if (error)
		return error;
	error = op->request.node2.length ? find_at_place(op, &handle, limit) : -ESTALE;
	if (!error || error == WOULD_BLOCK)
		return error;
	if (must_be_there)
		return -ESTALE;
	object_put(&op->node);
	*limit = LIMIT_UNPLACED;
	return object_find(export, &handle, &op->node);
}

int watch_object(struct server_op *op, const struct object *object, enum grant_limit *limit)
{
	int result = op->request.hints & HINT_WATCH
	                     ? watches_subscribe(&op->sessions->watches, &op->session->subscriber,
	                                         object)
	                     : LIMIT_NO_NOTICES;

	if (result == LIMIT_WATCHES)
		server_session_warn_of_limit(op->session, SESSION_WATCHES);
	*limit = result < 0 ? LIMIT_NO_NOTICES : (enum grant_limit)result;
	return MIN(result, 0);
}

static uint64_t name_changes(struct server_op *op, const struct object *directory)
{
	return holders_name_changes(&op->sessions->holders, &op->session->subscriber,
	                            directory->handle.id);
}

int watch_names(struct server_op *op, const struct object *directory, enum grant_limit *limit)
{
	op->name_changes = name_changes(op, directory);
	return watch_object(op, directory, limit);
}

bool grant_parts(struct server_op *op, const struct object *object, unsigned parts)
{
	return !(op->request.hints & HINT_WATCH) ||
	       holders_grant(&op->sessions->holders, &op->session->subscriber, object->handle.id,
	                     parts);
}

void grant_missing_name(struct server_op *op, enum grant_limit limit)
{
	if ((op->request.hints & HINT_LOOSE) && limit == LIMIT_NONE &&
	    holders_grant_missing_name(&op->sessions->holders, &op->session->subscriber,
	                               op->node.handle.id, op->request.name) &&
	    op->name_changes == name_changes(op, &op->node))
		op->reply.signs |= SIGN_MISSING_GRANTED;
}

bool caller_is_root(const struct server_op *op)
{
	return rights_uid(&op->rights, op->request.caller.uid) == 0;
}

bool caller_owns(const struct server_op *op, const struct object *object)
{
	return rights_uid(&op->rights, op->request.caller.uid) == object->stat.stx_uid;
}

static bool owner_may_override(const struct server_op *op, struct object *object)
{
	return (op->request.hints & HINT_OWNER) && !op->rights.read_only && !object_stat(object) &&
	       (!credentials_switches() || caller_owns(op, object));
}

static int become_caller(struct server_op *op, bool overrides)
{
	int error = credentials_become(&op->request.caller, &op->rights);

	if (!error && overrides)
		credentials_override_modes();
	return error;
}

int act_as_caller(struct server_op *op)
{
	struct object *objects[] = {&op->node, &op->child, &op->child2, &op->node2};
	bool has_place = op_table[op->request.op].request_fields & HAS_PLACE;
	bool overrides = op->request.hints & HINT_OWNER;

	for (size_t i = 0; overrides && i < ARRAY_SIZE(objects) - has_place; i++)
		overrides = objects[i]->fd < 0 || owner_may_override(op, objects[i]);
	return become_caller(op, overrides);
}

int act_as_caller_on(struct server_op *op, struct object *object, mode_t owner_bits)
{
	const struct statx *stat = &object->stat;
	mode_t bits = owner_bits;

	if (thread_may_block())
		return become_caller(op, owner_may_override(op, object));
	if (!credentials_switches() || caller_is_root(op))
		return 0;
	if (object_stat(object))
		return WOULD_BLOCK;
	/* No ACL or group has any bearing on the owner. */
	if (!caller_owns(op, object)) {
		int flags = object_xattr_flags(object, false);

		if (flags < 0 || !(flags & ATTRIBUTE_NO_ACL))
			return WOULD_BLOCK;
		bits >>= credentials_in_group(&op->request.caller, &op->rights, stat->stx_gid) ? 3
		                                                                               : 6;
	}
	return (stat->stx_mode & bits) == bits ? 0 : WOULD_BLOCK;
}

int reopen_as_caller(const struct server_op *op, struct object *object, int flags)
{
	int fd = fd_reopen(object->fd, flags);

	/* A server that acts as itself has no capability to override a mode with. */
	if (fd == -EACCES && thread_may_block() && !credentials_switches() &&
	    owner_may_override(op, object))
		return access_reopen(object->fd, flags);
	return fd;
}

int act_as_writer(const struct server_op *op, const struct open_file *file)
{
	if (!(file->access.flags & OPEN_WRITE))
		return -EBADF;
	return credentials_become_writer(file->access.uid, file->access.gid,
	                                 (op->request.hints & HINT_KEEP_SET_ID) &&
	                                         !rights_uid(&op->rights, 0));
}

void spare_access_time(const struct server_op *op, uint32_t uid, int fd)
{
	struct statx stat;

	if ((op->request.flags & NO_ATIME) && fd >= 0 &&
	    (!uid || !credentials_switches() || (!stat_fd(fd, &stat) && stat.stx_uid == uid)))
		fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NOATIME);
}

int check_not_running(const struct server_op *op, const struct object *file)
{
	return descriptors_is_running(op->session->export->descriptors, file->handle.id,
	                              op->session->serial)
	               ? -ETXTBSY
	               : 0;
}

mode_t creation_mode(const struct server_op *op, const struct object *directory)
{
	mode_t mode = op->request.mode & ALLPERMS;
	mode_t masked = mode & ~(op->request.umask & ACCESSPERMS);

	if (masked != mode &&
	    getxattr(fd_path(directory->fd).text, "system.posix_acl_default", NULL, 0) > 0)
		return mode;
	return masked;
}

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){time.tv_sec, MIN(time.tv_nsec, NS_PER_S - 1)};
}

static uint64_t birth_ns(const struct statx *stat)
{
	struct timespec time = time_of(stat->stx_btime);

	if (!(stat->stx_mask & STATX_BTIME) || time.tv_sec < 0)
		return 0;
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static uint32_t grant_ms(enum grant_limit limit)
{
	return limit == LIMIT_NONE ? GRANT_LONG_MS : GRANT_SHORT_MS;
}

/* No directory's watch sees a local change through another of the file's names. */
static int watch_if_linked(struct server_op *op, struct object *object, enum grant_limit *limit)
{
	const struct subscriber *subscriber = &op->session->subscriber;

	*limit = LIMIT_LINKS;
	if (!(op->request.hints & HINT_LOOSE) || !S_ISREG(object->handle.type) ||
	    !object->stat.stx_nlink ||
	    !watches_may_add_file(&op->sessions->watches, subscriber, object))
		return 0;
	/* A watch needs a descriptor. */
	if (object->name[0])
		return -ESTALE;

	int error = watch_object(op, object, limit);

	return error ? error : object_stat(object);
}

/* The client's kernel asks for the ACL on behalf of all but the owner, and `ls -l` asks anyway.
 * Looking slows a listing by a quarter, so for owners it waits until the client has begun to ask.
 */
static int find_flags(const struct server_op *op, const struct object *object)
{
	bool is_needed = !caller_owns(op, object);
	bool is_useful = is_needed || (op->session->reads_xattrs &&
	                               !(request_traits(&op->request) & OP_MODIFIES));

	int flags = object_xattr_flags(object, is_useful && thread_may_block());

	return is_needed ? flags : MAX(flags, 0);
}

/* `parts` are what the session may cache, beside the attributes. */
static int describe_and_grant(struct server_op *op, struct object *object, enum grant_limit limit,
                              unsigned parts, struct attributes *attributes)
{
	bool is_directory = S_ISDIR(object->handle.type);
	const struct statx *stat = &object->stat;
	int error = is_directory ? watch_object(op, object, &limit) : 0;
	bool is_granted = grant_parts(op, object, CACHED_ATTRIBUTES | parts);

	if (error || (error = object_stat(object)))
		return error;
	if (!object->volume.local)
		limit = LIMIT_FILESYSTEM;
	else if (is_directory ? !stat->stx_nlink : stat->stx_nlink != 1)
		error = watch_if_linked(op, object, &limit);

	int flags = error ? error : find_flags(op, object);

	if (flags < 0)
		return flags;
	*attributes = (struct attributes){
		.ino = object->handle.id.shown_ino,
		.size = MIN(stat->stx_size, INT64_MAX),
		.blocks = stat->stx_blocks,
		.rdev = makedev(stat->stx_rdev_major, stat->stx_rdev_minor),
		.atime = time_of(stat->stx_atime),
		.mtime = time_of(stat->stx_mtime),
		.ctime = time_of(stat->stx_ctime),
		.birth_ns = birth_ns(stat),
		.mode = stat->stx_mode,
		.nlink = stat->stx_nlink,
		.uid = stat->stx_uid,
		.gid = stat->stx_gid,
		.grant_ms = is_granted ? grant_ms(limit) : 0,
		.limit = limit,
		.flags = (uint8_t)flags,
	};
	return 0;
}

int describe(struct server_op *op, struct object *object, enum grant_limit place,
             struct attributes *attributes)
{
	return describe_and_grant(op, object, place, 0, attributes);
}

int describe_entry(struct server_op *op, const struct object *directory, const char *name,
                   struct object *child, enum grant_limit place, struct entry *entry,
                   uint8_t handle[HANDLE_MAX])
{
	struct export *export = op->session->export;
	/* The directory's watch does not see into a file that is mounted there. */
	bool is_mounted = child->volume.mount != directory->volume.mount;
	bool grants_name = holders_may_grant_name(&op->sessions->holders, &op->session->subscriber,
	                                          directory->handle.id, span_of_text(name));
	int error = describe_and_grant(op, child, is_mounted ? LIMIT_FILESYSTEM : place,
	                               grants_name ? CACHED_NAME : 0, &entry->attributes);

	if (error)
		return error;
	object_remember(export, directory, name, child);
	entry->handle = handle_seal(&child->handle, &export->seal, handle);
	entry->name_grant_ms = grants_name && op->name_changes == name_changes(op, directory)
	                               ? grant_ms(place)
	                               : 0;
	return 0;
}

void describe_parent(struct server_op *op)
{
	if (describe(op, &op->node, LIMIT_NONE, &op->reply.parent))
		op->reply.parent = (struct attributes){0};
}

void notify_name(struct server_op *op, const struct object *directory, struct span name,
                 const struct object *was)
{
	holders_recall_name(&op->sessions->holders, &op->actor, directory->handle.id, name,
	                    was ? &was->handle.id : NULL, was && object_has_one_name(was));
	op->name_changes++; /* Its own change leaves its own entry good. */
	watches_notify(&op->sessions->watches, &op->actor, directory, name, was);
}

void notify_change(struct server_op *op, struct inode_id id, enum notice_kind kind)
{
	holders_recall(&op->sessions->holders, &op->actor, id, kind);
}

enum notice_kind notice_of_rights(const struct object *object)
{
	return S_ISREG(object->handle.type) ? NOTICE_ATTRIBUTES : NOTICE_RIGHTS;
}

void let_go_of_removed_files(struct server_op *op)
{
	descriptors_expire(op->session->export->descriptors, DESCRIPTOR_FOUND, UINT64_MAX);
	descriptors_expire(op->session->export->descriptors, DESCRIPTOR_REMOVED, UINT64_MAX);
	fds_flush();
}
