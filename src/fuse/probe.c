#include "fuse/probe.h"

#include <fcntl.h>
#include <glob.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "client/cache/cache.h"

#define HIDDEN_DIRECTORY (UINT64_C(1) << 32) /* which is no node's number */
#define HIDDEN_NAME_LENGTH (FILE_NAME_MAX + 45)
#define FOR_EVER_S 1000000000
#define OVERFLOW_ID 65534 /* how the kernel shows an id that our user namespace lacks */
#define PROBE_NS NS_PER_S
#define LOOKUP_NS (50 * NS_PER_MS)
#define LOOK_EVERY_US 20

/* A thread that makes a call for a probe, which need not wait for it: the kernel sets the size and
 * then waits for pages, and a lookup waits for its directory. */
struct asker {
	struct work work;
	struct mount *mount;
	int fd;
	atomic_uint references;
	uint32_t tid;
	struct list link;
};

static pthread_mutex_t askers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list askers = {&askers, &askers};

static void asker_put(struct asker *asker)
{
	if (atomic_fetch_sub(&asker->references, 1) != 1)
		return;
	if (asker->fd >= 0)
		close(asker->fd);
	free(asker);
}

static void ask(struct work *work)
{
	struct asker *asker = container_of(work, struct asker, work);
	struct mount *mount = asker->mount;
	struct statx stat;

	asker->tid = (uint32_t)gettid();
	pthread_mutex_lock(&askers_lock);
	list_append(&askers, &asker->link);
	pthread_mutex_unlock(&askers_lock);
	statx(asker->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &stat);
	cache_thread_is_back(mount->client, asker->tid);
	pthread_mutex_lock(&askers_lock);
	list_remove(&asker->link);
	pthread_mutex_unlock(&askers_lock);
	asker_put(asker);
	mount->probes--;
}

static struct asker *start_asker(struct mount *mount, void (*run)(struct work *), int fd)
{
	struct asker *asker = xmalloc(sizeof(*asker));

	*asker = (struct asker){
		.work = {.run = run, .slow = true}, .mount = mount, .fd = fd, .references = 2};
	mount->probes++;
	workers_submit(mount->invalidators, &asker->work);
	return asker;
}

/* It sends no request. */
static bool stat_as_cached(const struct mount *mount, int fd, struct statx *stat)
{
	return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, stat) &&
	       makedev(stat->stx_dev_major, stat->stx_dev_minor) == mount->device;
}

static void name_hidden_directory(char name[HIDDEN_NAME_LENGTH + 1])
{
	snprintf(name, HIDDEN_NAME_LENGTH + 1, "%0*d", HIDDEN_NAME_LENGTH, 0);
}

char *probe_hidden_path(const struct mount *mount, const struct node *node)
{
	char name[HIDDEN_NAME_LENGTH + 1];

	name_hidden_directory(name);
	return xasprintf("%s/%s/%llu", mount->directory, name,
	                 (unsigned long long)node_number(node));
}

void probe_forget(const struct mount *mount, const struct node *node)
{
	char name[24];

	snprintf(name, sizeof(name), "%llu", (unsigned long long)node_number(node));
	fuse_lowlevel_notify_inval_entry(mount->session, HIDDEN_DIRECTORY, name, strlen(name));
}

static void open_hidden_directory(struct work *work)
{
	struct asker *asker = container_of(work, struct asker, work);
	struct mount *mount = asker->mount;
	char name[HIDDEN_NAME_LENGTH + 1];
	struct statx stat;
	int top = open(mount->directory, O_PATH | O_CLOEXEC);

	name_hidden_directory(name);
	if (top >= 0 && stat_as_cached(mount, top, &stat))
		asker->fd = openat(top, name, O_PATH | O_CLOEXEC);
	if (top >= 0)
		close(top);
	cache_thread_is_back(mount->client, (uint32_t)gettid());
	asker_put(asker);
	mount->probes--;
}

