/* What an object's status does not say outright. Each goes by object->stat, which must be fresh. */
#pragma once

#include "server/fs/object.h"

/* Equal versions mean equal bytes, but for a local mapping's stores. 0 if there is no telling. */
uint64_t object_version(const struct object *object);

/* On a worker: tries to have every later store through a mapping change the ctime, as only one to a
 * clean page does. If that works, a version from after it is exact. `fd` is open for I/O. */
bool object_clean_pages(const struct object *object, int fd);
/* An error that it met, which the kernel will not report to a later opener, or 0. */
int object_take_write_error(struct inode_id id);

/* ATTRIBUTE_NO_ACL and ATTRIBUTE_NO_XATTRS. Finding out can read the disk, so unless `may_look` it
 * gives WOULD_BLOCK for an object that no worker has looked at since its last change. */
int object_xattr_flags(const struct object *object, bool may_look);
