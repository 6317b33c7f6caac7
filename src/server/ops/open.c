/* Opening and closing regular files. Nothing else is ever opened for I/O: the type is checked on an
 * O_PATH descriptor, and that very object is then opened through /proc. */
#include <sys/uio.h>
#include <unistd.h>

#include "server/fs/inspect.h"
#include "server/fs/search.h"
#include "server/fs/space.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"

#define SEARCHES_NS (20 * NS_PER_S)
#define SEARCH_LEAST_NS (100 * NS_PER_MS)
#define SEARCH_DEPTH 32u

#define CREATE_TRIES 8

static int check_regular(const struct object *object)
{
	if (S_ISREG(object->handle.type))
		return 0;
	return S_ISDIR(object->handle.type) ? -EISDIR : -EINVAL;
}

static int reserve(struct server_op *op)
{
	int error = op->request.file ? files_reserve(&op->session->files) : -EBADF;

	if (error == -ENFILE)
		server_session_warn_of_limit(op->session, SESSION_OPEN_FILES);
	return error;
}

static struct file_access access_asked_for(const struct server_op *op)
{
	const struct file_request *request = &op->request;
	bool reads =
		(request->flags & (OPEN_READ | OPEN_EXECUTE)) || !(request->flags & OPEN_WRITE);

	return (struct file_access){
		.flags = (reads ? OPEN_READ : 0) | (request->flags & (OPEN_WRITE | OPEN_EXECUTE)),
		.uid = rights_uid(&op->rights, request->caller.uid),
		.gid = rights_gid(&op->rights, request->caller.gid),
	};
}

/* Without it, everything goes through the page cache. */
static int open_direct(struct server_op *op, int fd, struct file_access access)
{
	struct files *files = &op->session->files;

	if (!op->session->direct_io || (access.flags & OPEN_APPEND) || !files_charge(files))
		return -1;
	credentials_become_server();
	fd = fd_reopen(fd, access_open_flags(access.flags) | O_DIRECT);
	if (fd < 0)
		files_refund(files);
	spare_access_time(op, access.uid, fd);
	return MAX(fd, -1);
}

/* Uses the reservation, and takes over `fd`. */
static void install(struct server_op *op, const struct object *object, int fd, int direct_fd,
                    struct file_access access)
{
	struct server_session *session = op->session;
	struct sessions *sessions = session->sessions;
	struct open_file file = {
		.id = op->request.file,
		.access = access,
		.fd = fd,
		.direct_fd = direct_fd,
		.holders = &sessions->holders,
		.holder = holder_open(&sessions->holders, &session->subscriber, object->handle.id)};

	if (op->reply.data.length)
		holder_caches_pages(file.holder);
	if (access.flags & OPEN_WRITE) {
		file.near_full = space_is_short(fd, sessions->subscribers.count);
		op->reply.signs |= file.near_full ? SIGN_NEAR_FULL : 0;
	}
	files_add(&session->files, &file, object,
	          access.flags & OPEN_EXECUTE ? session->serial : 0);
}

static void install_for_io(struct server_op *op, const struct object *object, int fd,
                           struct file_access access)
{
	struct server_session *session = op->session;

	if (object->volume.local && !session->direct_io)
		op->reply.entry.attributes.flags |= ATTRIBUTE_BUFFERED;
	install(op, object, fd, open_direct(op, fd, access), access);
	op->reply.ticket =
		ticket_issue(session->export, &session->id, object->handle.id, access, op->ticket);
}

/* Gives the reservation back if the handler failed. */
static int settle(struct server_op *op, int error)
{
	if (error)
		files_unreserve(&op->session->files);
	return error;
}

/* O_NONBLOCK is so that a lease cannot hold up the loop. It must not stay: io_uring heeds it. */
static int open_on_loop(const struct object *object)
{
	int fd = fd_reopen(object->fd, O_RDONLY | O_NONBLOCK);

	if (fd >= 0 && !fcntl(fd, F_SETFL, 0))
		return fd;
	fd_close(fd);
	return WOULD_BLOCK;
}

