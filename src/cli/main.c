/* plaitfs, which is also mount.plaitfs. */
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands/command.h"
#include "cli/commands/serve.h"
#include "cli/control/successor.h"
#include "util/text/spelling.h"

/* mount(8) has exit statuses of its own. */
#define MOUNT_EXIT_USAGE 1
#define MOUNT_EXIT_FAILURE 32

static const struct command *const commands[] = {
	&keygen_command,  &mount_command,   &umount_command,  &status_command, &top_command,
	&quota_command,   &exports_command, &path_command,    &set_command,    &doctor_command,
	&clients_command, &evict_command,   &metrics_command, &bench_command,  &upgrade_command,
};

static void print_help(FILE *out)
{
	fputs("Usage: plaitfs COMMAND [ARGUMENT]...\n"
	      "Mount a directory from another machine over every RDMA rail.\n\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\nEach command has --help and --version. The server is plaitfsd.\n\n"
	      "Example:\n  plaitfs mount store:/data /mnt/data\n",
	      out);
}

static int run_named(int argc, char **argv)
{
	struct spelling spelling = {.word = argv[0]};
	struct invocation invocation = {0};

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[0], commands[i]->name)) {
			snprintf(invocation.name, sizeof(invocation.name), "plaitfs %s", argv[0]);
			return command_run(commands[i], &invocation, argc, argv);
		}
		spelling_consider(&spelling, commands[i]->name);
	}
	if (argv[0][0] == '-')
		return usage_error("plaitfs", "the command comes first, before %s", argv[0]);
	return usage_error("plaitfs", "unknown command '%s'%s", argv[0],
	                   spelling_hint(&spelling, "").text);
}

static int run_as_helper(int argc, char **argv)
{
	struct invocation invocation = {.name = "mount.plaitfs"};
	int status = command_run(&mount_helper_command, &invocation, argc, argv);

	return status == EXIT_USAGE ? MOUNT_EXIT_USAGE : status ? MOUNT_EXIT_FAILURE : 0;
}

static int run(int argc, char **argv)
{
	if (successor_is_wanted())
		return serve_inherited_mount();
	if (argc > 0 && !strcmp(basename(argv[0]), "mount.plaitfs"))
		return run_as_helper(argc, argv);
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V"))
		return command_print_version();
	if (!strcmp(argv[1], "help") && argc > 2)
		return run_named(2, (char *[]){argv[2], (char[]){"--help"}, NULL});
	if (!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	if (strstr(argv[1], ":/"))
		return command_run(&mount_helper_command,
		                   &(struct invocation){.name = FUSE_HELPER_NAME}, argc, argv);
	return run_named(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	log_init("plaitfs");
	setlocale(LC_CTYPE, "");
	return usage_finish(run(argc, argv));
}
