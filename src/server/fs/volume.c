#include "server/fs/volume.h"

#include <libmount.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"

/* Newer than the oldest headers that we build with. Older kernels ignore the first. */
#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000u
#endif
#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID 0x200
#endif
#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

int stat_at(int fd, const char *name, struct statx *stat)
{
	return checked(statx(fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW,
	                     STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID | STATX_MNT_ID_UNIQUE,
	                     stat));
}

int stat_fd(int fd, struct statx *stat)
{
	return stat_at(fd, "", stat);
}

uint64_t stat_device(const struct statx *stat)
{
	return (uint64_t)stat->stx_dev_major << 32 | stat->stx_dev_minor;
}

static int get_kernel_handle(int fd, const char *name, enum stamp_source source,
                             union kernel_handle *handle)
{
	int flags = AT_EMPTY_PATH | (source == STAMP_KERNEL_FID ? AT_HANDLE_FID : 0);
	int mount;

	handle->head.handle_bytes = MAX_HANDLE_SZ;
	return checked(name_to_handle_at(fd, name, &handle->head, &mount, flags));
}

static bool is_local(uint32_t type)
{
	return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
	       type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC || type == ZFS_MAGIC ||
	       type == BCACHEFS_MAGIC;
}

static enum stamp_source choose_stamps(int fd, uint32_t type)
{
	union kernel_handle handle;

	/* A FUSE handle holds a node id, which lasts only while the kernel caches the inode. */
	if (type == FUSE_SUPER_MAGIC)
		return STAMP_BIRTH_TIME;
	if (!get_kernel_handle(fd, "", STAMP_KERNEL_HANDLE, &handle))
		return STAMP_KERNEL_HANDLE;
	if (type != OVERLAYFS_SUPER_MAGIC)
		return STAMP_BIRTH_TIME;
	/* Copying up gives a file a new birth time. */
	return get_kernel_handle(fd, "", STAMP_KERNEL_FID, &handle) ? STAMP_NONE : STAMP_KERNEL_FID;
}

int volume_probe(struct volume *volume, int fd, const struct statx *stat)
{
	struct statfs system;

	if (fstatfs(fd, &system))
		return -errno;
	*volume = (struct volume){
		.export_fd = fd,
		.device = stat_device(stat),
		.mount = stat->stx_mnt_id,
		.local = is_local((uint32_t)system.f_type),
		.stamps = choose_stamps(fd, (uint32_t)system.f_type),
	};
	memcpy(&volume->fsid, &system.f_fsid, sizeof(volume->fsid));
	return 0;
}

static int probe_mount(struct volume *volume, int fd, const struct statx *stat,
                       const struct volume *outer, uint64_t directory_ino, const char *name)
{
	int error = volume_probe(volume, fd, stat);

	if (error)
		return error;
	/* Device numbers change at boot, and snapshots share an fsid, but a mount point cannot be
	 * renamed. A subvolume can, and so can a file in one of an overlay's layers. */
	if (volume->mount != outer->mount)
		volume->id = hash_bytes_stable(directory_ino, name, strlen(name));
	else if (S_ISDIR(stat->stx_mode))
		volume->id = hash_number(volume->fsid);
	else
		volume->id = hash_number(volume->device);
	volume->shown_id = volume->id |= 1;
	volume->export_fd = outer->export_fd;
	/* Every use of a directory climbs through those above it. */
	volume->local &= outer->local;
	return 0;
}

static uint64_t number_in(uint64_t volume_id, uint64_t backing_ino)
{
	return volume_id ? hash_number(backing_ino ^ volume_id) : backing_ino;
}

