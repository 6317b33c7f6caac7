#include "cli/commands/command.h"
#include "util/key/keyfile.h"

static int run(const struct invocation *invocation)
{
	const char *given = invocation->operands[0];
	char *path = given ? xstrdup(given) : keyfile_default_path();
	struct failure failure;
	int status = keyfile_create(path, &failure) ? command_failed(&failure) : EXIT_SUCCESS;

	if (!status && !given)
		log_info("made the key %s", path);
	free(path);
	return status;
}

const struct command keygen_command = {
	.name = "keygen",
	.operands = "[FILE]",
	.summary = "Make a key, for a server and its clients to share",
	.details = "The file gets mode 0600, and an existing one is never replaced. With no\n"
		   "FILE, it is the default key. Copy it to the other machines, keeping its\n"
		   "mode.\n",
	.example = "plaitfs keygen /etc/plaitfs/key",
	.most_operands = 1,
	.run = run,
};
