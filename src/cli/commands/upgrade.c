/* plaitfs upgrade. Each mount's own process does the work: see control/successor.h. */
#include <stdio.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "cli/control/mounts.h"

#define LOOK_EVERY_US 20000
#define PATIENCE_NS (180 * NS_PER_S)

static int ask(const struct mounted *mounted, const char *command, json_t **reply,
               struct failure *failure)
{
	return mounted_call(mounted, json_pack("{ss}", "command", command), reply, NULL, failure);
}

/* It answers nothing while its calls finish. */
static int await_outcome(const struct mounted *mounted, json_t **status, struct failure *failure)
{
	for (uint64_t deadline_ns = monotonic_ns() + PATIENCE_NS; monotonic_ns() < deadline_ns;) {
		json_decref(*status);
		usleep(LOOK_EVERY_US);

		int error = ask(mounted, "status", status, failure);

		if (error ? error != -ETIMEDOUT
		          : !json_is_true(json_object_get(*status, "upgrading")))
			return error;
	}
	return fail(failure, -ETIMEDOUT,
	            "%s: the upgrade has not ended; plaitfs status shows its version",
	            mounted->directory);
}

static int upgrade(const struct mounted *mounted, json_t **status, struct failure *failure)
{
	char before[32], directory[1024];
	int error = ask(mounted, "status", status, failure);

	if (error)
		return error;
	text_escape(before, sizeof(before), json_get_text(*status, "version"));
	if (!*before)
		return fail(failure, -ENOTSUP,
		            "%s was mounted by release 0.1.0, which cannot hand over a mount: "
		            "upgrade the server, then unmount and mount again",
		            mounted->directory);
	if ((error = ask(mounted, "upgrade", NULL, failure)) ||
	    (error = await_outcome(mounted, status, failure)))
		return error;
	if (*json_get_text(*status, "upgrade_problem"))
		return fail(failure, -EIO, "%s goes on with %s: %s", mounted->directory, before,
		            json_get_text(*status, "upgrade_problem"));

	char after[sizeof(before)];

	printf("%s: upgraded from %s to %s\n",
	       text_escape(directory, sizeof(directory), mounted->directory), before,
	       text_escape(after, sizeof(after), json_get_text(*status, "version")));
	return 0;
}

static int run(const struct invocation *invocation)
{
	const char *directory = invocation->operands[0];
	struct failure failure;
	struct mounts mounts;
	int error = mounts_select(&mounts, directory, true, &failure);
	int result = error ? command_failed(&failure) : EXIT_SUCCESS;

	for (size_t i = 0; !error && i < mounts.count; i++) {
		json_t *status = NULL;

		if ((directory || mounted_is_ours(&mounts.all[i])) &&
		    upgrade(&mounts.all[i], &status, &failure))
			result = command_failed(&failure);
		json_decref(status);
	}
	mounts_fini(&mounts);
	return result;
}

const struct command upgrade_command = {
	.name = "upgrade",
	.operands = "[DIR]",
	.summary = "Hand a running mount, or all of them, to the newly installed program",
	.details = "Programs pause for a moment, and keep their files and locks. If the new\n"
		   "program cannot take over, the old one goes on.\n",
	.example = "plaitfs upgrade /mnt/data",
	.most_operands = 1,
	.run = run,
};
