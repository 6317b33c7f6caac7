#include "ring/program.h"

#include <fcntl.h>
#include <libmount.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define PROC_PATH_MAX 64

/* Opens the thread's descriptor anew, if it is the user's own and of the same kind as `sample`,
 * which this closes. Anything else might be a device, or a file in this very mount. */
static int reopen(uint32_t tid, uint32_t uid, int fd, int sample, int flags)
{
	char path[PROC_PATH_MAX];
	struct statx found;
	struct stat kind;

	if (sample < 0)
		return -errno;
	REQUIRE(!fstat(sample, &kind));
	close(sample);
	snprintf(path, sizeof(path), "/proc/%u/fd/%d", tid, fd);

	int object = open(path, O_PATH | O_CLOEXEC);

	if (object < 0)
		return errno == ENOENT ? -EBADF : -errno;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", object);
	if (statx(object, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_UID, &found) ||
	    makedev(found.stx_dev_major, found.stx_dev_minor) != kind.st_dev ||
	    found.stx_uid != uid)
		fd = -EBADF;
	else if ((fd = open(path, flags | O_NONBLOCK | O_CLOEXEC)) < 0)
		fd = -errno;
	close(object);
	return fd;
}

static int sample_pipe(void)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	close(ends[1]);
	return ends[0];
}

int shared_parts_map(struct shared_parts *parts)
{
	void *memory = mmap(NULL, parts->layout.size, PROT_READ | PROT_WRITE, MAP_SHARED,
	                    parts->memory_fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	madvise(memory, parts->layout.size, MADV_DONTDUMP);
	parts->memory = memory;
	return 0;
}

/* Memory that could shrink would end us with SIGBUS. */
static int map_memory(struct shared_parts *parts, uint64_t ino)
{
	int seals = fcntl(parts->memory_fd, F_GET_SEALS);
	struct stat stat;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(parts->memory_fd, &stat) ||
	    stat.st_ino != ino || (uint64_t)stat.st_size != parts->layout.size)
		return -EBADF;
	return shared_parts_map(parts);
}

int shared_parts_open(struct shared_parts *parts, uint32_t tid, uint32_t uid,
                      const struct ring_setup *setup)
{
	parts->memory_fd =
		reopen(tid, uid, setup->memory_fd, memfd_create("sample", MFD_CLOEXEC), O_RDWR);

	int error = parts->memory_fd < 0 ? parts->memory_fd : map_memory(parts, setup->memory_ino);

	parts->bell = error ? error : reopen(tid, uid, setup->bell_fd, sample_pipe(), O_RDONLY);
	parts->signal = parts->bell < 0
	                        ? parts->bell
	                        : reopen(tid, uid, setup->signal_fd, sample_pipe(), O_WRONLY);
	return MIN(parts->signal, 0);
}

void shared_parts_close(struct shared_parts *parts)
{
	if (parts->memory)
		munmap(parts->memory, parts->layout.size);
	if (parts->memory_fd >= 0)
		close(parts->memory_fd);
	if (parts->bell >= 0)
		close(parts->bell);
	if (parts->signal >= 0)
		close(parts->signal);
}

/* A capability in another user namespace covers only that one's files, so it does not count. */
bool program_is_privileged(uint32_t tid)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, (int)tid};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	char path[PROC_PATH_MAX];
	struct stat ours, its;

	snprintf(path, sizeof(path), "/proc/%u/ns/user", tid);
	return !syscall(SYS_capget, &header, sets) &&
	       (sets[0].effective & (BIT(CAP_DAC_OVERRIDE) | BIT(CAP_DAC_READ_SEARCH))) &&
	       !stat("/proc/self/ns/user", &ours) && !stat(path, &its) && ours.st_ino == its.st_ino;
}

static bool has_mount_inside(struct libmnt_table *table, struct libmnt_fs *parent)
{
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	bool found = !iterator;

	for (struct libmnt_fs *entry; !found && !mnt_table_next_fs(table, iterator, &entry);)
		found = mnt_fs_get_parent_id(entry) == mnt_fs_get_id(parent) &&
		        strcmp(mnt_fs_get_target(entry), mnt_fs_get_target(parent)) != 0;
	mnt_free_iter(iterator);
	return found;
}

int program_check_mounts(uint32_t tid, dev_t device)
{
	struct libmnt_table *table = mnt_new_table();
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	char path[PROC_PATH_MAX];
	bool is_listed = false;

	snprintf(path, sizeof(path), "/proc/%u/mountinfo", tid);

	int error = table && iterator ? mnt_table_parse_file(table, path) : -ENOMEM;

	for (struct libmnt_fs *entry; !error && !mnt_table_next_fs(table, iterator, &entry);) {
		if (mnt_fs_get_devno(entry) != device)
			continue;
		is_listed = true;
		error = has_mount_inside(table, entry) ? -EXDEV : 0;
	}
	mnt_free_iter(iterator);
	mnt_unref_table(table);
	/* After a chroot into the mount, the table leaves it out. */
	return error || is_listed ? error : -EXDEV;
}
