#include "server/fs/export.h"

#include <stdlib.h>
#include <sys/statvfs.h>

#include "server/fs/fd.h"

static void derive_seal(struct export *export, const struct key *secret)
{
	size_t size = 64 + strlen(export->name);
	struct writer writer = writer_of(xmalloc(size), size);

	write_text(&writer, "handle");
	write_u64(&writer, export->root.id.ino);
	write_u64(&writer, export->root.id.stamp);
	write_bytes(&writer, export->name, strlen(export->name));
	key_mac(secret, writer.start, writer.length, export->seal.bytes);
	free(writer.start);
}

static int examine(struct export *export, const char *directory, struct statx *stat)
{
	int error;

	export->fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (export->fd < 0)
		return -errno;
	if ((error = stat_fd(export->fd, stat)) ||
	    (error = volume_probe(&export->volume, export->fd, stat)))
		return error;
	return volume_identify(&export->volume, export->fd, "", stat, &export->root);
}

int export_open(const struct export_settings *settings, const struct key *secret,
                struct descriptors *descriptors, struct name_cache *name_cache, struct export **out,
                struct failure *failure)
{
	static _Atomic uint64_t last_serial;
	struct export *export = xcalloc(1, sizeof(*export));
	struct statx stat = {0};

	export->references = 1;
	export->serial = ++last_serial;
	export->name = xstrdup(settings->name);
	export->path = xasprintf("/%s", settings->name);
	export->directory = xstrdup(settings->directory);
	export->descriptors = descriptors;
	export->name_cache = name_cache;

	int error = examine(export, settings->directory, &stat);

	ancestry_init(&export->ancestry, export->root.id.ino, &export->volume);
	if (error)
		failure_set(failure, "cannot export %s: %s", settings->directory,
		            error_text(error));
	else if (settings->require_mountpoint && !(stat.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		error = fail(
			failure, -ENODEV,
			"cannot export %s: nothing is mounted there, and require_mountpoint is "
			"set; mount its disk first",
			settings->directory);
	if (error) {
		export_put(export);
		return error;
	}
	derive_seal(export, secret);

	int probe = export->root.kernel_length ? export_open_by_handle(export, &export->root) : -1;

	export->reopens_by_handle = probe >= 0;
	fd_close(probe);
	*out = export;
	return 0;
}

struct export *export_get(struct export *export)
{
	export->references++;
	return export;
}

void export_put(struct export *export)
{
	if (export && atomic_fetch_sub(&export->references, 1) == 1) {
		ancestry_fini(&export->ancestry);
		fd_close(export->fd);
		free(export->name);
		free(export->path);
		free(export->directory);
		free(export);
	}
}

bool export_equal(const struct export *a, const struct export *b)
{
	return secret_equal(&a->seal, &b->seal, sizeof(a->seal)) &&
	       volume_equal(&a->volume, &b->volume);
}

int export_open_by_handle(const struct export *export, const struct handle *handle)
{
	union kernel_handle kernel;

	kernel.head.handle_type = handle->kernel_type;
	kernel.head.handle_bytes = handle->kernel_length;
	memcpy(kernel.head.f_handle, handle->kernel_bytes, handle->kernel_length);
	return checked(open_by_handle_at(export->fd, &kernel.head, O_PATH | O_CLOEXEC));
}

static void measure(struct work *work)
{
	struct export *export = container_of(work, struct export, measure);
	struct statvfs space;

	if (!fstatvfs(export->fd, &space)) {
		export->size_bytes = (uint64_t)space.f_blocks * space.f_frsize;
		export->available_bytes = (uint64_t)space.f_bavail * space.f_frsize;
		export->files = space.f_files;
		export->available_files = space.f_favail;
	}
	export->is_measuring = false;
	export_put(export);
}

void export_measure(struct export *export, struct workers *workers)
{
	if (atomic_exchange(&export->is_measuring, true))
		return;
	export_get(export)->measure = (struct work){.run = measure};
	workers_submit(workers, &export->measure);
}
