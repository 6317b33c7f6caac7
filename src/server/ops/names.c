/* Looking up, making, removing and moving names. */
#include <stdio.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* A removed file this small may keep its space for a moment. */
#define SMALL_FILE_BLOCKS (64 * KIB / 512)
/* How long a caller or its mount may be stopped after a lookup, beyond what any lookup allows. */
#define LAST_TRY_NS (4 * NS_PER_S)

static int find_and_watch(struct server_op *op, enum grant_limit *limit)
{
	int error = find_directory(op, op->request.node, &op->node);

	return error ? error : watch_names(op, &op->node, limit);
}

static int reply_with(struct server_op *op, struct object *child, enum grant_limit limit)
{
	struct export *export = op->session->export;
	int error = describe_entry(op, &op->node, op->request.name.at, child, limit,
	                           &op->reply.entry, op->handle);

	if (error)
		return error;
	object_keep(export, child, op->session->serial);
	if (op->request.hints & HINT_LAST_TRY)
		descriptors_await(export->descriptors, export->serial, child->handle.id,
		                  monotonic_ns() + LAST_TRY_NS);
	return 0;
}

int serve_lookup(struct server_op *op)
{
	enum grant_limit limit;
	int error = find_and_watch(op, &limit);

	if (error || (error = act_as_caller_on(op, &op->node, S_IXUSR)))
		return error;
	error = object_child(&op->node, op->request.name.at, &op->child);
	if (!error)
		return reply_with(op, &op->child, limit);
	/* The client walks its path again, which may lead to a successor by now. It must not be
	 * sent back on a mere suspicion: the kernel gives mkdir and its kin no second try here. */
	if (error == -ENOENT && op->node.volume.local && !object_stat(&op->node) &&
	    !op->node.stat.stx_nlink)
		return -ESTALE;
	if (error == -ENOENT)
		grant_missing_name(op, limit);
	return error;
}

/* No system call both makes these and opens them, so the name can be moved or replaced first. */
static int find_new_child(struct server_op *op, mode_t type)
{
	int error = object_child(&op->node, op->request.name.at, &op->child);

	return error || op->child.handle.type == type ? error : -ESTALE;
}

static int make_name(struct server_op *op, mode_t type,
                     int (*make)(struct server_op *op, const char *name))
{
	bool is_link = op->request.op == OP_LINK;
	enum grant_limit limit;
	int error = find_and_watch(op, &limit);

	if (error || (error = act_as_caller(op)) || (error = make(op, op->request.name.at)))
		return error;
	/* Before the others hear of the name, and act on it. */
	error = is_link ? 0 : find_new_child(op, type);
	notify_name(op, &op->node, op->request.name, NULL);
	if (!error)
		error = reply_with(op, is_link ? &op->node2 : &op->child, limit);
	describe_parent(op);
	return after_change(error);
}

static int make_node(struct server_op *op, const char *name)
{
	mode_t mode = (op->request.mode & S_IFMT) | creation_mode(op, &op->node);

	return checked(mknodat(op->node.fd, name, mode, op->request.rdev));
}

int serve_mknod(struct server_op *op)
{
	mode_t type = op->request.mode & S_IFMT;

	/* The kernel lets anyone make device 0, which is a whiteout. */
	if ((S_ISCHR(type) || S_ISBLK(type)) && !caller_is_root(op))
		return -EPERM;
	return make_name(op, type ? type : S_IFREG, make_node);
}

static int make_directory(struct server_op *op, const char *name)
{
	return checked(mkdirat(op->node.fd, name, creation_mode(op, &op->node)));
}

int serve_mkdir(struct server_op *op)
{
	return make_name(op, S_IFDIR, make_directory);
}

static int make_symlink(struct server_op *op, const char *name)
{
	struct span data = op->request.data;
	char target[SYMLINK_TARGET_MAX + 1];

	if (data.length > SYMLINK_TARGET_MAX)
		return -ENAMETOOLONG;
	if (memchr(data.at, '\0', data.length))
		return -EINVAL;
	memcpy(target, data.at, data.length);
	target[data.length] = '\0';
	return checked(symlinkat(target, op->node.fd, name));
}

int serve_symlink(struct server_op *op)
{
	return make_name(op, S_IFLNK, make_symlink);
}

static int make_link(struct server_op *op, const char *name)
{
	if (linkat(AT_FDCWD, fd_path(op->node2.fd).text, op->node.fd, name, AT_SYMLINK_FOLLOW))
		return -errno;
	notify_change(op, op->node2.handle.id, NOTICE_ATTRIBUTES);
	return 0;
}

int serve_link(struct server_op *op)
{
	int error = find_object(op, op->request.node2, &op->node2);

	return error ? error : make_name(op, op->node2.handle.type, make_link);
}

