#include "fuse/negotiate.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

/* The kernel's own flags. libfuse 3.14 does not know them or never sends them, so we read them from
 * the request and add them to the reply as it passes. */
#define KERNEL_PARALLEL_DIROPS (UINT64_C(1) << 18)
#define KERNEL_KILLPRIV_V2 (UINT64_C(1) << 28)
#define KERNEL_INIT_EXT (UINT64_C(1) << 30)
#define KERNEL_EXPIRE_ONLY (UINT64_C(1) << 35)
#define KERNEL_DIRECT_IO_MMAP (UINT64_C(1) << 36)
/* With KILLPRIV_V2 the server clears set-id bits, which saves a request before every write. */
#define ADDED_FLAGS (KERNEL_PARALLEL_DIROPS | KERNEL_KILLPRIV_V2 | KERNEL_DIRECT_IO_MMAP)

#define BACKGROUND_REQUESTS 256
#define READ_AHEAD_KIB 4096

bool kernel_expires_names(const struct mount *mount)
{
	return mount->kernel_flags & KERNEL_EXPIRE_ONLY;
}

bool kernel_maps_direct_files(const struct mount *mount)
{
	return mount->kernel_flags & KERNEL_DIRECT_IO_MMAP;
}

static void choose_capabilities(void *context, struct fuse_conn_info *connection)
{
	struct mount *mount = context;
	/* Not AUTO_INVAL_DATA, which drops a file's pages after our own write, nor WRITEBACK_CACHE,
	 * which makes the kernel ignore another client's change of size. */
	unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_ATOMIC_O_TRUNC |
	                  FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_DONT_MASK |
	                  FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_IOCTL_DIR | FUSE_CAP_EXPORT_SUPPORT;

	/* It implies default_permissions. */
	if (!mount->client->kernel_skips_checks)
		wanted |= FUSE_CAP_POSIX_ACL;
	if (mount->cache != CACHE_NONE)
		wanted |= FUSE_CAP_READDIRPLUS;
	connection->want = wanted & connection->capable;
	connection->max_write = (unsigned)mount->io_max;
	connection->max_background = BACKGROUND_REQUESTS;
	connection->congestion_threshold = BACKGROUND_REQUESTS;
}

void negotiate_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->init = choose_capabilities;
}

static ssize_t write_device(int fd, struct iovec *parts, int count, void *context)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	struct mount *mount = context;

	/* The kernel had its answer from the program before us. */
	if (header->unique == mount->first.header.unique && mount->inherited_fd >= 0)
		return header->len;
	if (header->unique == mount->first.header.unique && count > 1 &&
	    parts[1].iov_len >= sizeof(struct fuse_init_out)) {
		struct fuse_init_out *reply = parts[1].iov_base;
		uint64_t added = mount->kernel_flags & (ADDED_FLAGS | KERNEL_INIT_EXT);

		reply->flags |= (uint32_t)added;
		reply->flags2 |= (uint32_t)(added >> 32);
	}

	ssize_t written = writev(fd, parts, count);

	/* libfuse complains of anything but ENOENT, and an unmount is nothing to complain of. */
	if (written < 0 && (errno == ENODEV || !header->unique))
		errno = ENOENT;
	return written;
}

static ssize_t read_device(int fd, void *buffer, size_t size, void *context)
{
	return read(fd, buffer, size);
}

static bool read_first_request(struct mount *mount, int fd)
{
	char request[2 * FUSE_MIN_READ_BUFFER] = "";
	ssize_t length;

	do
		length = read(fd, request, sizeof(request));
	while (length < 0 && errno == EINTR);
	memcpy(&mount->first, request, sizeof(mount->first));
	return length > 0;
}

int negotiate(struct mount *mount, struct failure *failure)
{
	static const struct fuse_custom_io io = {.writev = write_device, .read = read_device};
	int fd = fuse_session_fd(mount->session);

	if ((mount->inherited_fd < 0 && !read_first_request(mount, fd)) ||
	    mount->first.header.opcode != FUSE_INIT ||
	    fuse_session_custom_io(mount->session, &io, fd))
		return fail(failure, -EPROTO, "the kernel did not start the mount at %s",
		            mount->directory);

	mount->kernel_flags = mount->first.init.flags | (uint64_t)mount->first.init.flags2 << 32;
	fuse_session_process_buf(mount->session, &(struct fuse_buf){.mem = &mount->first,
	                                                            .size = sizeof(mount->first)});
	if (fuse_session_exited(mount->session) || fcntl(fd, F_SETFL, O_NONBLOCK))
		return fail(failure, -EPROTO,
		            "this kernel's FUSE is too old: Linux 6.1 or later is needed");
	return 0;
}

void negotiate_read_ahead(dev_t device)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/class/bdi/%u:%u/read_ahead_kb", major(device),
	         minor(device));

	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd >= 0) {
		dprintf(fd, "%d\n", READ_AHEAD_KIB);
		close(fd);
	}
}
