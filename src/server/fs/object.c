#include "server/fs/object.h"

#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"

#define PATH_ONLY (O_PATH | O_NOFOLLOW | O_CLOEXEC)
/* Remembered names can be stale enough to form a circle. */
#define RECALL_DEPTH_MAX 64

void object_put(struct object *object)
{
	if (object->owns_fd)
		fd_close(object->fd);
	descriptor_put(object->descriptor);
	object_init(object);
}

static int confine(struct export *export, struct object *directory)
{
	int depth = ancestry_check(&export->ancestry, directory->fd, &directory->volume,
	                           directory->depth);

	if (depth < 0)
		return depth;
	directory->depth = (unsigned)depth;
	if (directory->descriptor)
		directory->descriptor->depth = directory->depth;
	return 0;
}

int object_adopt(const struct object *directory, const char *name, int fd, struct object *child)
{
	child->fd = fd;
	child->owns_fd = true;
	child->depth = directory->depth + 1;
	child->volume = directory->volume;

	int error = stat_fd(fd, &child->stat);

	if (!error && !volume_holds(&directory->volume, &child->stat))
		error = thread_may_block() ? volume_probe_nested(&child->volume, fd, &child->stat,
		                                                 &directory->volume,
		                                                 directory->handle.id.ino, name)
		                           : WOULD_BLOCK;
	return error ? error
	             : volume_identify(&child->volume, fd, "", &child->stat, &child->handle);
}

static int open_cached(int directory_fd, const char *name)
{
	struct open_how how = {.flags = PATH_ONLY, .resolve = RESOLVE_CACHED | RESOLVE_NO_XDEV};
	int fd = checked(syscall(SYS_openat2, directory_fd, name, &how, sizeof(how)));

	return fd >= 0 || fd == -ENOENT ? fd : WOULD_BLOCK;
}

int object_child(const struct object *directory, const char *name, struct object *child)
{
	if (!S_ISDIR(directory->handle.type))
		return -ENOTDIR;

	int fd = thread_may_block() ? checked(openat(directory->fd, name, PATH_ONLY))
	                            : open_cached(directory->fd, name);

	return fd < 0 ? fd : object_adopt(directory, name, fd, child);
}

int object_child_by_name(const struct object *directory, const char *name, uint64_t listed_ino,
                         struct object *child)
{
	if (!directory->volume.local || directory->volume.stamps != STAMP_KERNEL_HANDLE)
		return -EOPNOTSUPP;
	child->fd = directory->fd;
	child->name = name;
	child->volume = directory->volume;
	child->stat.stx_ino = listed_ino;
	child->stat.stx_mode = S_IFREG;
	return volume_identify(&child->volume, child->fd, name, &child->stat, &child->handle);
}

int object_stat(struct object *object)
{
	const struct statx *stat = &object->stat;
	int error = stat_at(object->fd, object->name, &object->stat);

	if (error || !object->name[0])
		return error;
	/* The name was replaced since it was listed, or has something mounted on it. */
	return S_ISREG(stat->stx_mode) && volume_holds(&object->volume, stat) &&
	                       volume_ino(&object->volume, stat->stx_ino) ==
	                               object->handle.id.shown_ino
	               ? 0
	               : -ESTALE;
}

static bool reopens_by_handle(const struct export *export, const struct handle *handle)
{
	return export->reopens_by_handle && handle->kernel_length;
}

static int reopen_by_handle(struct export *export, const struct handle *handle,
                            struct object *object)
{
	int fd = export_open_by_handle(export, handle);

	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;
	object->fd = fd;
	object->owns_fd = true;
	object->volume = export->volume;
	object->depth = 0;

	/* Not every file system checks the generation in a handle. */
	int error = stat_fd(fd, &object->stat);

	if (error ||
	    (error = volume_identify(&export->volume, fd, "", &object->stat, &object->handle)))
		return error;
	if (!inode_id_equal(object->handle.id, handle->id) || object->handle.type != handle->type)
		return -ESTALE;
	return 0;
}

static int find(struct export *export, const struct handle *handle, struct object *object,
                unsigned recalled);