/* To open or stat another's descriptor would keep its file system busy. */
static bool shows_inode(const char *info_path, uint64_t ino)
{
	char info[256] = "", line[32];
	int fd = open(info_path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	(void)!read(fd, info, sizeof(info) - 1);
	close(fd);
	snprintf(line, sizeof(line), "\nino:\t%llu\n", (unsigned long long)ino);
	return strstr(info, line);
}

int probe_open_as_programs_have_it(const struct mount *mount, const struct node *node,
                                   bool writable)
{
	glob_t infos = {0};
	int fd = -1;

	glob("/proc/[1-9]*/fdinfo/*", GLOB_NOSORT, NULL, &infos);
	for (size_t i = 0; fd < 0 && i < infos.gl_pathc; i++) {
		char *path = infos.gl_pathv[i], *suffix = strstr(path, "info");
		struct statx stat;

		if (!shows_inode(path, node->ino))
			continue;
		memmove(suffix, suffix + 4, strlen(suffix + 4) + 1);
		/* Such a link has the mode with which its file was opened. */
		if (writable && (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_MODE, &stat) ||
		                 !(stat.stx_mode & S_IWUSR)))
			continue;
		fd = open(path, O_PATH | O_CLOEXEC);
		if (fd >= 0 && !(stat_as_cached(mount, fd, &stat) && stat.stx_ino == node->ino)) {
			close(fd);
			fd = -1;
		}
	}
	globfree(&infos);
	return fd < 0 ? -ENOENT : fd;
}

static bool await_asker(const struct asker *asker, uint64_t timeout_ns)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ns;

	while (asker->references > 1 && monotonic_ns() < deadline_ns)
		usleep(LOOK_EVERY_US);
	return asker->references == 1;
}

/* The mount's top directory can be locked by a link that waits for this very probe. */
static int open_node(struct mount *mount, const struct node *node, const char *name)
{
	struct asker *asker = start_asker(mount, open_hidden_directory, -1);
	bool has_ended = await_asker(asker, LOOKUP_NS);
	int fd = -ENOENT;

	if ((!has_ended || asker->fd < 0) && !mount->client->closing)
		fd = probe_open_as_programs_have_it(mount, node, false);
	if (fd < 0 && !await_asker(asker, PROBE_NS))
		fd = -ETIMEDOUT;
	else if (fd < 0 && asker->fd >= 0 &&
	         (fd = openat(asker->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)) < 0)
		fd = -errno;
	asker_put(asker);
	return fd;
}

static bool is_same_id(uint32_t shown, uint32_t id)
{
	return shown == id || shown == OVERFLOW_ID;
}

static bool lags(struct mount *mount, int fd, const struct attributes *known, uint64_t size)
{
	struct statx stat;

	return stat_as_cached(mount, fd, &stat) &&
	       (stat.stx_size > size || stat.stx_nlink < known->nlink ||
	        ((stat.stx_mode ^ known->mode) & ACCESSPERMS) ||
	        !is_same_id(stat.stx_uid, known->uid) || !is_same_id(stat.stx_gid, known->gid));
}

int probe_run(void *owner, struct node *node, const _Atomic uint64_t *size)
{
	struct mount *mount = owner;
	struct asker *asker = NULL;
	char name[24];
	bool is_lagging = false;

	snprintf(name, sizeof(name), "%llu", (unsigned long long)node_number(node));
	mount->probes++;

	int fd = open_node(mount, node, name);
	uint64_t deadline_ns = monotonic_ns() + PROBE_NS;

	for (struct attributes asked = {0}; fd >= 0 && monotonic_ns() < deadline_ns;) {
		struct attributes known = cache_attributes(mount->client, node);

		if (!(is_lagging = lags(mount, fd, &known, *size)))
			break;
		/* The kernel ignores an answer that crosses another, so it may have to ask again.
		 * And an asker that waits for a page cannot learn of newer rights or links. */
		if (asker &&
		    (asker->references == 1 || asked.mode != known.mode || asked.uid != known.uid ||
		     asked.gid != known.gid || asked.nlink != known.nlink)) {
			asker_put(asker);
			asker = NULL;
		}
		if (!asker)
			asker = start_asker(mount, ask, fcntl(fd, F_DUPFD_CLOEXEC, 0));
		asked = known;
		usleep(LOOK_EVERY_US);
	}
	if (asker)
		asker_put(asker);
	if (fd >= 0) {
		close(fd);
		probe_forget(mount, node);
	}
	cache_thread_is_back(mount->client, (uint32_t)gettid());
	mount->probes--;
	return fd < 0 ? fd : is_lagging ? -ETIMEDOUT : 0;
}

static bool is_ours(const struct fuse_in_header *header)
{
	return header->pid && !tgkill(getpid(), (pid_t)header->pid, 0);
}