static bool may_execute(const struct object *object)
{
	return !faccessat(object->fd, "", X_OK, AT_EMPTY_PATH | AT_EACCESS);
}

static int open_as_caller(struct server_op *op, struct object *object, struct file_access *access)
{
	uint32_t asked = op->request.flags;
	int flags = access_open_flags(access->flags) | (asked & OPEN_TRUNCATE ? O_TRUNC : 0);
	int fd = act_as_caller_on(op, object, S_IRUSR | (asked & OPEN_EXECUTE ? S_IXUSR : 0));

	if (fd)
		return fd;
	/* Only one who could run it here may keep others from writing it. */
	if ((asked & OPEN_EXECUTE) &&
	    (thread_may_block() ? !may_execute(object)
	                        : !(object->stat.stx_mode & (S_IXUSR | S_IXGRP | S_IXOTH))))
		access->flags &= (uint8_t)~OPEN_EXECUTE;
	if (!thread_may_block())
		return open_on_loop(object);
	if (flags != O_RDONLY && (fd = check_not_running(op, object)))
		return fd;
	fd = reopen_as_caller(op, object, flags);
	if (fd == -EPERM && (asked & OPEN_APPEND)) {
		access->flags |= OPEN_APPEND;
		fd = fd_reopen(object->fd, flags | O_APPEND);
	}
	if (fd == -EACCES && (asked & OPEN_EXECUTE) && flags == O_RDONLY && may_execute(object))
		fd = access_reopen(object->fd, flags);
	if (fd >= 0 && (flags & O_TRUNC))
		notify_change(op, object->handle.id, NOTICE_CONTENTS);
	return fd;
}

/* The contents are a courtesy: the client reads whatever is not sent. */
static int add_contents(struct server_op *op, int fd)
{
	uint64_t size = op->node.stat.stx_size, version = op->reply.version;
	struct iovec room = {op->room, size};

	if (!(op->request.flags & OPEN_CONTENTS) || !size || size > op->room_size ||
	    (version && version == op->request.cached_version))
		return 0;
	if (preadv2(fd, &room, 1, 0, thread_may_block() ? 0 : RWF_NOWAIT) != (ssize_t)size)
		return thread_may_block() ? 0 : WOULD_BLOCK;
	op->reply.data.length = (uint32_t)size;
	op->cost.read_bytes = size;
	return 0;
}

static int open_node(struct server_op *op, enum grant_limit limit)
{
	const struct file_request *request = &op->request;
	struct attributes *attributes = &op->reply.entry.attributes;
	struct file_access access = access_asked_for(op);
	struct object *node = &op->node;
	bool truncates = request->flags & OPEN_TRUNCATE;

	/* The client keeps the pages that it has if their version is still good. Otherwise it has
	 * none before it reads. */
	bool gives_pages = request->cached_version || (request->flags & OPEN_CONTENTS);

	grant_parts(op, node,
	            (gives_pages ? CACHED_PAGES : 0) |
	                    (request->hints & HINT_LOOSE ? CACHED_OPEN : 0));

	int error = truncates ? 0 : describe(op, node, limit, attributes);

	if (error)
		return error;
	if (!truncates && (request->hints & HINT_CHECK_PLACE) &&
	    attributes->size < request->cached_size)
		return -ESTALE;

	int fd = open_as_caller(op, node, &access);

	if (fd < 0)
		return fd;
	spare_access_time(op, access.uid, fd);
	/* Opening is what makes a network file system look again. */
	if (truncates || !node->volume.local)
		error = describe(op, node, limit, attributes);
	if (!error) {
		op->reply.version = object_version(node);
		error = add_contents(op, fd);
	}
	if (error)
		fd_close(fd);
	else
		install_for_io(op, node, fd, access);
	return error;
}

