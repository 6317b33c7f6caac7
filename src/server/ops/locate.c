/* Telling a client where a directory is, when no name that it knows leads there. */
#include <limits.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

/* The part of a directory's path that lies below `top`'s. Returns its length, or -errno. */
static int path_below(const struct object *top, const struct object *directory, char path[PATH_MAX])
{
	char prefix[PATH_MAX];
	int skipped = checked(readlink(fd_path(top->fd).text, prefix, sizeof(prefix)));
	int length = checked(readlink(fd_path(directory->fd).text, path, PATH_MAX));

	if (skipped < 0 || length < 0)
		return MIN(skipped, length);
	skipped -= skipped == 1;
	if (length <= skipped || path[skipped] != '/' || memcmp(path, prefix, (size_t)skipped) != 0)
		return -ESTALE;
	length -= skipped + 1;
	memmove(path, path + skipped + 1, (size_t)length);
	return length;
}

int serve_locate(struct server_op *op)
{
	struct entry *entry = &op->reply.entry;
	char path[PATH_MAX];
	int error = find_directory(op, op->request.node, &op->node);

	if (error || (error = find_directory(op, op->request.node2, &op->node2)) ||
	    (error = object_stat(&op->node)))
		return error;
	if (!op->node.depth || !op->node.stat.stx_nlink)
		return -ESTALE;
	credentials_become_server();

	int length = path_below(&op->node2, &op->node, path);

	if (length < 0 && length != -ENAMETOOLONG)
		return length;
	if ((error = object_parent(op->session->export, &op->node, &op->child)) ||
	    (error = describe(op, &op->child, LIMIT_NONE, &entry->attributes)))
		return error;
	entry->handle = handle_seal(&op->child.handle, &op->session->export->seal, op->handle);
	if (length > 0 && (uint32_t)length <= op->room_size) {
		memcpy(op->room, path, (size_t)length);
		op->reply.data.length = (uint32_t)length;
	}
	return 0;
}
