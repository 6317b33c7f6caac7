/* A model of Linux's FUSE client, as fs/fuse is in 6.12, on a real src/client. It keeps what makes
 * coherence hard: attributes that cross others are ignored, a reply takes effect only when its
 * thread wakes, and pages and directories have locks. Its calls run on fibers. */
#pragma once

#include "client/ops/directory.h"
#include "sim/files/world.h"

struct page {
	unsigned references;
	bool is_locked, is_current;
	uint8_t bytes[PAGE];
};

struct dentry {
	struct list link;
	struct kernel_inode *inode;
	uint64_t valid_until_ns;
};

struct kernel_inode {
	struct node *node; /* NULL unless it is cached */
	uint64_t lookups;
	unsigned ino, opens;
	bool is_locked;

	uint64_t size, version; /* of the file on the disk */
	uint64_t valid_until_ns, attribute_version;
	uint64_t invalidated_ns, locked_ns; /* the latest, for the checks */
	bool size_is_invalid, all_is_invalid, size_is_unstable;
	struct page *pages[FILE_MAX / PAGE + 1];

	struct dentry *children[NAME_COUNT];
	uint64_t missing_until_ns[NAME_COUNT]; /* negative dentries */
	unsigned listing, changes, listed_changes;
	bool has_listing;
};

/* The latest run of calls that followed each other closely. */
struct overlap {
	uint64_t began_ns, ended_ns;
	unsigned running;
};

static inline void overlap_begin(struct overlap *overlap)
{
	if (!overlap->running++ && overlap->ended_ns + MS(20) < now_ns())
		overlap->began_ns = now_ns();
}

static inline void overlap_end(struct overlap *overlap)
{
	overlap->running--;
	overlap->ended_ns = now_ns();
}

struct kernel {
	unsigned index;
	bool is_loose;
	struct host host;
	struct actor lanes[2];
	struct client *client;
	uint64_t stopped_until_ns, attribute_version;
	struct kernel_inode inodes[INODES_MAX];
	struct list dentries;
	unsigned calls; /* that are under way */
	struct overlap truncations[INODES_MAX], renames;
};

struct thread {
	struct kernel *kernel;
	uint32_t tid; /* 0 outside the mount's PID namespace */
	uint64_t owner;
};

struct descriptor {
	struct kernel_inode *inode;
	struct file *file;
	struct directory *directory;
	bool appends, caches_listing;
};

/* kernel.c */

/* What comes back from the client, and whether it has. */
struct answer {
	bool has_come, keep_pages;
	int error;
	struct file_reply reply;
	struct node *found;
	struct file *opened;
	uint8_t data[FILE_MAX + PAGE];
	/* Runs as the reply is written, before the thread wakes. */
	void (*on_reply)(struct answer *answer, struct call *call);
};

struct kernel *kernel_new(unsigned index);
void kernel_close(struct kernel *kernel);
void kernel_free(struct kernel *kernel);
/* As memory pressure does, while no call is under way. */
void kernel_evict(struct kernel *kernel);

/* Start the call that this gives, and then await its answer. */
struct call *kernel_call(struct thread *thread, struct answer *answer);
int kernel_await(struct answer *answer);
void kernel_lock(bool *is_locked);
void kernel_unlock(bool *is_locked);
struct kernel_inode *kernel_get_inode(struct kernel *kernel, struct node *node,
                                      const struct attributes *attributes, uint64_t asked_version);
void kernel_apply(struct kernel *kernel, struct kernel_inode *inode,
                  const struct attributes *attributes, uint64_t asked_version);
/* Asks for the attributes unless they are cached. `seen` may be newer than what the inode takes. */
int kernel_getattr(struct thread *thread, struct kernel_inode *inode, bool needs_size,
                   struct attributes *seen);

struct page *page_get(struct kernel_inode *inode, unsigned index);
void page_put(struct page *page);
void pages_drop(struct kernel_inode *inode, struct extent extent);
void pages_truncate(struct kernel_inode *inode, uint64_t size);

/* kernel_names.c. These give the inode number that they reached, or -errno. */

int sys_stat(struct thread *thread, struct path path, struct attributes *attributes);
int sys_open(struct thread *thread, struct path path, uint32_t flags, bool creates,
             struct descriptor *fd);
int sys_truncate(struct thread *thread, struct path path, uint32_t size);
/* The directory's. With `to` NAME_COUNT, it unlinks. Directories and links are exchanged. */
int sys_rename(struct thread *thread, struct path path, enum name to);
int sys_opendir(struct thread *thread, enum name directory, struct descriptor *fd);
/* From the start. It gives a bit for each name. */
int sys_list(struct thread *thread, struct descriptor *fd);

/* kernel_files.c */

int kernel_truncate(struct thread *thread, struct kernel_inode *inode, struct file *file,
                    uint32_t size);
/* Without `asks_size` it is like sendfile, a mapping or AIO, which trust the size that they find.
 */
int sys_read(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
             bool asks_size, uint8_t *bytes);
int sys_write(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
              uint8_t number);
/* These two go round the kernel. */
int ring_read(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
              uint8_t *bytes);
int ring_write(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
               uint8_t number);
int sys_seek_end(struct thread *thread, struct descriptor *fd);
int sys_flock(struct thread *thread, struct descriptor *fd, enum lock_type type);
void sys_close(struct thread *thread, struct descriptor *fd);
