/* A FUSE file system that does nothing: it remembers names and sizes, and reads as zeros. No FUSE
 * client can be faster at calls that reach it. Usage: floor MOUNTPOINT */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuse/libfuse.h"
#include "util/hash.h"
#include "util/list.h"
#include "util/loop/spin.h"

#define FOR_EVER_S 1e9

struct inode {
	struct stat stat;
	struct hash_link by_name;
	struct list link, children;
	char *name;
};

static struct inode root = {.stat = {.st_ino = 1, .st_mode = S_IFDIR | ACCESSPERMS, .st_nlink = 1}};
static struct inode **inodes; /* by number; none is ever freed */
static size_t inode_count = 2;
static struct hash names;
static char zeros[MIB];

static struct inode *inode_of(fuse_ino_t ino)
{
	return ino == FUSE_ROOT_ID ? &root : inodes[ino];
}

static struct inode *find(fuse_ino_t parent, const char *name)
{
	hash_for_each(inode, &names, hash_bytes(parent, name, strlen(name)), struct inode, by_name)
		return inode;
	return NULL;
}

static struct fuse_entry_param entry_of(const struct inode *inode)
{
	return (struct fuse_entry_param){.ino = inode->stat.st_ino,
	                                 .attr = inode->stat,
	                                 .attr_timeout = FOR_EVER_S,
	                                 .entry_timeout = FOR_EVER_S};
}

static struct fuse_entry_param make(fuse_ino_t parent, const char *name, mode_t mode)
{
	struct inode *inode = xcalloc(1, sizeof(*inode));

	inodes = xrealloc(inodes, (inode_count + 1) * sizeof(void *));
	inodes[inode_count] = inode;
	inode->stat = (struct stat){
		.st_ino = inode_count++, .st_mode = mode, .st_nlink = 1, .st_blksize = 64 * KIB};
	inode->name = xstrdup(name);
	list_init(&inode->children);
	list_append(&inode_of(parent)->children, &inode->link);
	hash_insert(&names, &inode->by_name, hash_bytes(parent, name, strlen(name)));
	return entry_of(inode);
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
	connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO);
	connection->max_background = connection->congestion_threshold = 256;
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct inode *inode = find(parent, name);
	struct fuse_entry_param entry = inode ? entry_of(inode) : (struct fuse_entry_param){0};

	fuse_reply_entry(req, &entry);
}

static void on_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	fuse_reply_attr(req, &inode_of(ino)->stat, FOR_EVER_S);
}

static void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *stat, int to_set,
                       struct fuse_file_info *info)
{
	if (to_set & FUSE_SET_ATTR_SIZE)
		inode_of(ino)->stat.st_size = stat->st_size;
	on_getattr(req, ino, info);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	struct fuse_entry_param entry = make(parent, name, S_IFDIR | mode);

	fuse_reply_entry(req, &entry);
}

static void on_remove(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct inode *inode = find(parent, name);

	hash_remove(&names, &inode->by_name);
	list_remove(&inode->link);
	fuse_reply_err(req, 0);
}

static void choose_caching(struct fuse_file_info *info)
{
	info->direct_io = (info->flags & O_DIRECT) || (info->flags & O_ACCMODE) == O_WRONLY;
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
	struct fuse_entry_param entry = make(parent, name, mode);

	choose_caching(info);
	fuse_reply_create(req, &entry, info);
}

static void on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	choose_caching(info);
	fuse_reply_open(req, info);
}

static void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
	fuse_reply_buf(req, zeros, MIN(size, (size_t)MAX(inode_of(ino)->stat.st_size - offset, 0)));
}

static void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	inode_of(ino)->stat.st_size = MAX(inode_of(ino)->stat.st_size, offset + (off_t)size);
	fuse_reply_write(req, size);
}

/* A client that can lose a write must be asked at each close. */
static void on_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	fuse_reply_err(req, 0);
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
	char *buffer = xmalloc(size);
	size_t used = 0;

	list_for_each(child, &inode_of(ino)->children, struct inode, link) {
		struct fuse_entry_param entry = entry_of(child);
		size_t needed =
			(off_t)entry.ino <= offset
				? 0
				: fuse_add_direntry_plus(req, buffer + used, size - used,
		                                         child->name, &entry, (off_t)entry.ino);

		if (needed > size - used)
			break;
		used += needed;
	}
	fuse_reply_buf(req, buffer, used);
	free(buffer);
}

/* It polls for a moment after each request, as a mount does. */
static void serve(struct fuse_session *session)
{
	struct pollfd device = {.fd = fuse_session_fd(session), .events = POLLIN};
	struct fuse_buf request = {0};

	for (uint64_t until_ns = 0; !fuse_session_exited(session);) {
		if (poll(&device, 1, monotonic_ns() < until_ns ? 0 : -1) <= 0) {
			sched_yield();
		} else if (fuse_session_receive_buf(session, &request) > 0) {
			fuse_session_process_buf(session, &request);
			until_ns = monotonic_ns() + SPIN_NS;
		}
	}
	free(request.mem);
}

int main(int argc, char **argv)
{
	static const struct fuse_lowlevel_ops ops = {
		.init = on_init,
		.lookup = on_lookup,
		.getattr = on_getattr,
		.setattr = on_setattr,
		.mkdir = on_mkdir,
		.unlink = on_remove,
		.rmdir = on_remove,
		.create = on_create,
		.open = on_open,
		.read = on_read,
		.write = on_write,
		.flush = on_flush,
		.readdirplus = on_readdirplus,
	};
	char option[] = "-odefault_permissions", *words[] = {argv[0], option};
	struct fuse_args arguments = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
	struct fuse_session *session = fuse_session_new(&arguments, &ops, sizeof(ops), NULL);

	list_init(&root.children);
	if (argc != 2 || !session || fuse_session_mount(session, argv[1]))
		return EXIT_FAILURE;
	serve(session);
	fuse_session_destroy(session);
	fuse_opt_free_args(&arguments);
	return EXIT_SUCCESS;
}
