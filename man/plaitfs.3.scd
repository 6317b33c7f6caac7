plaitfs(3)

# NAME

plaitfs - read and write the files of a plaitfs mount without crossing FUSE

# SYNOPSIS

```
#include <plaitfs.h>

struct plaitfs_done { uint64_t tag; int64_t result; };

int plaitfs_ring_new(const char *path, unsigned depth,
        size_t buffer_size, struct plaitfs_ring **ring);
void plaitfs_ring_free(struct plaitfs_ring *ring);
void *plaitfs_ring_buffer(struct plaitfs_ring *ring);

int plaitfs_ring_attach(struct plaitfs_ring *ring, int fd);
int plaitfs_ring_detach(struct plaitfs_ring *ring, int file);

int plaitfs_ring_read(struct plaitfs_ring *ring, int file,
        void *into, size_t length, uint64_t offset, uint64_t tag);
int plaitfs_ring_write(struct plaitfs_ring *ring, int file,
        const void *from, size_t length, uint64_t offset, uint64_t tag);
int plaitfs_ring_read_file(struct plaitfs_ring *ring, int directory,
        const char *relative_path, void *into, size_t length, uint64_t tag);

int plaitfs_ring_wait(struct plaitfs_ring *ring, struct plaitfs_done *done,
        unsigned capacity, unsigned at_least, int timeout_ms);
int plaitfs_ring_fd(struct plaitfs_ring *ring);
```

Build with *pkg-config --cflags --libs plaitfs*.

# DESCRIPTION

A _ring_ is memory that a program shares with the process of a plaitfs mount: a
queue of calls, a queue of results, and a buffer. Over RDMA the server reads and
writes that buffer itself. The mount keeps the key and the connections, so a
program needs nothing but the mount. Calls wait through a failed path or a
server's restart, as they do on the mount.

A ring is for one thread at a time. After *fork*(2), the child may only free it.
Functions return an error as a negative _errno_ value.

## Setting up

*plaitfs\_ring\_new*() makes a ring on the mount that holds _path_. _depth_, from
1 to 4096, is how many calls may be outstanding. _buffer\_size_ is at most 1 GiB.
*plaitfs\_ring\_buffer*() gives the buffer. All data lies in it, at any offset and
of any length.

*plaitfs\_ring\_attach*() takes an open file or directory of the same mount, and
returns its number in the ring. The ring may do what the descriptor may. It
follows the O\_APPEND, O\_SYNC and O\_DSYNC flags that the descriptor has at that
moment, and for a directory the ids and capabilities that the caller has. The
descriptor may then be closed. A ring holds up to 4096 of them.

*plaitfs\_ring\_detach*() gives a number up. Calls that are queued still run.

*plaitfs\_ring\_free*() waits for the outstanding calls if one is a write, and
otherwise abandons them.

## Calls

These three queue a call and return 0, or -EAGAIN if _depth_ calls are
outstanding. A call is outstanding until its result has been collected, and until
then its part of the buffer is not the program's. Calls end in any order.

*plaitfs\_ring\_read*() and *plaitfs\_ring\_write*() act like *pread*(2) and
*pwrite*(2) with O\_DIRECT, but need no alignment. A read is short only at the end
of the file. A write is short only before an error, or if it appends more than
one request holds. They come after the mount's earlier writes. When a write has
ended, the server has it and every reader on this mount sees it. *fsync*(2) on the
descriptor then makes it durable. Collect the results of writes before you sync,
unlock or close the file.

*plaitfs\_ring\_read\_file*() opens a regular file, reads it from the start and
closes it, in one round trip for each MiB. A result of _length_ means that there
may be more. It follows no symbolic link and no "..", and reads nothing that the
caller's *open*(2) would be refused by modes and ACLs. It does not see unsynced
stores to a shared mapping.

## Results

*plaitfs\_ring\_wait*() submits the queued calls. It waits until _at\_least_ have
ended, or all that are outstanding, or _timeout\_ms_ has passed (-1 is never). It
puts up to _capacity_ results in _done_, and returns how many. Each has the
call's _tag_, and a number of bytes or an error.

*plaitfs\_ring\_fd*() returns a descriptor for *poll*(2), which is readable while
results are waiting, and when the mount has gone. Do not read or close it. Submit
and collect by waiting with a timeout of 0.

# ERRORS

From *plaitfs\_ring\_new*():

*EOPNOTSUPP*
	This is not a plaitfs mount, or it has *ring\_memory=0*.

*ENOMEM*, *EMFILE*
	The user's rings would exceed *ring\_memory*, or 256 in number.

*EACCES*, *ESRCH*
	The mount's process may not look into this one: an ordinary user's mount
	serves rings only to that user, and any mount only within its own PID
	namespace and those below it.

From the other functions:

*EXDEV*
	The descriptor is not of this mount.

*EINTR*
	A signal came before any result.

*ENOTCONN*
	The mount has gone. Outstanding writes may or may not have been done.

*ECHILD*
	The ring is the parent process's.

As a call's result, beside those of *open*(2), *read*(2) and *write*(2):

*EBADF*, *EFAULT*
	The number is not attached for that use, or the data is not in the buffer.

*ELOOP*, *EXDEV*
	The path has a symbolic link; or it has "..", or is absolute, or something is
	mounted inside this mount. Use *open*(2).

*ESTALE*
	A file of over 1 MiB was replaced each time that it was being read.

*EOPNOTSUPP*
	The caller has over 512 groups.

# SEE ALSO

*plaitfs*(1), *mount.plaitfs*(8), and _examples/cat\_files.c_ in the documentation.
