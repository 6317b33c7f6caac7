#include "server/fs/inspect.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <time.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"
#include "util/log.h"

/* A change that follows within this time might leave the same ctime, or still be under way. */
#define SETTLE_NS (100 * NS_PER_MS)
#define SETTLE_COARSE_NS (2 * NS_PER_S)
/* A store through a mapping changes the ctime only if its page was clean. By this time the kernel
 * has cleaned the pages, so a file gets one more version, which covers the stores that followed. */
#define WRITEBACK_NS (60 * NS_PER_S)

/* A lock does not wait for a larger file to be written back. */
#define CLEAN_SIZE_MAX (64 * MIB)

#define XATTR_FLAGS ((uint64_t)(ATTRIBUTE_NO_ACL | ATTRIBUTE_NO_XATTRS))

/* Each is the hash of an object and its ctime, with the flags in place of the lowest bits. */
static _Atomic uint64_t known_flags[1 << 16];
/* The stamps of the latest files whose write errors object_clean_pages() has used up. */
static _Atomic uint64_t failed_files[1024], failure_count;

static uint64_t ns_of(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static bool changed_within(const struct object *object, uint64_t duration_ns)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec <
	       ns_of(object->stat.stx_ctime) + duration_ns;
}

/* Whether any further change will give it another ctime. */
static bool has_settled(const struct object *object)
{
	return object->volume.local &&
	       !changed_within(object,
	                       object->stat.stx_ctime.tv_nsec ? SETTLE_NS : SETTLE_COARSE_NS);
}

uint64_t object_version(const struct object *object)
{
	const struct statx *stat = &object->stat;
	uint64_t facts[] = {ns_of(stat->stx_ctime), ns_of(stat->stx_mtime), stat->stx_size,
	                    changed_within(object, WRITEBACK_NS)};

	return has_settled(object)
	               ? hash_bytes_stable(object->handle.id.stamp, facts, sizeof(facts)) | 1
	               : 0;
}

bool object_clean_pages(const struct object *object, int fd)
{
	struct statfs system;

	if (!has_settled(object) || (object->stat.stx_attributes & STATX_ATTR_DAX) ||
	    (object->stat.stx_size > CLEAN_SIZE_MAX && changed_within(object, WRITEBACK_NS)) ||
	    fstatfs(fd, &system))
		return false;

	uint32_t type = (uint32_t)system.f_type;

	if (type != EXT4_SUPER_MAGIC && type != XFS_SUPER_MAGIC && type != BTRFS_SUPER_MAGIC &&
	    type != F2FS_SUPER_MAGIC)
		return false;

	credentials_become_server();

	/* Opened anew, since the wait would use up the write error of a client's descriptor. */
	int own = fd_reopen(fd, O_RDONLY);
	int error = own < 0 ? own
	                    : checked(sync_file_range(own, 0, 0,
	                                              SYNC_FILE_RANGE_WAIT_BEFORE |
	                                                      SYNC_FILE_RANGE_WRITE |
	                                                      SYNC_FILE_RANGE_WAIT_AFTER));

	if (own >= 0 && error) {
		log_error("cannot write inode %llu back to the disk: %s",
		          (unsigned long long)object->stat.stx_ino, error_text(error));
		failed_files[failure_count++ % ARRAY_SIZE(failed_files)] = object->handle.id.stamp;
	}
	fd_close(own);
	return !error;
}

int object_take_write_error(struct inode_id id)
{
	for (size_t i = 0; i < MIN(failure_count, ARRAY_SIZE(failed_files)); i++)
		if (atomic_compare_exchange_strong(&failed_files[i], &(uint64_t){id.stamp}, 0))
			return -EIO;
	return 0;
}

static int list_xattrs(const struct object *object)
{
	char path[sizeof(struct fd_path) + FILE_NAME_MAX + 1], names[KIB];
	struct fd_path base = fd_path(object->fd);

	snprintf(path, sizeof(path), "%s/%s", base.text, object->name);

	ssize_t length = object->name[0] ? llistxattr(path, names, sizeof(names))
	                                 : listxattr(base.text, names, sizeof(names));

	if (length <= 0)
		return length ? 0 : (int)XATTR_FLAGS;
	/* ACLs of every kind have such a name. */
	return memmem(names, (size_t)length, "system.", strlen("system.")) ? 0 : ATTRIBUTE_NO_ACL;
}

int object_xattr_flags(const struct object *object, bool may_look)
{
	uint64_t facts[] = {object->volume.device, object->stat.stx_ino,
	                    ns_of(object->stat.stx_ctime)};
	uint64_t hash = hash_bytes(object->handle.id.stamp, facts, sizeof(facts));
	_Atomic uint64_t *slot = &known_flags[(hash >> 32) % ARRAY_SIZE(known_flags)];
	uint64_t known = *slot;

	if (!object->volume.local)
		return 0;
	if ((known | XATTR_FLAGS) == (hash | XATTR_FLAGS))
		return (int)(known & XATTR_FLAGS);
	if (!may_look)
		return WOULD_BLOCK;

	bool lasts = has_settled(object);
	int flags = list_xattrs(object);

	if (lasts)
		*slot = (hash & ~XATTR_FLAGS) | (uint64_t)flags;
	return flags;
}