int serve_open(struct server_op *op)
{
	const struct file_request *request = &op->request;

	enum grant_limit limit;

	if (!thread_may_block() &&
	    ((request->flags & (OPEN_WRITE | OPEN_TRUNCATE)) || op->session->direct_io))
		return WOULD_BLOCK;

	int error = find_placed_node(op, request->hints & HINT_CHECK_PLACE, &limit);

	if (error || (error = check_regular(&op->node)) || (error = reserve(op)))
		return error;
	return settle(op, open_node(op, limit));
}

/* Returns a descriptor, with op->child set to the file. */
static int create_or_open(struct server_op *op, struct file_access *access)
{
	const char *name = op->request.name.at;
	int flags = access_open_flags(access->flags) | O_CREAT | O_EXCL | O_CLOEXEC;
	mode_t mode = creation_mode(op, &op->node);

	for (int tries = 0; tries < CREATE_TRIES; tries++) {
		int fd = checked(openat(op->node.fd, name, flags, mode));

		if (fd >= 0) {
			op->reply.flags = CREATED;
			notify_name(op, &op->node, op->request.name, NULL);

			int error = object_adopt(&op->node, name, fd, &op->child);

			op->child.owns_fd = error != 0;
			return error ? after_change(error) : fd;
		}
		if (fd != -EEXIST || (op->request.flags & OPEN_EXCLUSIVE))
			return fd;

		int error = object_child(&op->node, name, &op->child);

		if (!error)
			return S_ISREG(op->child.handle.type)
			               ? open_as_caller(op, &op->child, access)
			               : -ESTALE;
		if (error != -ENOENT)
			return error;
		object_put(&op->child);
	}
	return -ESTALE;
}

static int create_unnamed(struct server_op *op, const struct file_access *access)
{
	int flags = access_open_flags(access->flags) | O_TMPFILE | O_CLOEXEC |
	            (op->request.flags & OPEN_EXCLUSIVE ? O_EXCL : 0);
	int fd = checked(openat(op->node.fd, ".", flags, creation_mode(op, &op->node)));

	if (fd < 0)
		return fd;

	int error = object_adopt(&op->node, "", fd, &op->child);

	op->reply.flags = CREATED;
	op->child.owns_fd = error != 0;
	return error ? error : fd;
}

static int create_child(struct server_op *op, enum grant_limit limit)
{
	struct file_access access = access_asked_for(op);
	bool has_name = op->request.op == OP_CREATE;
	int fd = has_name ? create_or_open(op, &access) : create_unnamed(op, &access);

	if (fd < 0)
		return fd;
	spare_access_time(op, access.uid, fd);

	int error = describe_entry(op, &op->node, has_name ? op->request.name.at : "", &op->child,
	                           limit, &op->reply.entry, op->handle);

	if (error) {
		fd_close(fd);
		return op->reply.flags & CREATED ? after_change(error) : error;
	}
	install_for_io(op, &op->child, fd, access);
	if (has_name)
		describe_parent(op);
	return 0;
}

int serve_create(struct server_op *op)
{
	enum grant_limit limit;
	int error = find_directory(op, op->request.node, &op->node);

	if (error || (error = watch_names(op, &op->node, &limit)) || (error = act_as_caller(op)) ||
	    (error = reserve(op)))
		return error;
	return settle(op, create_child(op, limit));
}

/* With a weak handle, the ticket may be for an earlier file that had this one's number. It then
 * gets no more than its opener could get for itself. */
static int reopen(struct server_op *op, struct file_access access)
{
	int flags = access_open_flags(access.flags) | (access.flags & OPEN_APPEND ? O_APPEND : 0);
	struct caller *opener = &op->request.caller;
	struct object *node = &op->node;

	if (!handle_is_weak(&node->handle) || !credentials_switches())
		return access_reopen(node->fd, flags);
	opener->uid = access.uid;
	opener->gid = access.gid;

	int fd = act_as_caller(op);

	if (fd || (fd = fd_reopen(node->fd, flags)) != -EACCES)
		return fd;

	bool owns = !object_stat(node) && node->stat.stx_uid == rights_uid(&op->rights, access.uid);

	return owns || (flags == O_RDONLY && may_execute(node)) ? access_reopen(node->fd, flags)
	                                                        : fd;
}

