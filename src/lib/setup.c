/* Making and freeing a ring, and attaching files to it. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/internal.h"

static pthread_mutex_t rings_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct plaitfs_ring *rings;

/* It asks no server, so it waits for no write. */
static int describe(int fd, const char *path, struct statx *stat)
{
	return statx(fd, path, AT_STATX_DONT_SYNC | (*path ? 0 : AT_EMPTY_PATH), STATX_TYPE, stat)
	               ? -errno
	               : 0;
}

static dev_t device_of(const struct statx *stat)
{
	return makedev(stat->stx_dev_major, stat->stx_dev_minor);
}

/* The nearest directory of the same mount that can be opened. Failing that it is the file itself,
 * although closing a file ends the program's locks on it. */
static int open_on_mount(const char *path, dev_t *device)
{
	char *above = realpath(path, NULL);
	struct statx target, stat;
	int fd = above ? describe(AT_FDCWD, above, &target) : -errno;

	if (!above || fd) {
		free(above);
		return fd;
	}
	*device = device_of(&target);
	for (fd = -1; fd < 0 && !describe(AT_FDCWD, above, &stat) && device_of(&stat) == *device;) {
		char *slash = strrchr(above, '/');

		fd = open(above, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (!slash || !above[1])
			break;
		slash[slash == above] = '\0';
	}
	free(above);
	if (fd < 0)
		fd = open(path,
		          O_RDONLY | O_CLOEXEC | (S_ISREG(target.stx_mode) ? 0 : O_DIRECTORY));
	return fd < 0 ? -errno : fd;
}

static void close_if_open(int fd)
{
	if (fd >= 0)
		close(fd);
}

static int make_memory(struct plaitfs_ring *ring, struct ring_setup *setup)
{
	int fd = setup->memory_fd = memfd_create("plaitfs-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct stat stat;

	if (fd < 0 || ftruncate(fd, (off_t)ring->layout.size) || fstat(fd, &stat) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return -errno;
	setup->memory_ino = stat.st_ino;

	void *memory = mmap(NULL, ring->layout.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	ring->header = memory;
	ring->memory = memory;
	return 0;
}

static void lock_rings(void)
{
	pthread_mutex_lock(&rings_mutex);
}

static void unlock_rings(void)
{
	pthread_mutex_unlock(&rings_mutex);
}

static void close_pipes(struct plaitfs_ring *ring)
{
	close_if_open(ring->bell[0]);
	close_if_open(ring->bell[1]);
	close_if_open(ring->signal);
	ring->bell[0] = ring->bell[1] = ring->signal = -1;
}

/* Or else the child would keep its parent's rings open at the mount. */
static void disown_rings(void)
{
	for (; rings; rings = rings->next) {
		rings->is_inherited = true;
		close_pipes(rings);
	}
	unlock_rings();
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(lock_rings, unlock_rings, disown_rings);
}

/* The mount opens the signal's writing end for itself. */
static int make_pipes(struct plaitfs_ring *ring)
{
	int signal[2] = {-1, -1};

	lock_rings();

	int error =
		pipe2(ring->bell, O_CLOEXEC | O_NONBLOCK) || pipe2(signal, O_CLOEXEC) ? -errno : 0;

	close_if_open(signal[1]);
	ring->signal = signal[0];
	ring->next = rings;
	rings = ring;
	unlock_rings();
	return error;
}

static int join_mount(struct plaitfs_ring *ring, int fd, size_t buffer_size)
{
	struct ring_setup setup = {.buffer_size = buffer_size,
	                           .depth = ring->depth,
	                           .bell_fd = ring->bell[0],
	                           .signal_fd = ring->signal};
	int error = make_memory(ring, &setup);

	if (!error && ioctl(fd, RING_IOCTL_SETUP, &setup))
		error = errno == ENOTTY || errno == ENOSYS || errno == EINVAL ? -EOPNOTSUPP
		                                                              : -errno;
	/* A page counts against whoever touches it first, and that should not be the mount. */
	if (!error && madvise(ring->memory, ring->layout.size, MADV_POPULATE_WRITE))
		error = -errno;
	ring->id = setup.id;
	close_if_open(setup.memory_fd);
	return error;
}

int plaitfs_ring_new(const char *path, unsigned depth, size_t buffer_size,
                     struct plaitfs_ring **out)
{
	if (!path || !depth || depth > RING_DEPTH_MAX || !buffer_size ||
	    buffer_size > RING_BUFFER_MAX)
		return -EINVAL;

	struct plaitfs_ring *ring = calloc(1, sizeof(*ring));

	if (!ring)
		return -ENOMEM;
	ring->bell[0] = ring->bell[1] = ring->signal = -1;
	ring->depth = depth;
	ring->layout = ring_layout_of(depth, buffer_size);

	int fd = open_on_mount(path, &ring->device);
	int error = fd < 0 ? fd : make_pipes(ring);

	if (!error)
		error = join_mount(ring, fd, buffer_size);
	close_if_open(fd);
	if (error)
		plaitfs_ring_free(ring);
	else
		*out = ring;
	return error;
}

void plaitfs_ring_free(struct plaitfs_ring *ring)
{
	struct plaitfs_done done[64];

	if (!ring)
		return;
	/* Or else it could land after whatever the program does next. */
	for (int count = 1; ring->may_be_writing && (count > 0 || count == -EINTR);)
		count = plaitfs_ring_wait(ring, done, 64, 64, -1);
	lock_rings();
	for (struct plaitfs_ring **at = &rings; *at; at = &(*at)->next) {
		if (*at == ring) {
			*at = ring->next;
			break;
		}
	}
	close_pipes(ring);
	unlock_rings();
	if (ring->memory)
		munmap(ring->memory, ring->layout.size);
	free(ring);
}

void *plaitfs_ring_buffer(struct plaitfs_ring *ring)
{
	return ring->memory + ring->layout.buffer;
}

int plaitfs_ring_attach(struct plaitfs_ring *ring, int fd)
{
	struct ring_attach attach = {.id = ring->id};
	int flags = fcntl(fd, F_GETFL);
	struct statx stat;
	int error = ring->is_inherited ? -ECHILD : flags < 0 ? -errno : describe(fd, "", &stat);

	if (error)
		return error;
	if (device_of(&stat) != ring->device)
		return -EXDEV;
	if (!S_ISREG(stat.stx_mode) && !S_ISDIR(stat.stx_mode))
		return -EINVAL;
	attach.flags = (flags & O_APPEND ? RING_APPEND : 0) |
	               (flags & O_DSYNC ? RING_SYNC_DATA : 0) |
	               ((flags & O_SYNC) == O_SYNC ? RING_SYNC_ALL : 0);
	if (ioctl(fd, RING_IOCTL_ATTACH, &attach))
		return -errno;
	if (attach.file < 0 || attach.file >= RING_FILES_MAX)
		return -EPROTO;
	ring->attached[attach.file] = true;
	return attach.file;
}

int plaitfs_ring_detach(struct plaitfs_ring *ring, int file)
{
	if (ring->is_inherited)
		return -ECHILD;
	if (file < 0 || file >= RING_FILES_MAX || !ring->attached[file])
		return -EBADF;
	ring->attached[file] = false;
	plaitfs_submit(ring, false);
	ring->header->detached[file] = 1;
	ring->header->detaches++;
	plaitfs_submit(ring, true);
	return 0;
}
