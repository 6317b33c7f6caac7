/* Reading a file by its path, with nothing left open. */
#include <sys/uio.h>
#include <unistd.h>

#include "server/fs/permission.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"

/* The two checks that an open would pass: the client kernel's, and then the server's. */
static int check_access(struct server_op *op, struct object *object, unsigned wanted)
{
	int error = op->request.flags & READ_FILE_PRIVILEGED
	                    ? 0
	                    : permission_check(object, &op->request.caller, wanted);

	return error ? error : act_as_caller_on(op, object, wanted << 6);
}

/* Moves *at on to the path's last object, using the op's two children in turn. */
static int walk(struct server_op *op, struct object **at)
{
	const char *rest = op->request.path.at;

	if (!*rest || *rest == '/')
		return *rest ? -EXDEV : -ENOENT;
	for (size_t length;; rest += length + 1) {
		struct object *next = *at == &op->child ? &op->child2 : &op->child;
		mode_t type = (*at)->handle.type;
		char name[FILE_NAME_MAX + 1];
		int error = S_ISDIR(type)   ? check_access(op, *at, X_OK)
		            : S_ISLNK(type) ? -ELOOP
		                            : -ENOTDIR;

		length = strcspn(rest, "/");
		if (error || length > FILE_NAME_MAX)
			return error ? error : -ENAMETOOLONG;
		*(char *)mempcpy(name, rest, length) = '\0';
		if (!strcmp(name, ".."))
			return -EXDEV;
		if (length && strcmp(name, ".") != 0) {
			object_put(next);
			if ((error = object_child(*at, name, next)))
				return error;
			*at = next;
		}
		if (!rest[length])
			return 0;
	}
}

static int read_contents(struct server_op *op, const struct object *file, int fd)
{
	const struct file_request *request = &op->request;
	uint32_t moved = 0;

	while (moved < request->length) {
		struct iovec room = {op->room + moved, request->length - moved};
		int got = checked(preadv2(fd, &room, 1, (off_t)(request->offset + moved),
		                          thread_may_block() ? 0 : RWF_NOWAIT));

		if (got < 0 && got != -EINTR)
			return thread_may_block() ? got : WOULD_BLOCK;
		moved += (uint32_t)MAX(got, 0);
		if (!got || (file->volume.local && request->offset + moved == file->stat.stx_size))
			break;
	}
	op->reply.ino = file->handle.id.shown_ino;
	op->reply.stamp = file->handle.id.stamp;
	op->reply.data.length = moved;
	op->cost.read_bytes = moved;
	return 0;
}

int serve_read_file(struct server_op *op)
{
	const struct file_request *request = &op->request;
	struct object *file = &op->node;

	if (request->length > op->room_size || request->offset > INT64_MAX - request->length)
		return -EINVAL;

	op->request.hints |=
		(request->flags & READ_FILE_PRIVILEGED) && !request->caller.uid ? HINT_OWNER : 0;

	int error = find_directory(op, request->node, file);

	if (error || (error = object_stat(file)) || (error = walk(op, &file)))
		return error;
	if (!S_ISREG(file->handle.type))
		return S_ISDIR(file->handle.type)   ? -EISDIR
		       : S_ISLNK(file->handle.type) ? -ELOOP
		                                    : -EINVAL;
	if ((error = check_access(op, file, R_OK)))
		return error;

	/* A lease must not hold up the loop. */
	int fd = reopen_as_caller(op, file, O_RDONLY | (thread_may_block() ? 0 : O_NONBLOCK));

	if (fd < 0)
		return thread_may_block() ? fd : WOULD_BLOCK;
	error = read_contents(op, file, fd);
	fd_close(fd);
	return error;
}