/* Takes note of what a name leads to before it changes. The object is left empty if nothing does;
 * the change itself reports any error. */
static void note_child(const struct object *directory, struct span name, struct object *child)
{
	if (object_child(directory, name.at, child))
		object_put(child);
}

static const struct object *if_found(const struct object *object)
{
	return object->fd >= 0 ? object : NULL;
}

static void notify_removal(struct server_op *op, const struct object *removed)
{
	notify_change(op, removed->handle.id, NOTICE_ATTRIBUTES);
	if (object_has_one_name(removed))
		holders_forget(&op->sessions->holders, &op->session->subscriber,
		               removed->handle.id);
}

/* A client that has it open with no request gets a moment to make one, when it hears of this. So
 * does the remover, whose kernel may still use it. */
static bool keep_if_used(struct server_op *op, struct object *doomed)
{
	if (doomed->fd < 0 || !S_ISREG(doomed->handle.type) || !doomed->volume.local)
		return false;

	bool may_be_open = holders_exist(&op->sessions->holders, &op->session->subscriber,
	                                 doomed->handle.id, CACHED_OPEN);

	if (may_be_open || doomed->stat.stx_blocks <= SMALL_FILE_BLOCKS)
		object_keep(op->session->export, doomed, 0);
	else
		object_keep_removed(op->session->export, doomed);
	return true;
}

/* Holding a doomed file open would hold its space, and on NFS and some FUSE file systems would
 * leave a hidden name in its place. */
static void let_go_of(struct server_op *op, struct object *doomed)
{
	struct export *export = op->session->export;

	if (doomed->fd < 0 || !S_ISREG(doomed->handle.type))
		return;
	if (!doomed->volume.local || doomed->stat.stx_blocks > SMALL_FILE_BLOCKS) {
		descriptors_forget_found(export->descriptors, export->serial, doomed->handle.id,
		                         op->session->serial);
		fds_flush();
	}
}

static int remove_name(struct server_op *op, int flags)
{
	struct object *doomed = &op->child;
	int error = find_directory(op, op->request.node, &op->node);

	if (error || (error = act_as_caller(op)))
		return error;
	note_child(&op->node, op->request.name, doomed);

	struct object was = *doomed;

	if (!keep_if_used(op, doomed))
		let_go_of(op, doomed);
	object_put(doomed);
	if (unlinkat(op->node.fd, op->request.name.at, flags))
		return -errno;
	notify_name(op, &op->node, op->request.name, if_found(&was));
	if (if_found(&was))
		notify_removal(op, &was);
	describe_parent(op);
	return 0;
}

int serve_unlink(struct server_op *op)
{
	return remove_name(op, 0);
}

int serve_rmdir(struct server_op *op)
{
	return remove_name(op, AT_REMOVEDIR);
}

int serve_rename(struct server_op *op)
{
	const struct file_request *request = &op->request;
	struct object *from = &op->node, *to = &op->node2;
	struct object *moved = &op->child, *displaced = &op->child2;
	struct export *export = op->session->export;
	int error = find_directory(op, request->node, from);

	if (error || (error = find_directory(op, request->node2, to)) ||
	    (error = act_as_caller(op)))
		return error;
	/* A whiteout is a device node, which anyone could make this way. */
	if ((request->flags & RENAME_WHITEOUT) && !caller_is_root(op))
		return -EPERM;
	note_child(from, request->name, moved);
	note_child(to, request->name2, displaced);
	if (moved->fd < 0 && (request->hints & HINT_OWNER))
		return -ENOENT;
	keep_if_used(op, displaced);
	/* A directory's own mode has a say in whether it gets another parent. */
	if (((moved->fd >= 0 && S_ISDIR(moved->handle.type)) ||
	     (request->flags & RENAME_EXCHANGE)) &&
	    (error = act_as_caller(op)))
		return error;
	if (renameat2(from->fd, request->name.at, to->fd, request->name2.at, request->flags))
		return -errno;
	notify_name(op, from, request->name, if_found(moved));
	notify_name(op, to, request->name2, if_found(displaced));
	if (moved->fd >= 0) {
		object_remember(export, to, request->name2.at, moved);
		notify_change(op, moved->handle.id, NOTICE_ATTRIBUTES);
	}
	if (displaced->fd >= 0 && (request->flags & RENAME_EXCHANGE)) {
		object_remember(export, from, request->name.at, displaced);
		notify_change(op, displaced->handle.id, NOTICE_ATTRIBUTES);
	} else if (displaced->fd >= 0) {
		notify_removal(op, displaced);
	}
	describe_parent(op);
	return 0;
}
