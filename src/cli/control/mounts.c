#include "cli/control/mounts.h"

#include <libmount.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/files.h"

#define MOUNT_TABLE "/proc/self/mountinfo"
#define MOUNT_TYPE "fuse.plaitfs"
#define LINKS_MAX 40

static void add_mount(struct mounts *mounts, struct libmnt_fs *entry)
{
	const char *source = mnt_fs_get_source(entry);
	dev_t device = mnt_fs_get_devno(entry);
	char *owner = NULL;

	mnt_fs_get_option(entry, "user_id", &owner, NULL);
	mounts->all = xrealloc(mounts->all, (mounts->count + 1) * sizeof(*mounts->all));
	mounts->all[mounts->count++] = (struct mounted){
		.directory = xstrdup(mnt_fs_get_target(entry)),
		.source = xstrdup(source ? source : ""),
		.major = major(device),
		.minor = minor(device),
		.default_permissions = !mnt_fs_get_option(entry, "default_permissions", NULL, NULL),
		.allow_other = !mnt_fs_get_option(entry, "allow_other", NULL, NULL),
		.suid = mnt_fs_get_option(entry, "nosuid", NULL, NULL) != 0,
		.dev = mnt_fs_get_option(entry, "nodev", NULL, NULL) != 0,
		.owner = owner ? (uid_t)strtoul(owner, NULL, 10) : 0,
	};
}

/* libmount only parses here. Its searches canonicalise paths, and would hang with a mount. */
int mounts_read(struct mounts *mounts, struct failure *failure)
{
	struct libmnt_table *table = mnt_new_table();
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	int error = table && iterator ? mnt_table_parse_file(table, MOUNT_TABLE) : -ENOMEM;

	*mounts = (struct mounts){0};
	for (struct libmnt_fs *entry; !error && !mnt_table_next_fs(table, iterator, &entry);)
		if (!strcmp(mnt_fs_get_fstype(entry), MOUNT_TYPE))
			add_mount(mounts, entry);
	mnt_free_iter(iterator);
	mnt_unref_table(table);
	if (error)
		return fail(failure, error, "cannot read " MOUNT_TABLE ": %s", error_text(error));
	return 0;
}

static void mounted_fini(struct mounted *mounted)
{
	free(mounted->directory);
	free(mounted->source);
}

void mounts_fini(struct mounts *mounts)
{
	for (size_t i = 0; i < mounts->count; i++)
		mounted_fini(&mounts->all[i]);
	free(mounts->all);
}

/* The last one mounted is the one on top. */
static const struct mounted *mount_holding(const struct mounts *mounts, const char *path)
{
	for (size_t i = mounts->count; i--;) {
		size_t length = strlen(mounts->all[i].directory);

		if (!strncmp(path, mounts->all[i].directory, length) &&
		    (!path[length] || path[length] == '/'))
			return &mounts->all[i];
	}
	return NULL;
}

const struct mounted *mounts_at(const struct mounts *mounts, const char *directory)
{
	const struct mounted *mounted = mount_holding(mounts, directory);

	return mounted && !strcmp(mounted->directory, directory) ? mounted : NULL;
}

static void replace(char **text, char *fresh)
{
	free(*text);
	*text = fresh;
}

char *mounts_resolve(const struct mounts *mounts, const char *path)
{
	char *done = xstrdup(""), *pending = path_absolute(NULL, path), *rest = pending;
	char target[PATH_MAX];

	for (unsigned links = 0; rest;) {
		const char *name = strsep(&rest, "/");

		if (!strcmp(name, "..") && *done)
			*strrchr(done, '/') = '\0';
		if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
			continue;
		replace(&done, xasprintf("%s/%s", done, name));
		if (links == LINKS_MAX || mount_holding(mounts, done))
			continue;

		ssize_t length = readlink(done, target, sizeof(target));

		if (length <= 0)
			continue;
		links++;
		*(target[0] == '/' ? done : strrchr(done, '/')) = '\0';
		replace(&pending, xasprintf("%.*s/%s", (int)length, target, rest ? rest : ""));
		rest = pending;
	}
	free(pending);
	if (!*done)
		replace(&done, xstrdup("/"));
	return done;
}

