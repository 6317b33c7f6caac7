/* libplaitfs: reading and writing the files of a plaitfs mount without crossing FUSE.
 * See plaitfs(3). Link with `pkg-config --libs plaitfs`. Errors are -errno. */
#ifndef PLAITFS_H
#define PLAITFS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For one thread at a time. After fork(), the child may only free it. */
struct plaitfs_ring;

struct plaitfs_done {
	uint64_t tag;
	int64_t result; /* bytes, or -errno */
};

/* `path` is anything on the mount. `depth` calls may be outstanding. The error is -EOPNOTSUPP on
 * any other file system. */
int plaitfs_ring_new(const char *path, unsigned depth, size_t buffer_size,
                     struct plaitfs_ring **ring);
/* Waits first if a write may be outstanding. NULL is allowed. */
void plaitfs_ring_free(struct plaitfs_ring *ring);
/* All data lies in this buffer, at any offset and of any length. It begins on a page. */
void *plaitfs_ring_buffer(struct plaitfs_ring *ring);

/* An open file or directory of the mount. Returns its number in this ring. The descriptor stays the
 * caller's, and may be closed. */
int plaitfs_ring_attach(struct plaitfs_ring *ring, int fd);
/* Calls that are queued already still run. */
int plaitfs_ring_detach(struct plaitfs_ring *ring, int file);

/* These queue a call and return 0, or -EAGAIN when the ring is full. A call's own error comes as
 * its result. Its part of the buffer is the ring's until then. */
int plaitfs_ring_read(struct plaitfs_ring *ring, int file, void *into, size_t length,
                      uint64_t offset, uint64_t tag);
int plaitfs_ring_write(struct plaitfs_ring *ring, int file, const void *from, size_t length,
                       uint64_t offset, uint64_t tag);
/* Opens, reads from the start and closes. A result of `length` means that there may be more. */
int plaitfs_ring_read_file(struct plaitfs_ring *ring, int directory, const char *relative_path,
                           void *into, size_t length, uint64_t tag);

/* Submits what is queued, and returns how many calls it put in `done`. That is fewer than
 * `at_least` after the timeout, or if fewer are outstanding. A timeout of -1 is none. With none to
 * give, it returns -EINTR after a signal, and -ENOTCONN once the mount has gone. */
int plaitfs_ring_wait(struct plaitfs_ring *ring, struct plaitfs_done *done, unsigned capacity,
                      unsigned at_least, int timeout_ms);
/* Readable while results are waiting. Poll it, and neither read nor close it. */
int plaitfs_ring_fd(struct plaitfs_ring *ring);

#ifdef __cplusplus
}
#endif

#endif