/* The volume at a path below the export's root, as lookups would find it. */
static int volume_at(struct volume *volume, int export_fd, const char *path)
{
	char *names = xstrdup(path), *rest = names;
	struct statx stat;
	int at = -1, error = stat_fd(export_fd, &stat);

	if (!error)
		error = volume_probe(volume, export_fd, &stat);
	for (const char *name; !error && (name = strsep(&rest, "/"));) {
		int fd = checked(
			openat(at < 0 ? export_fd : at, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
		uint64_t directory_ino = number_in(volume->id, stat.stx_ino);
		struct volume outer = *volume;

		fd_close(at);
		at = fd;
		error = fd < 0 ? fd : stat_fd(fd, &stat);
		if (!error && !volume_holds(&outer, &stat))
			error = probe_mount(volume, fd, &stat, &outer, directory_ino, name);
	}
	fd_close(at);
	free(names);
	return error;
}

/* The mount table gives the same answer whoever asks, whichever mount is met first, and after a
 * restart.
 */
static uint64_t id_of_first_mount(const struct volume *volume, const struct statx *stat)
{
	uint32_t caller = credentials_suspend();
	struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	char *top = realpath(fd_path(volume->export_fd).text, NULL);
	size_t length = top && strcmp(top, "/") != 0 ? strlen(top) : 0;
	uint64_t id = volume->id;

	for (struct libmnt_fs *entry; top && !mnt_table_next_fs(table, iterator, &entry);) {
		const char *target = mnt_fs_get_target(entry);
		struct volume first;

		if (mnt_fs_get_devno(entry) == makedev(stat->stx_dev_major, stat->stx_dev_minor) &&
		    !strncmp(target, top, length) && target[length] == '/' &&
		    !volume_at(&first, volume->export_fd, target + length + 1) &&
		    first.device == volume->device) {
			id = first.id;
			break;
		}
	}
	free(top);
	mnt_free_iter(iterator);
	mnt_unref_table(table);
	credentials_resume(caller);
	return id;
}

int volume_probe_nested(struct volume *volume, int fd, const struct statx *stat,
                        const struct volume *outer, uint64_t directory_ino, const char *name)
{
	struct statx root;
	int error = probe_mount(volume, fd, stat, outer, directory_ino, name);

	if (error || volume->mount == outer->mount || (error = stat_fd(outer->export_fd, &root)))
		return error;
	if (volume->device == outer->device)
		volume->shown_id = outer->shown_id;
	else if (volume->device == stat_device(&root))
		volume->shown_id = 0;
	else
		volume->shown_id = id_of_first_mount(volume, stat);
	return 0;
}

bool volume_equal(const struct volume *a, const struct volume *b)
{
	return a->device == b->device && a->mount == b->mount;
}

bool volume_holds(const struct volume *volume, const struct statx *stat)
{
	return volume->device == stat_device(stat) && volume->mount == stat->stx_mnt_id;
}

uint64_t volume_ino(const struct volume *volume, uint64_t backing_ino)
{
	return number_in(volume->shown_id, backing_ino);
}

uint64_t volume_own_ino(const struct volume *volume, uint64_t backing_ino)
{
	return number_in(volume->id, backing_ino);
}

int volume_identify(const struct volume *volume, int fd, const char *name, const struct statx *stat,
                    struct handle *handle)
{
	union kernel_handle kernel;

	/* With nothing better, the type at least tells a file from what had its number before. */
	handle->type = stat->stx_mode & S_IFMT;
	handle->id = (struct inode_id){number_in(volume->id, stat->stx_ino), handle->type,
	                               volume_ino(volume, stat->stx_ino)};
	handle->kernel_type = handle->kernel_length = 0;
	if (volume->stamps == STAMP_BIRTH_TIME && (stat->stx_mask & STATX_BTIME))
		handle->id.stamp += hash_number((uint64_t)stat->stx_btime.tv_sec * NS_PER_S +
		                                stat->stx_btime.tv_nsec);
	if (volume->stamps == STAMP_BIRTH_TIME || volume->stamps == STAMP_NONE)
		return 0;

	int error = get_kernel_handle(fd, name, volume->stamps, &kernel);

	if (error)
		return error;

	int type = kernel.head.handle_type;

	handle->id.stamp = stamp_of(type, kernel.head.f_handle, kernel.head.handle_bytes);
	/* Reopening needs a descriptor on the volume, which would keep a nested one mounted. */
	if (!volume->id && volume->stamps == STAMP_KERNEL_HANDLE && type == (uint8_t)type) {
		handle->kernel_type = (uint8_t)type;
		handle->kernel_length = (uint8_t)kernel.head.handle_bytes;
		memcpy(handle->kernel_bytes, kernel.head.f_handle, handle->kernel_length);
	}
	return 0;
}
