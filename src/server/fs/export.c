#include "server/fs/export.h"

#include <stdlib.h>

#include "server/fs/fd.h"

static void derive_seal(struct tree *tree, const struct key *secret)
{
	size_t size = 64 + strlen(tree->name);
	struct writer writer = writer_of(xmalloc(size), size);

	write_text(&writer, "handle");
	write_u64(&writer, tree->root.id.ino);
	write_u64(&writer, tree->root.id.stamp);
	write_bytes(&writer, tree->name, strlen(tree->name));
	key_mac(secret, writer.start, writer.length, tree->seal.bytes);
	free(writer.start);
}

static int examine(struct tree *tree, const char *directory, struct statx *stat)
{
	int error;

	tree->fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (tree->fd < 0)
		return -errno;
	if ((error = stat_fd(tree->fd, stat)) ||
	    (error = volume_probe(&tree->volume, tree->fd, stat)))
		return error;
	return volume_identify(&tree->volume, tree->fd, "", stat, &tree->root);
}

int tree_open(const struct export_settings *export, const struct key *secret,
              struct descriptors *descriptors, struct places *places, struct tree **out,
              struct failure *failure)
{
	static _Atomic uint64_t last_serial;
	struct tree *tree = xcalloc(1, sizeof(*tree));
	struct statx stat = {0};

	tree->references = 1;
	tree->serial = ++last_serial;
	tree->name = xstrdup(export->name);
	tree->descriptors = descriptors;
	tree->places = places;

	int error = examine(tree, export->directory, &stat);

	if (error)
		failure_set(failure, "cannot export %s: %s", export->directory, error_text(error));
	else if (export->require_mountpoint && !(stat.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		error = fail(
			failure, -ENODEV,
			"cannot export %s: nothing is mounted there, and require_mountpoint is "
			"set; mount its disk first",
			export->directory);
	if (error) {
		tree_put(tree);
		return error;
	}
	derive_seal(tree, secret);

	int probe = tree->root.kernel_length ? tree_open_by_handle(tree, &tree->root) : -1;

	tree->reopens_by_handle = probe >= 0;
	fd_close(probe);
	*out = tree;
	return 0;
}

struct tree *tree_get(struct tree *tree)
{
	tree->references++;
	return tree;
}

void tree_put(struct tree *tree)
{
	if (tree && atomic_fetch_sub(&tree->references, 1) == 1) {
		fd_close(tree->fd);
		free(tree->name);
		free(tree);
	}
}

bool tree_equal(const struct tree *a, const struct tree *b)
{
	return secret_equal(&a->seal, &b->seal, sizeof(a->seal)) &&
	       volume_equal(&a->volume, &b->volume);
}

int tree_open_by_handle(const struct tree *tree, const struct handle *handle)
{
	union kernel_handle kernel;

	kernel.head.handle_type = handle->kernel_type;
	kernel.head.handle_bytes = handle->kernel_length;
	memcpy(kernel.head.f_handle, handle->kernel_bytes, handle->kernel_length);
	return checked(open_by_handle_at(tree->fd, &kernel.head, O_PATH | O_CLOEXEC));
}