static void reply(struct kernel_reader *reader, const struct fuse_in_header *header, int error,
                  const void *body, size_t size)
{
	struct fuse_out_header out = {(uint32_t)(sizeof(out) + size), error, header->unique};
	struct iovec parts[] = {{&out, sizeof(out)}, {(void *)body, size}};

	(void)!writev(reader->device.fd, parts, ARRAY_SIZE(parts));
}

/* For an asker's request. If the size changes after this, the kernel ignores our answer. */
static bool find_kernel_size(const struct mount *mount, uint32_t tid, uint64_t *size)
{
	struct statx stat;
	int fd = -1;

	pthread_mutex_lock(&askers_lock);
	list_for_each(asker, &askers, struct asker, link)
		fd = asker->tid == tid ? asker->fd : fd;
	pthread_mutex_unlock(&askers_lock);
	if (fd < 0 || !stat_as_cached(mount, fd, &stat))
		return false;
	*size = stat.stx_size;
	return true;
}

/* With no grant, so only what the kernel uses unasked matters. */
static struct fuse_attr describe(struct client *client, struct node *node,
                                 const struct fuse_in_header *header, uint64_t kernel_size)
{
	struct attributes known = {.size = kernel_size};

	cache_answer_probe(client, node, header->opcode == FUSE_LOOKUP, header->pid, &known);
	return (struct fuse_attr){.ino = known.ino,
	                          .size = known.size,
	                          .mode = known.mode,
	                          .nlink = known.nlink,
	                          .uid = known.uid,
	                          .gid = known.gid,
	                          .rdev = (uint32_t)known.rdev,
	                          .atime = (uint64_t)known.atime.tv_sec,
	                          .mtime = (uint64_t)known.mtime.tv_sec,
	                          .ctime = (uint64_t)known.ctime.tv_sec};
}

static struct fuse_attr describe_hidden_directory(const struct fuse_in_header *header)
{
	return (struct fuse_attr){
		.mode = S_IFDIR | S_IXUSR, .nlink = 2, .uid = header->uid, .gid = header->gid};
}

static void answer_in_hidden_directory(struct kernel_reader *reader,
                                       const struct fuse_in_header *header)
{
	struct fuse_attr_out self = {.attr_valid = FOR_EVER_S,
	                             .attr = describe_hidden_directory(header)};
	struct mount *mount = reader->mount;
	struct node *node =
		header->opcode == FUSE_LOOKUP && is_ours(header)
			? node_find(mount->client, strtoull((char *)(header + 1), NULL, 10))
			: NULL;

	if (header->opcode == FUSE_GETATTR)
		reply(reader, header, 0, &self, sizeof(self));
	else if (!node)
		reply(reader, header, -ENOENT, NULL, 0);
	if (!node)
		return;

	struct fuse_entry_out entry = {.nodeid = node_number(node),
	                               .generation = node_generation(node),
	                               .attr = describe(mount->client, node, header, 0)};

	/* So that the kernel ignores these attributes, and the worker waits for no page. */
	fuse_lowlevel_notify_inval_inode(mount->session, entry.nodeid, -1, 0);
	reply(reader, header, 0, &entry, sizeof(entry));
	node_put(mount->client, node);
}

bool probe_answer(struct kernel_reader *reader, const struct fuse_in_header *header)
{
	struct fuse_entry_out hidden = {.nodeid = HIDDEN_DIRECTORY,
	                                .entry_valid = FOR_EVER_S,
	                                .attr_valid = FOR_EVER_S,
	                                .attr = describe_hidden_directory(header)};

	if (header->nodeid == HIDDEN_DIRECTORY && header->opcode != FUSE_FORGET) {
		answer_in_hidden_directory(reader, header);
		return true;
	}
	if (!reader->mount->probes || !reader->node)
		return false;
	if (header->opcode == FUSE_LOOKUP && strlen((char *)(header + 1)) == HIDDEN_NAME_LENGTH &&
	    is_ours(header)) {
		reply(reader, header, 0, &hidden, sizeof(hidden));
		return true;
	}

	uint64_t size;

	if (header->opcode == FUSE_GETATTR && find_kernel_size(reader->mount, header->pid, &size)) {
		struct fuse_attr_out out = {
			.attr = describe(reader->mount->client, reader->node, header, size)};

		reply(reader, header, 0, &out, sizeof(out));
		return true;
	}
	return false;
}
