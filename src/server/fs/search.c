#include "server/fs/search.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"

int object_at_path(struct export *export, const char *path, struct object *object)
{
	char *names = xstrdup(path), *rest = names;
	int error = object_find(export, &export->root, object);

	credentials_become_server();
	while (!error && rest && *rest) {
		const char *name = strsep(&rest, "/");
		struct object directory = *object;

		object_init(object);
		error = strcmp(name, "..") ? object_child(&directory, name, object) : -ENOENT;
		object_put(&directory);
	}
	free(names);
	return error;
}

/* Only some file systems list the inode numbers that they show. */
static bool may_be(const struct object *directory, const struct dirent *entry, struct inode_id id)
{
	return directory->volume.stamps != STAMP_KERNEL_HANDLE || !directory->volume.local ||
	       volume_own_ino(&directory->volume, entry->d_ino) == id.ino;
}

/* The files first, and then the directories. */
static bool search_listing(DIR *listing, const struct object *directory, struct inode_id id,
                           unsigned depth, uint64_t deadline_ns, struct object *object)
{
	bool is_found = false;

	rewinddir(listing);
	for (const struct dirent *entry;
	     !is_found && monotonic_ns() < deadline_ns && (entry = readdir(listing));) {
		struct object child;

		if ((entry->d_type != DT_UNKNOWN && entry->d_type != (depth ? DT_DIR : DT_REG)) ||
		    !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    (!depth && !may_be(directory, entry, id)))
			continue;
		object_init(&child);
		if (object_child(directory, entry->d_name, &child)) {
			/* It has gone, or may not be entered. */
		} else if (inode_id_equal(child.handle.id, id)) {
			*object = child;
			return true;
		} else if (depth && S_ISDIR(child.handle.type)) {
			is_found = object_search(&child, id, depth - 1, deadline_ns, object);
		}
		object_put(&child);
	}
	return is_found;
}

bool object_search(const struct object *directory, struct inode_id id, unsigned depth,
                   uint64_t deadline_ns, struct object *object)
{
	int fd = openat(directory->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (!listing) {
		fd_close(fd);
		return false;
	}

	bool is_found =
		search_listing(listing, directory, id, 0, deadline_ns, object) ||
		(depth && search_listing(listing, directory, id, depth, deadline_ns, object));

	closedir(listing);
	return is_found;
}
