/* A mount's life: the kernel's mount, the threads that serve it, and the order in which they end.
 */
#include "fuse/mount.h"

#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuse/invalidator.h"
#include "fuse/negotiate.h"
#include "fuse/ops/ops.h"
#include "fuse/reader.h"
#include "util/log.h"

#define DRAIN_NS (3 * NS_PER_S)

/* While this thread mounts, libfuse's words become the failure instead of a line of their own. */
static _Thread_local struct failure *libfuse_failure;

PRINTF_LIKE(2, 0)
static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
	struct failure line;

	vsnprintf(line.text, sizeof(line.text), format, arguments);
	line.text[strcspn(line.text, "\n")] = '\0';
	if (libfuse_failure)
		*libfuse_failure = line;
	else
		log_warning("%s", line.text);
}

/* The caller frees the result. */
static char *kernel_options(const struct mount *mount, const struct mount_config *config)
{
	const struct {
		bool wanted;
		const char *option;
	} choices[] = {
		{true, "subtype=plaitfs"},
		/* A cached name never reaches the server, so the kernel must check too. */
		{!mount->client->kernel_skips_checks, "default_permissions"},
		{mount_is_read_only(mount) || config->client.cache == CACHE_STATIC, "ro"},
		{config->sync, "sync"},
		{config->dirsync, "dirsync"},
		{config->allow_other, "allow_other"},
		{config->suid, "suid"},
		{config->dev, "dev"},
		{config->noexec, "noexec"},
		{config->noatime, "noatime"},
	};
	char *options = NULL, source[NET_TARGET_MAX + URL_TEXT_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
		if (choices[i].wanted)
			REQUIRE(fuse_opt_add_opt(&options, choices[i].option) == 0);
	if (config->labels)
		REQUIRE(fuse_opt_add_opt(&options, config->labels) == 0);
	snprintf(source, sizeof(source), "fsname=%s", config->source);
	REQUIRE(fuse_opt_add_opt_escaped(&options, source) == 0);
	return options;
}

int mount_make_session(struct mount *mount, const char *options, const char *where,
                       struct failure *failure)
{
	char program[] = "plaitfs", flag[] = "-o", *words[] = {program, flag, xstrdup(options)};
	struct fuse_args arguments = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
	struct failure cause = {"fusermount3 refused"};
	struct fuse_lowlevel_ops ops = {0};

	negotiate_ops_add(&ops);
	name_ops_add(&ops);
	attribute_ops_add(&ops);
	directory_ops_add(&ops);
	file_ops_add(&ops);
	lock_ops_add(&ops);
	ring_ops_add(&ops);

	fuse_set_log_func(log_for_libfuse);
	libfuse_failure = &cause;
	mount->session = fuse_session_new(&arguments, &ops, sizeof(ops), mount);
	mount->mounted = mount->session && !fuse_session_mount(mount->session, where);
	libfuse_failure = NULL;
	fuse_opt_free_args(&arguments);
	free(words[2]);
	if (!mount->mounted)
		return fail(failure, -EIO, "cannot mount on %s: %s", mount->directory, cause.text);
	return 0;
}

struct mount *mount_allocate(void)
{
	struct mount *mount = xcalloc(1, sizeof(*mount));

	mount->inherited_fd = -1;
	sem_init(&mount->woken, 0, 0);
	sem_init(&mount->paused, 0, 0);
	sem_init(&mount->released, 0, 0);
	list_init(&mount->waiters);
	return mount;
}

int mount_apply_flags(const struct mount_config *config, bool read_only, struct failure *failure)
{
	unsigned long flags = MS_REMOUNT | (read_only ? MS_RDONLY : 0) |
	                      (config->sync ? MS_SYNCHRONOUS : 0) | (config->suid ? 0 : MS_NOSUID) |
	                      (config->dev ? 0 : MS_NODEV) | (config->noexec ? MS_NOEXEC : 0) |
	                      (config->noatime ? MS_NOATIME : MS_RELATIME) |
	                      (config->nodiratime ? MS_NODIRATIME : 0) |
	                      (config->nosymfollow ? MS_NOSYMFOLLOW : 0);

	if (!mount(NULL, config->directory, NULL, flags, NULL))
		return 0;
	return fail(failure, -errno, "cannot set the options of %s: %s", config->directory,
	            errno == EPERM   ? "remount and nosymfollow are for root"
	            : errno == EBUSY ? "a file there is open for writing"
	                             : error_text(errno));
}

void mount_follow_flags(struct mount *mount, const struct mount_config *config)
{
	mount->read_only = config->read_only;
	mount->shows_export_read_only = !config->read_only && mount_is_read_only(mount);
	mount->sync = config->sync;
	mount->spares_atime = config->noatime || config->read_only;
	mount->spares_directory_atime = mount->spares_atime || config->nodiratime;
}

int mount_new(const struct mount_config *config, struct mount **out, struct failure *failure)
{
	struct stat stat_buffer;
	int error = stat(config->directory, &stat_buffer) ? -errno
	            : S_ISDIR(stat_buffer.st_mode)        ? 0
	                                                  : -ENOTDIR;

	if (error)
		return fail(failure, error, "cannot mount on %s: %s", config->directory,
		            error_text(error));

	struct mount *mount = mount_allocate();

	mount->directory = xstrdup(config->directory);
	mount->cache = config->client.cache;
	mount->ring_memory = config->ring_memory;
	error = client_new(&config->client, &mount->client, failure);
	if (!error) {
		mount_follow_flags(mount, config);

		char *options = kernel_options(mount, config);

		mount->io_max = client_io_max(mount->client);
		error = mount_make_session(mount, options, mount->directory, failure);
		free(options);
	}
	if (error) {
		mount_free(mount);
		return error;
	}
	*out = mount;
	return 0;
}

int mount_prepare(struct mount *mount, struct failure *failure)
{
	int error = negotiate(mount, failure);

	if (error)
		return error;
	if ((error = invalidator_start(mount)))
		return fail(failure, error, "cannot start a thread: %s", error_text(error));
	/* All before any starts, since each tells the others of interrupts. */
	mount->reader_count = client_lane_count(mount->client);
	mount->readers = xcalloc(mount->reader_count, sizeof(*mount->readers));
	for (unsigned i = 0; i < mount->reader_count; i++)
		reader_init(&mount->readers[i], mount, i);
	return 0;
}

int mount_start(struct mount *mount, struct failure *failure)
{
	struct stat root;
	struct rings *rings;
	int error = mount_prepare(mount, failure);

	if (error)
		return error;
	for (unsigned i = 0; !error && i < mount->reader_count; i++)
		error = reader_start(&mount->readers[i]);
	if (!error && stat(mount->directory, &root))
		error = -errno;
	if (!error)
		error = rings_new(mount->client, root.st_dev, mount->ring_memory, &rings);
	if (error)
		return fail(failure, error, "the mount at %s does not work: %s", mount->directory,
		            error_text(error));
	mount->device = root.st_dev;
	mount->rings = rings;
	negotiate_read_ahead(root.st_dev);
	return 0;
}

bool mount_wait(struct mount *mount)
{
	semaphore_wait(&mount->woken);
	return mount->has_ended;
}

void mount_wake(struct mount *mount)
{
	sem_post(&mount->woken);
}

void mount_interrupt(struct mount *mount)
{
	mount->has_ended = true;
	mount_wake(mount);
}

/* libfuse unmounts only what it has mounted itself. */
static void unmount_inherited(struct mount *mount)
{
	char program[] = "fusermount3", lazily[] = "-uqz";
	struct pollfd device = {.fd = mount->inherited_fd};
	pid_t child;

	if (poll(&device, 1, 0)) /* The kernel has let go already. */
		return;
	fuse_session_destroy(mount->session);
	mount->session = NULL;
	if (!geteuid())
		umount2(mount->directory, MNT_DETACH | UMOUNT_NOFOLLOW);
	else if (!posix_spawnp(&child, program, NULL, NULL,
	                       (char *[]){program, lazily, mount->directory, NULL}, environ))
		waitpid(child, NULL, 0);
}

int mount_free(struct mount *mount)
{
	/* The invalidator may be waiting, in the kernel, for a reply. So calls are made to end
	 * first, and the readers go on reading until it has stopped. */
	size_t lost = mount->client ? client_close(mount->client, DRAIN_NS) : 0;

	if (lost)
		log_error("%s: unmounted with %zu written bytes that the server has not confirmed",
		          mount->directory, lost);
	invalidator_stop(mount);
	for (unsigned i = 0; i < mount->reader_count; i++)
		reader_stop(&mount->readers[i]);
	rings_free(mount->rings);
	if (mount->client)
		client_free(mount->client);
	if (mount->inherited_fd >= 0)
		unmount_inherited(mount);
	else if (mount->mounted)
		fuse_session_unmount(mount->session);
	if (mount->session)
		fuse_session_destroy(mount->session);
	sem_destroy(&mount->woken);
	sem_destroy(&mount->paused);
	sem_destroy(&mount->released);
	free(mount->readers);
	free(mount->directory);
	free(mount);
	return lost ? -EIO : 0;
}

struct client *mount_client(struct mount *mount)
{
	return mount->client;
}

const struct ring_stats *mount_ring_stats(struct mount *mount)
{
	return rings_stats(mount->rings);
}

dev_t mount_device(const struct mount *mount)
{
	return mount->device;
}

bool mount_has_ended(const struct mount *mount)
{
	return mount->has_ended;
}

bool mount_is_read_only(const struct mount *mount)
{
	return mount->read_only || (mount->client->attach_flags & RIGHTS_READ_ONLY);
}
