/* Looking up, making, removing and moving names. */
#include <stdio.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* A removed file this small may keep its space for a moment. */
#define SMALL_FILE_BLOCKS (64 * KIB / 512)

static int find_and_watch(struct call *call, enum grant_limit *limit)
{
	int error = find_directory(call, call->request.node, &call->node);

	return error ? error : watch_directory(call, &call->node, limit);
}

static int reply_with(struct call *call, struct object *child, enum grant_limit limit)
{
	int error = describe_entry(call, &call->node, call->request.name.at, child, limit,
	                           &call->reply.entry, call->handle);

	if (!error)
		object_keep(call->tenant->tree, child, call->tenant->serial);
	return error;
}

int serve_lookup(struct call *call)
{
	enum grant_limit limit;
	int error = find_and_watch(call, &limit);

	if (error || (error = act_as_caller_on(call, &call->node, S_IXUSR)))
		return error;
	error = object_child(&call->node, call->request.name.at, &call->child);
	if (!error)
		return reply_with(call, &call->child, limit);
	/* The client walks its path again, which may lead to a successor by now. It must not be
	 * sent back on a mere suspicion: the kernel gives mkdir and its kin no second try here. */
	if (error == -ENOENT && call->node.volume.local && !object_stat(&call->node) &&
	    !call->node.stat.stx_nlink)
		return -ESTALE;
	return error;
}

/* No system call both makes these and opens them, so the name can be moved or replaced first. */
static int find_new_child(struct call *call, mode_t type)
{
	int error = object_child(&call->node, call->request.name.at, &call->child);

	return error || call->child.handle.type == type ? error : -ESTALE;
}

static int make_name(struct call *call, mode_t type,
                     int (*make)(struct call *call, const char *name))
{
	bool is_link = call->request.op == OP_LINK;
	enum grant_limit limit;
	int error = find_and_watch(call, &limit);

	if (error || (error = act_as_caller(call)) || (error = make(call, call->request.name.at)))
		return error;
	/* Before the others hear of the name, and act on it. */
	error = is_link ? 0 : find_new_child(call, type);
	announce_name(call, &call->node, call->request.name, false);
	if (!error)
		error = reply_with(call, is_link ? &call->node2 : &call->child, limit);
	describe_parent(call);
	return after_change(error);
}

static int make_node(struct call *call, const char *name)
{
	mode_t mode = (call->request.mode & S_IFMT) | creation_mode(call, &call->node);

	return checked(mknodat(call->node.fd, name, mode, call->request.rdev));
}

int serve_mknod(struct call *call)
{
	mode_t type = call->request.mode & S_IFMT;

	/* The kernel lets anyone make device 0, which is a whiteout. */
	if ((S_ISCHR(type) || S_ISBLK(type)) && !caller_is_root(call))
		return -EPERM;
	return make_name(call, type ? type : S_IFREG, make_node);
}

static int make_directory(struct call *call, const char *name)
{
	return checked(mkdirat(call->node.fd, name, creation_mode(call, &call->node)));
}

int serve_mkdir(struct call *call)
{
	return make_name(call, S_IFDIR, make_directory);
}

static int make_symlink(struct call *call, const char *name)
{
	struct span data = call->request.data;
	char target[SYMLINK_TARGET_MAX + 1];

	if (data.length > SYMLINK_TARGET_MAX)
		return -ENAMETOOLONG;
	if (memchr(data.at, '\0', data.length))
		return -EINVAL;
	memcpy(target, data.at, data.length);
	target[data.length] = '\0';
	return checked(symlinkat(target, call->node.fd, name));
}

int serve_symlink(struct call *call)
{
	return make_name(call, S_IFLNK, make_symlink);
}

static int make_link(struct call *call, const char *name)
{
	if (linkat(AT_FDCWD, fd_path(call->node2.fd).text, call->node.fd, name, AT_SYMLINK_FOLLOW))
		return -errno;
	announce(call, call->node2.handle.id, NOTICE_ATTRIBUTES);
	return 0;
}

int serve_link(struct call *call)
{
	int error = find_object(call, call->request.node2, &call->node2);

	return error ? error : make_name(call, call->node2.handle.type, make_link);
}

/* Takes note of what a name leads to before it changes. The object is left empty if nothing does;
 * the change itself reports any error. */
static void note_child(const struct object *directory, struct span name, struct object *child)
{
	if (object_child(directory, name.at, child))
		object_put(child);
}

static bool leads_on(const struct object *object)
{
	return object->fd >= 0 && (S_ISDIR(object->handle.type) || S_ISLNK(object->handle.type));
}

/* Holding a doomed file open would hold its space, and on NFS and some FUSE file systems would
 * leave a hidden name in its place. */
static void let_go_of(struct call *call, struct object *doomed)
{
	struct tree *tree = call->tenant->tree;

	if (doomed->fd < 0 || !S_ISREG(doomed->handle.type))
		return;
	if (!doomed->volume.local || doomed->stat.stx_blocks > SMALL_FILE_BLOCKS) {
		descriptors_forget_found(tree->descriptors, tree->serial, doomed->handle.id,
		                         call->tenant->serial);
		fds_flush();
	}
}

static int remove_name(struct call *call, int flags)
{
	struct object *doomed = &call->child;
	int error = find_directory(call, call->request.node, &call->node);

	if (error || (error = act_as_caller(call)))
		return error;
	note_child(&call->node, call->request.name, doomed);

	bool is_known = doomed->fd >= 0, moves_paths = leads_on(doomed);

	let_go_of(call, doomed);
	object_put(doomed);
	if (unlinkat(call->node.fd, call->request.name.at, flags))
		return -errno;
	announce_name(call, &call->node, call->request.name, moves_paths);
	if (is_known)
		announce(call, doomed->handle.id, NOTICE_ATTRIBUTES);
	describe_parent(call);
	return 0;
}

int serve_unlink(struct call *call)
{
	return remove_name(call, 0);
}

int serve_rmdir(struct call *call)
{
	return remove_name(call, AT_REMOVEDIR);
}

int serve_rename(struct call *call)
{
	const struct file_request *request = &call->request;
	struct object *from = &call->node, *to = &call->node2;
	struct object *moved = &call->child, *displaced = &call->child2;
	struct tree *tree = call->tenant->tree;
	int error = find_directory(call, request->node, from);

	if (error || (error = find_directory(call, request->node2, to)) ||
	    (error = act_as_caller(call)))
		return error;
	/* A whiteout is a device node, which anyone could make this way. */
	if ((request->flags & RENAME_WHITEOUT) && !caller_is_root(call))
		return -EPERM;
	note_child(from, request->name, moved);
	note_child(to, request->name2, displaced);
	if (renameat2(from->fd, request->name.at, to->fd, request->name2.at, request->flags))
		return -errno;
	announce_name(call, from, request->name, leads_on(moved));
	announce_name(call, to, request->name2, leads_on(displaced));
	if (moved->fd >= 0) {
		object_remember(tree, to, request->name2.at, moved);
		announce(call, moved->handle.id, NOTICE_ATTRIBUTES);
	}
	if (displaced->fd >= 0) {
		if (request->flags & RENAME_EXCHANGE)
			object_remember(tree, from, request->name.at, displaced);
		announce(call, displaced->handle.id, NOTICE_ATTRIBUTES);
	}
	describe_parent(call);
	return 0;
}