static int reopen_by_name(struct export *export, const struct handle *handle, struct object *object,
                          unsigned recalled)
{
	char name[FILE_NAME_MAX + 1];
	struct handle above;
	struct object directory;

	if (recalled == RECALL_DEPTH_MAX ||
	    !name_cache_get(export->name_cache, export->serial, handle->id, &above, name))
		return -STATUS_LOST;
	object_init(&directory);

	int error = find(export, &above, &directory, recalled + 1);

	if (!error)
		error = object_child(&directory, name, object);
	object_put(&directory);
	if (error == -ENOENT || error == -ESTALE ||
	    (!error && !inode_id_equal(object->handle.id, handle->id)))
		return -STATUS_LOST;
	return error;
}

static int find(struct export *export, const struct handle *handle, struct object *object,
                unsigned recalled)
{
	bool at_root = inode_id_equal(handle->id, export->root.id);

	object->handle = *handle;
	if (at_root) {
		object->handle.id = export->root.id;
		object->fd = export->fd;
		object->volume = export->volume;
		object->depth = 0;
	} else if ((object->descriptor =
	                    descriptors_find(export->descriptors, export->serial, handle->id))) {
		object->handle.id = object->descriptor->id;
		object->fd = object->descriptor->fd;
		object->volume = object->descriptor->volume;
		object->depth = object->descriptor->depth;
	}
	if (!thread_may_block() && (object->fd < 0 || !object->volume.local))
		return WOULD_BLOCK;
	if (object->fd >= 0)
		return S_ISDIR(handle->type) && !at_root ? confine(export, object) : 0;
	credentials_become_server();

	bool by_handle = reopens_by_handle(export, handle);
	int error = by_handle ? reopen_by_handle(export, handle, object)
	                      : reopen_by_name(export, handle, object, recalled);

	if (!error && by_handle && S_ISDIR(handle->type))
		error = confine(export, object);
	if (!error && S_ISDIR(handle->type))
		object_keep(export, object, 0);
	return error;
}

int object_find(struct export *export, const struct handle *handle, struct object *object)
{
	return find(export, handle, object, 0);
}

int object_find_anywhere(struct export *export, const struct handle *handle, struct object *object)
{
	return reopens_by_handle(export, handle) ? reopen_by_handle(export, handle, object)
	                                         : object_find(export, handle, object);
}

int object_parent(struct export *export, const struct object *directory, struct object *parent)
{
	int fd = checked(openat(directory->fd, "..", PATH_ONLY));

	if (fd < 0)
		return fd;
	parent->fd = fd;
	parent->owns_fd = true;
	parent->depth = 0;

	int error = stat_fd(fd, &parent->stat);

	if (error)
		return error;
	/* Any other volume's id depends on the way to it. */
	parent->volume = volume_holds(&directory->volume, &parent->stat) ? directory->volume
	                                                                 : export->volume;
	if (!volume_holds(&parent->volume, &parent->stat))
		return -ESTALE;
	error = volume_identify(&parent->volume, fd, "", &parent->stat, &parent->handle);
	return error || inode_id_equal(parent->handle.id, export->root.id)
	               ? error
	               : confine(export, parent);
}

void object_remember(struct export *export, const struct object *directory, const char *name,
                     const struct object *object)
{
	if (!reopens_by_handle(export, &object->handle))
		name_cache_put(export->name_cache, export->serial, object->handle.id,
		               &directory->handle, name);
}

static void keep(struct export *export, struct object *object, enum descriptor_kind kind,
                 uint64_t finder)
{
	if (!object->owns_fd)
		return;

	struct descriptor model = {
		.fd = object->fd,
		.kind = kind,
		.export = export->serial,
		.id = object->handle.id,
		.volume = object->volume,
		.depth = object->depth,
		.finder = finder,
	};

	object->descriptor = descriptors_add(export->descriptors, &model);
	object->owns_fd = false;
}

void object_keep(struct export *export, struct object *object, uint64_t finder)
{
	if (S_ISDIR(object->handle.type))
		keep(export, object, DESCRIPTOR_DIRECTORY, finder);
	else if (S_ISREG(object->handle.type))
		keep(export, object, DESCRIPTOR_FOUND, finder);
}

void object_keep_removed(struct export *export, struct object *file)
{
	keep(export, file, DESCRIPTOR_REMOVED, 0);
}
