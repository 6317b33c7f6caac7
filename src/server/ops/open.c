/* Opening and closing regular files. Nothing else is ever opened for I/O: the type is checked on an
 * O_PATH descriptor, and that very object is then opened through /proc. */
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* A write that follows within this time might leave the same ctime, or still be under way. */
#define SETTLE_NS (100 * NS_PER_MS)
#define SETTLE_COARSE_NS (2 * NS_PER_S)
/* A store through a mapping changes the ctime only if its page was clean. By this time the kernel
 * has cleaned the pages, so a file gets one more version, which covers the stores that followed. */
#define WRITEBACK_NS (60 * NS_PER_S)
#define CREATE_TRIES 8

static int check_regular(const struct object *object)
{
	if (S_ISREG(object->handle.type))
		return 0;
	return S_ISDIR(object->handle.type) ? -EISDIR : -EINVAL;
}

static int reserve(struct call *call)
{
	int error = call->request.file ? files_reserve(&call->tenant->files) : -EBADF;

	if (error == -ENFILE)
		tenant_warn_of_limit(call->tenant, TENANT_OPEN_FILES);
	return error;
}

static struct file_access access_asked_for(const struct call *call)
{
	const struct file_request *request = &call->request;
	bool reads =
		(request->flags & (OPEN_READ | OPEN_EXECUTE)) || !(request->flags & OPEN_WRITE);

	return (struct file_access){
		.flags = (reads ? OPEN_READ : 0) | (request->flags & OPEN_WRITE),
		.uid = rules_uid(&call->rules, request->caller.uid),
		.gid = rules_gid(&call->rules, request->caller.gid),
	};
}

/* Without it, everything goes through the page cache. */
static int open_direct(struct call *call, int fd, struct file_access access)
{
	struct files *files = &call->tenant->files;

	if (!call->tenant->direct_io || (access.flags & OPEN_APPEND) || !files_charge(files))
		return -1;
	identity_become_server();
	fd = fd_reopen(fd, access_open_flags(access.flags) | O_DIRECT);
	if (fd < 0)
		files_refund(files);
	return MAX(fd, -1);
}

/* Uses the reservation, and takes over `fd`. */
static void install(struct call *call, const struct object *object, int fd,
                    struct file_access access)
{
	struct tenant *tenant = call->tenant;

	files_add(&tenant->files, call->request.file, object, fd, open_direct(call, fd, access),
	          access);
	call->reply.ticket =
		ticket_issue(tenant->tree, &tenant->id, object->handle.id, access, call->ticket);
}