static bool has_device(const struct mounted *all, size_t count, const struct mounted *wanted)
{
	for (size_t i = 0; i < count; i++)
		if (all[i].major == wanted->major && all[i].minor == wanted->minor)
			return true;
	return false;
}

int mounts_select(struct mounts *mounts, const char *path, bool inside, struct failure *failure)
{
	const struct mounted *chosen = NULL;
	int error = mounts_read(mounts, failure);
	size_t kept = 0;

	if (!error && path) {
		char *resolved = mounts_resolve(mounts, path);

		chosen = inside ? mount_holding(mounts, resolved) : mounts_at(mounts, resolved);
		if (!chosen)
			error = fail(failure, -ENOENT, "%s is not a plaitfs mount", resolved);
		free(resolved);
	}
	for (size_t i = 0; i < mounts->count; i++) {
		struct mounted *mounted = &mounts->all[i];

		if (path ? mounted == chosen : !has_device(mounts->all, kept, mounted))
			mounts->all[kept++] = *mounted;
		else
			mounted_fini(mounted);
	}
	mounts->count = kept;
	return error;
}

bool mounted_is_present(const struct mounted *mounted, bool anywhere)
{
	struct failure ignored;
	struct mounts now;
	bool found = false;

	mounts_read(&now, &ignored);
	for (size_t i = 0; i < now.count; i++)
		found |= now.all[i].major == mounted->major && now.all[i].minor == mounted->minor &&
		         (anywhere || !strcmp(now.all[i].directory, mounted->directory));
	mounts_fini(&now);
	return found;
}

void mounted_control_name(const struct mounted *mounted, char name[CONTROL_NAME_MAX])
{
	snprintf(name, CONTROL_NAME_MAX, "mount/%u:%u", mounted->major, mounted->minor);
}

int mounted_call(const struct mounted *mounted, json_t *request, json_t **reply, pid_t *pid,
                 struct failure *failure)
{
	struct control_address *addresses;
	char name[CONTROL_NAME_MAX];
	json_t *answer = NULL;
	int error = -ECONNREFUSED;

	mounted_control_name(mounted, name);

	size_t count = control_list(name, &addresses);

	for (size_t i = 0; i < count && error == -ECONNREFUSED; i++)
		error = control_call(&addresses[i], mounted->owner, request, &answer, pid, failure);
	free(addresses);
	json_decref(request);
	if (reply)
		*reply = answer;
	else
		json_decref(answer);
	if (error == -ECONNREFUSED && !mounted_is_present(mounted, false))
		failure_set(failure, "it has been unmounted");
	else if (error == -ECONNREFUSED)
		failure_set(failure,
		            "its process has ended, or is in another network namespace; "
		            "if it has ended, run: plaitfs umount %s",
		            mounted->directory);
	return error ? fail(failure, error, "%s: %s", mounted->directory, failure->text) : 0;
}

json_t *mounted_status(const struct mounted *mounted)
{
	struct failure failure;
	json_t *status;

	if (mounted_call(mounted, json_pack("{ss}", "command", "status"), &status, NULL, &failure))
		status = json_pack("{so}", "error", json_text(failure.text));
	json_set_text(status, "directory", mounted->directory);
	json_set_text(status, "source", mounted->source);
	return status;
}

bool mounted_is_ours(const struct mounted *mounted)
{
	return !geteuid() || mounted->owner == geteuid();
}

bool mounted_is_usable(const struct mounted *mounted)
{
	return mounted->allow_other || mounted_is_ours(mounted);
}

bool status_is_connected(const json_t *status)
{
	const json_t *path;
	size_t i;

	json_array_foreach(json_object_get(status, "paths"), i, path)
		if (!strcmp(json_get_text(path, "state"), "connected"))
			return true;
	return false;
}
