/* Getting hold of the objects in an export, without ever leaving it.
 *
 * On a loop these use only what the kernel has cached, and otherwise return WOULD_BLOCK. Whatever
 * they return, the object must be given to object_put(). */
#pragma once

#include "server/fs/export.h"

struct object {
	struct handle handle;
	struct volume volume;
	int fd;         /* perhaps O_PATH; -1 in an empty object */
	unsigned depth; /* a directory's: 0 for the root, and see ancestry_check() */
	bool owns_fd;
	struct descriptor *descriptor; /* what `fd` belongs to, if it is in the table */
	struct statx stat;             /* set by object_child() and object_adopt() */
	const char
		*name; /* after object_child_by_name(): it is this name in `fd`; otherwise empty */
};

static inline void object_init(struct object *object)
{
	object->fd = -1;
	object->name = "";
	object->owns_fd = false;
	object->descriptor = NULL;
}

/* Leaves it empty. */
void object_put(struct object *object);

/* The object with this handle: -ESTALE if it is gone, or is a directory that has left the export,
 * and -STATUS_LOST if there is no telling. It may switch to the server's credentials. */
int object_find(struct export *export, const struct handle *handle, struct object *object);
/* On a worker that acts as the server, and never for a client: it may have left the export. That
 * saves a check which, for one that has, costs as much as the directory is deep. */
int object_find_anywhere(struct export *export, const struct handle *handle, struct object *object);
/* What `name` leads to, with the thread's credentials and following no link. */
int object_child(const struct object *directory, const char *name, struct object *child);
/* The same, given a descriptor for it, which it takes over. */
int object_adopt(const struct object *directory, const char *name, int fd, struct object *child);

/* On a worker that acts as the server. -ESTALE if it is outside the export. */
int object_parent(struct export *export, const struct object *directory, struct object *parent);

/* A cheaper object_child() for a listed regular file, good only for being described. It may fail,
 * here or in object_stat(), where object_child() would not. */
int object_child_by_name(const struct object *directory, const char *name, uint64_t listed_ino,
                         struct object *child);
/* Refreshes object->stat. */
int object_stat(struct object *object);

/* Notes where the object is, so that object_find() will find it. */
void object_remember(struct export *export, const struct object *directory, const char *name,
                     const struct object *object);
/* Keeps a directory's or a regular file's descriptor for a moment. */
void object_keep(struct export *export, struct object *object, uint64_t finder);
/* The same for a large file that is about to be removed, until anyone asks about room. */
void object_keep_removed(struct export *export, struct object *file);
