/* plaitfs mount and mount.plaitfs: everything that can be checked is checked, and then one process
 * connects, mounts, and serves the mount. */
#include <sys/stat.h>
#include <sys/vfs.h>

#include "cli/commands/background.h"
#include "cli/commands/command.h"
#include "cli/commands/serve.h"
#include "cli/control/mounts.h"
#include "cli/options.h"
#include "util/key/keyfile.h"

/* Asking the mount itself could hang, unless its process has ended. */
static bool is_dead(const struct mounted *mounted)
{
	struct failure ignored;
	struct statfs space;

	return mounted_is_ours(mounted) &&
	       mounted_call(mounted, json_pack("{ss}", "command", "status"), NULL, NULL,
	                    &ignored) == -ECONNREFUSED &&
	       statfs(mounted->directory, &space) && errno == ENOTCONN;
}

static int find_directory(const char *given, bool is_fake, char **directory,
                          struct failure *failure)
{
	struct mounts mounts;
	struct stat status;
	int error = mounts_read(&mounts, failure);

	if (error)
		return error;
	*directory = mounts_resolve(&mounts, given);

	const struct mounted *taken = mounts_at(&mounts, *directory);

	if (taken && !is_fake && is_dead(taken) && !unmount_lazily(taken))
		taken = NULL;

	char *real = taken ? NULL : realpath(*directory, NULL);

	if (taken)
		error = fail(failure, -EBUSY, "%s is already mounted on %s", taken->source,
		             *directory);
	else if (!real || stat(real, &status))
		error = fail(failure, -errno, "cannot mount on %s: %s", given, error_text(errno));
	else if (!S_ISDIR(status.st_mode))
		error = fail(failure, -ENOTDIR, "cannot mount on %s: it is not a directory", given);
	free(*directory);
	*directory = real;
	mounts_fini(&mounts);
	return error;
}

static int remount(const struct mounted *mounted, struct mount_config *config,
                   struct failure *failure)
{
	json_t *status;
	int error = mounted_call(mounted, json_pack("{ss}", "command", "status"), &status, NULL,
	                         failure);

	if (!error && !config->read_only &&
	    !strcmp(json_get_text(status, "cache"), cache_mode_name(CACHE_STATIC)))
		error = fail(failure, -EROFS, "%s has cache=static, so it stays read-only",
		             mounted->directory);
	if (!error && config->dev && !mounted->default_permissions)
		error = fail(failure, -EPERM, "%s has all_squash, so dev needs a new mount",
		             mounted->directory);

	bool read_only =
		config->read_only || json_is_true(json_object_get(status, "export_read_only"));

	json_decref(status);
	config->directory = mounted->directory;
	if (error || (error = mount_apply_flags(config, read_only, failure)))
		return error;
	return mounted_call(mounted,
	                    json_pack("{ss sb sb sb sb}", "command", "remount", "read_only",
	                              config->read_only, "sync", config->sync, "noatime",
	                              config->noatime, "nodiratime", config->nodiratime),
	                    NULL, NULL, failure);
}

static int run_remount(const struct invocation *invocation, struct mount_config *config)
{
	struct failure failure;
	struct mounts mounts;
	int error = mounts_select(&mounts, invocation->operands[1], false, &failure);

	/* mount.fuse adds these two unasked. */
	if (!error && !strcmp(invocation->name, FUSE_HELPER_NAME)) {
		config->suid &= mounts.all->suid;
		config->dev &= mounts.all->dev;
	}
	if (!error && !(invocation->flags & FLAG_FAKE))
		error = remount(mounts.all, config, &failure);
	mounts_fini(&mounts);
	return error ? command_failed(&failure) : EXIT_SUCCESS;
}