/* A search of a large export could take hours. So each takes half of what time its session has
 * left, and gives back what it does not use. Where a later file can have the same handle, only a
 * place that was recorded will do. */
static bool find_again(struct server_op *op, const struct handle *handle, bool may_exist)
{
	struct server_session *session = op->session;
	uint64_t allowed_ns = (SEARCHES_NS - MIN(session->searched_ns, SEARCHES_NS)) / 2;
	uint64_t deadline_ns =
		handle_is_weak(handle) ? 0 : monotonic_ns() + MAX(allowed_ns, SEARCH_LEAST_NS);
	bool searches = deadline_ns && may_exist && (op->request.flags & RECLAIM_SEARCH);
	struct object root;

	session->searched_ns += allowed_ns;
	if (searches && (op->request.flags & RECLAIM_LOCKED))
		grace_extend(&op->sessions->grace, deadline_ns);
	object_put(&op->node);
	object_init(&root);

	bool is_found = leftovers_find(&op->sessions->leftovers, &session->id, op->request.file,
	                               session->export, handle->id, deadline_ns, &op->node) ||
	                (searches && !object_at_path(session->export, "", &root) &&
	                 object_search(&root, handle->id, SEARCH_DEPTH, deadline_ns, &op->node));

	object_put(&root);
	session->searched_ns -=
		deadline_ns ? MIN(allowed_ns, deadline_ns - MIN(deadline_ns, monotonic_ns()))
			    : allowed_ns;
	return is_found;
}

int serve_reclaim(struct server_op *op)
{
	const struct file_request *request = &op->request;
	struct server_session *session = op->session;
	struct file_access access;
	struct handle handle;

	if (op->file)
		return 0;
	if ((request->flags & RECLAIM_LOCKED) && !grace_admits(&op->sessions->grace, &session->id))
		return -ENOLCK;

	int error = handle_unseal(&handle, &session->export->seal, request->node);

	if (error || (error = ticket_check(session->export, &session->id, handle.id,
	                                   request->ticket, &access)))
		return error;
	error = object_find(session->export, &handle, &op->node);
	if ((error == -STATUS_LOST || error == -ESTALE) &&
	    find_again(op, &handle, error == -STATUS_LOST))
		error = 0;
	if (error)
		return error;
	leftovers_forget(&op->sessions->leftovers, &session->id, request->file);
	if ((error = check_regular(&op->node)) || (error = reserve(op)))
		return error;

	int fd = reopen(op, access);

	/* The file system has been made read-only since. The file's reads can still go on. */
	if (fd == -EROFS && (access.flags &= OPEN_READ))
		fd = reopen(op, access);
	spare_access_time(op, access.uid, fd);
	if (fd >= 0)
		install_for_io(op, &op->node, fd, access);
	return settle(op, MIN(fd, 0));
}

int serve_hold(struct server_op *op)
{
	int error = find_object(op, op->request.node, &op->node);

	if (error || (error = check_regular(&op->node)) || (error = reserve(op)))
		return error;

	int fd = fd_reopen(op->node.fd, O_PATH);

	if (fd >= 0)
		install(op, &op->node, fd, -1, (struct file_access){0});
	return settle(op, MIN(fd, 0));
}

int serve_release(struct server_op *op)
{
	const struct open_file *file = op->file;

	/* A loop's closes are put off. Other machines of a cluster would notice that, and nobody
	 * could run a file that was written. */
	if (file && !thread_may_block() &&
	    (!file->descriptor->volume.local || (file->access.flags & OPEN_WRITE)))
		return WOULD_BLOCK;
	files_remove(&op->session->files, op->request.file);
	return 0;
}
