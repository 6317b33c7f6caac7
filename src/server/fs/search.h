/* Finding a file that no kernel handle or remembered name leads to. These are for workers, and
 * act as the server. Whatever they return, the object must be given to object_put(). */
#pragma once

#include "server/fs/object.h"

/* What a path below the export's root leads to now, by no symbolic link. "" is the root. */
int object_at_path(struct export *export, const char *path, struct object *object);
/* Looks in a directory and `depth` levels below it, until the deadline. */
bool object_search(const struct object *directory, struct inode_id id, unsigned depth,
                   uint64_t deadline_ns, struct object *object);