static int prepare(const struct invocation *invocation, struct options *options, char **directory)
{
	bool is_helper = !strcmp(invocation->name, mount_helper_command.name);
	struct failure failure;

	if (options_set_source(options, invocation->operands[0], &failure))
		return usage_error(invocation->name, "%s", failure.text);
	if (options_read_config(options, invocation->config, &failure))
		return command_failed(&failure);

	/* mount(8) says rw whenever its user did not say ro, so that must not undo client.conf. */
	bool stays_read_only = is_helper && options->mount.read_only;

	if (options_apply_list(options, invocation->options, invocation->flags & FLAG_SLOPPY,
	                       &failure))
		return usage_error(invocation->name, "%s", failure.text);
	if (options->remount)
		return run_remount(invocation, &options->mount);
	if (!strcmp(invocation->name, FUSE_HELPER_NAME))
		return usage_error(invocation->name,
		                   "to mount %s, use plaitfs mount, or the type plaitfs",
		                   invocation->operands[0]);
	options->mount.read_only |= stays_read_only;
	if (find_directory(invocation->operands[1], invocation->flags & FLAG_FAKE, directory,
	                   &failure))
		return command_failed(&failure);
	options->mount.directory = *directory;

	int error = keyfile_read(options->key_file, &options->mount.client.key, &failure);

	if (error == -ENOENT)
		failure_set(&failure, "%s; copy the server's key there", failure.text);
	if (error || options_finish(options, &failure))
		return command_failed(&failure);
	if (*options->left_out.text)
		log_warning("%s", options->left_out.text);
	return invocation->flags & FLAG_FAKE ? EXIT_SUCCESS : GO_ON;
}

static int run(const struct invocation *invocation)
{
	bool verbose = invocation->flags & FLAG_VERBOSE;
	struct options options;
	char *directory = NULL;
	int report_fd = -1;

	if (verbose)
		log_set_level(LOG_LEVEL_DEBUG);
	options_init(&options);

	int status = prepare(invocation, &options, &directory);

	for (unsigned i = 0; verbose && status <= 0 && i < options.mount.client.path_count; i++)
		log_info("path %s, with the key %s", options.paths[i].text, options.key_file);
	if (status == GO_ON && !(invocation->flags & FLAG_FOREGROUND))
		status = background_start(&report_fd);
	if (status == GO_ON)
		status = serve_mount(&options.mount, report_fd);
	options_fini(&options);
	free(directory);
	return status;
}

static const char details[] =
	"It returns once the mount works. Options, which client.conf may hold too:\n"
	"  path=URL             rdma://HOST[:PORT] or tcp://HOST[:PORT]; repeatable\n"
	"                       (default: HOST over TCP, and the addresses that it names)\n"
	"  key_file=FILE        the export's key\n"
	"  encrypt=yes          insist on encryption, whatever the server requires\n"
	"  policy=NAME          round-robin, min-inflight (default) or min-latency\n"
	"  lanes=N              threads, each with a connection on each path\n"
	"  heartbeat=TIME       how often to test an idle path (default: 200ms)\n"
	"  path_timeout=TIME    the silence after which a path is left (default: 800ms)\n"
	"  max_reconnects=N     failures before a path is given up (default: unlimited)\n"
	"  outage_timeout=TIME  when calls fail if no path is up (default: 0, never)\n"
	"  cache=MODE           auto (default), loose, none or static\n"
	"  tos=N                the traffic class, from 0 to 255, for lossless RoCE\n"
	"  ro, sync, noexec, allow_other and the like: see mount.plaitfs(8)\n";

const struct command mount_command = {
	.name = "mount",
	.operands = "HOST:/EXPORT[/SUBDIR] DIR",
	.summary = "Mount an export",
	.details = details,
	.example = "plaitfs mount store:/data /mnt/data -o path=rdma://ib0,path=rdma://ib1",
	.flags = FLAG_OPTIONS | FLAG_CONFIG | FLAG_FOREGROUND | FLAG_VERBOSE,
	.least_operands = 2,
	.most_operands = 2,
	.run = run,
};

const struct command mount_helper_command = {
	.name = "mount.plaitfs",
	.operands = "HOST:/EXPORT[/SUBDIR] DIR",
	.summary = "Mount an export, on behalf of mount(8)",
	.details = details,
	.example = "mount -t plaitfs store:/data /mnt/data -o noatime",
	.flags = FLAG_OPTIONS | FLAG_SLOPPY | FLAG_FAKE | FLAG_NO_MTAB | FLAG_TYPE | FLAG_VERBOSE,
	.least_operands = 2,
	.most_operands = 2,
	.run = run,
};