/* Gives the reservation back if the handler failed. */
static int settle(struct call *call, int error)
{
	if (error)
		files_unreserve(&call->tenant->files);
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

static int open_as_caller(struct call *call, struct object *object, struct file_access *access)
{
	uint32_t asked = call->request.flags;
	int flags = access_open_flags(access->flags) | (asked & OPEN_TRUNCATE ? O_TRUNC : 0);
	int fd = act_as_caller_on(call, object, S_IRUSR);

	if (fd)
		return fd;
	if (!thread_may_block())
		return open_on_loop(object);
	fd = fd_reopen(object->fd, flags);
	if (fd == -EPERM && (asked & OPEN_APPEND)) {
		access->flags |= OPEN_APPEND;
		fd = fd_reopen(object->fd, flags | O_APPEND);
	}
	if (fd == -EACCES && (asked & OPEN_EXECUTE) && flags == O_RDONLY && may_execute(object))
		fd = access_reopen(object->fd, flags);
	if (fd >= 0 && (flags & O_TRUNC))
		announce(call, object->handle.id, NOTICE_CONTENTS);
	return fd;
}

static uint64_t ns_of(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static uint64_t version_of(const struct object *object)
{
	const struct statx *stat = &object->stat;
	uint64_t changed_ns = ns_of(stat->stx_ctime);
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);

	uint64_t now_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
	uint64_t facts[] = {changed_ns, ns_of(stat->stx_mtime), stat->stx_size,
	                    now_ns < changed_ns + WRITEBACK_NS};

	if (!object->volume.local ||
	    now_ns < changed_ns + (stat->stx_ctime.tv_nsec ? SETTLE_NS : SETTLE_COARSE_NS))
		return 0;
	return hash_bytes(object->handle.id.stamp, facts, sizeof(facts)) | 1;
}

/* The contents are a courtesy: the client reads whatever is not sent. */
static int add_contents(struct call *call, int fd)
{
	uint64_t size = call->node.stat.stx_size, version = call->reply.offset;
	struct iovec room = {call->room, size};

	if (!(call->request.flags & OPEN_CONTENTS) || !size || size > call->room_size ||
	    (version && version == call->request.offset2))
		return 0;
	if (preadv2(fd, &room, 1, 0, thread_may_block() ? 0 : RWF_NOWAIT) != (ssize_t)size)
		return thread_may_block() ? 0 : WOULD_BLOCK;
	call->reply.data.length = (uint32_t)size;
	counter_add(&call->tenant->read_bytes, size);
	counter_add(&call->shift->read_bytes, size);
	return 0;
}

static int open_node(struct call *call, enum grant_limit limit)
{
	const struct file_request *request = &call->request;
	struct attributes *attributes = &call->reply.entry.attributes;
	struct file_access access = access_asked_for(call);
	struct object *node = &call->node;
	bool truncates = request->flags & OPEN_TRUNCATE;
	int error = truncates ? 0 : describe(call, node, limit, attributes);

	if (error)
		return error;
	if ((request->flags & OPEN_CHECK) && !truncates && attributes->size != request->length)
		return -ESTALE;

	int fd = open_as_caller(call, node, &access);

	if (fd < 0)
		return fd;
	/* Opening is what makes a network file system look again. */
	if (truncates || !node->volume.local)
		error = describe(call, node, limit, attributes);
	if (!error) {
		call->reply.offset = version_of(node);
		error = add_contents(call, fd);
	}
	if (error)
		fd_close(fd);
	else
		install(call, node, fd, access);
	return error;
}

static bool path_is_in_doubt(const struct call *call)
{
	return (call->request.flags & OPEN_CHECK) &&
	       call->tenant->mailbox.last_move > call->request.offset;
}

int serve_open(struct call *call)
{
	const struct file_request *request = &call->request;
	bool checks = request->flags & OPEN_CHECK;
	enum grant_limit limit;

	if (!thread_may_block() &&
	    ((request->flags & (OPEN_WRITE | OPEN_TRUNCATE)) || call->tenant->direct_io))
		return WOULD_BLOCK;
	if (path_is_in_doubt(call))
		return -ESTALE;

	int error = find_placed_node(call, checks, &limit);

	if (error || (error = check_regular(&call->node)) || (error = reserve(call)))
		return error;
	return settle(call, open_node(call, limit));
}

/* Returns a descriptor, with call->child set to the file. */
static int create_or_open(struct call *call, struct file_access *access)
{
	const char *name = call->request.name.at;
	int flags = access_open_flags(access->flags) | O_CREAT | O_EXCL | O_CLOEXEC;
	mode_t mode = creation_mode(call, &call->node);

	for (int tries = 0; tries < CREATE_TRIES; tries++) {
		int fd = checked(openat(call->node.fd, name, flags, mode));

		if (fd >= 0) {
			call->reply.flags = CREATED;
			announce_name(call, &call->node, call->request.name, false);

			int error = object_adopt(&call->node, name, fd, &call->child);

			call->child.owns_fd = error != 0;
			return error ? after_change(error) : fd;
		}
		if (fd != -EEXIST || (call->request.flags & OPEN_EXCLUSIVE))
			return fd;

		int error = object_child(&call->node, name, &call->child);

		if (!error)
			return S_ISREG(call->child.handle.type)
			               ? open_as_caller(call, &call->child, access)
			               : -ESTALE;
		if (error != -ENOENT)
			return error;
		object_put(&call->child);
	}
	return -ESTALE;
}

static int create_child(struct call *call, enum grant_limit limit)
{
	struct file_access access = access_asked_for(call);
	int fd = create_or_open(call, &access);

	if (fd < 0)
		return fd;

	int error = describe_entry(call, &call->node, call->request.name.at, &call->child, limit,
	                           &call->reply.entry, call->handle);

	if (error) {
		fd_close(fd);
		return call->reply.flags & CREATED ? after_change(error) : error;
	}
	install(call, &call->child, fd, access);
	describe_parent(call);
	return 0;
}

int serve_create(struct call *call)
{
	enum grant_limit limit;
	int error = path_is_in_doubt(call) ? -ESTALE
	                                   : find_directory(call, call->request.node, &call->node);

	if (error || (error = watch_directory(call, &call->node, &limit)) ||
	    (error = act_as_caller(call)) || (error = reserve(call)))
		return error;
	return settle(call, create_child(call, limit));
}

/* With a weak handle, the ticket may be for an earlier file that had this one's number. It then
 * gets no more than its opener could get for itself. */
static int reopen(struct call *call, struct file_access access)
{
	int flags = access_open_flags(access.flags) | (access.flags & OPEN_APPEND ? O_APPEND : 0);
	struct caller *opener = &call->request.caller;
	struct object *node = &call->node;

	if (!handle_is_weak(&node->handle) || !identity_switches())
		return access_reopen(node->fd, flags);
	opener->uid = access.uid;
	opener->gid = access.gid;

	int fd = act_as_caller(call);

	if (fd || (fd = fd_reopen(node->fd, flags)) != -EACCES)
		return fd;

	bool owns = !object_stat(node) && node->stat.stx_uid == rules_uid(&call->rules, access.uid);

	return owns || (flags == O_RDONLY && may_execute(node)) ? access_reopen(node->fd, flags)
	                                                        : fd;
}

int serve_reclaim(struct call *call)
{
	const struct file_request *request = &call->request;
	struct tenant *tenant = call->tenant;
	struct file_access access;

	if (call->file)
		return 0;
	if ((request->flags & RECLAIM_LOCKED) && !grace_admits(&call->server->grace, &tenant->id))
		return -ENOLCK;

	int error = find_object(call, request->node, &call->node);

	if (error || (error = ticket_check(tenant->tree, &tenant->id, call->node.handle.id,
	                                   request->ticket, &access)))
		return error;
	if ((error = check_regular(&call->node)) || (error = reserve(call)))
		return error;

	int fd = reopen(call, access);

	/* The file system has been made read-only since. The file's reads can still go on. */
	if (fd == -EROFS && (access.flags &= OPEN_READ))
		fd = reopen(call, access);
	if (fd >= 0)
		install(call, &call->node, fd, access);
	return settle(call, MIN(fd, 0));
}

int serve_release(struct call *call)
{
	/* A loop's closes are put off, which other machines of a cluster would notice. */
	if (call->file && !call->file->descriptor->volume.local && !thread_may_block())
		return WOULD_BLOCK;
	files_remove(&call->tenant->files, call->request.file);
	return 0;
}
