#include "cli/commands/command.h"

#include <stdio.h>
#include <string.h>

#include "util/files.h"

#define LONG_ONLY 256

static const struct flag_info {
	unsigned flag;
	int letter;
	const char *name, *value, *help;
} flags[] = {
	{FLAG_OPTIONS, 'o', "options", "LIST", "mount options, separated by commas"},
	{FLAG_CONFIG, 'c', "config", "FILE", "read FILE in place of client.conf"},
	{FLAG_FOREGROUND, 'f', "foreground", NULL, "stay in the foreground, and log to stderr"},
	{FLAG_FORCE, 'f', "force", NULL, "fail the calls that are waiting, and unmount at once"},
	{FLAG_LAZY, 'l', "lazy", NULL, "detach now, and finish when the last file is closed"},
	{FLAG_INTERVAL, 'i', "interval", "TIME", "the time between updates (default: 1s)"},
	{FLAG_COUNT, 'n', "count", "N", "stop after N updates"},
	{FLAG_OUTPUT, LONG_ONLY, "output", "FILE", "replace FILE in one step, and print nothing"},
	{FLAG_BAN, LONG_ONLY + 1, "ban", NULL, "refuse this mount from now on"},
	{FLAG_SIZE, LONG_ONLY + 3, "size", "SIZE", "the size of the large file (default: 1G)"},
	{FLAG_TIME, LONG_ONLY + 4, "time", "TIME", "the most for each figure (default: 3s)"},
	{FLAG_SERVER, LONG_ONLY + 5, "server", NULL, "on a server, show who keeps it busy"},
	{FLAG_JSON, LONG_ONLY + 2, "json", NULL, "print JSON"},
	{FLAG_SLOPPY, 's', "sloppy", NULL, "skip unknown options"},
	{FLAG_FAKE, 'f', "fake", NULL, "check the options and the key file, and mount nothing"},
	{FLAG_NO_MTAB, 'n', "no-mtab", NULL, "accepted for mount(8)"},
	{FLAG_TYPE, 't', "type", "TYPE", "accepted for mount(8)"},
	{FLAG_VERBOSE, 'v', "verbose", NULL, "say more"},
	{0, 'h', "help", NULL, "print this help"},
	{0, 'V', "version", NULL, "print the version"},
};

static bool accepts(const struct command *command, const struct flag_info *info)
{
	return !info->flag || command->flags & info->flag;
}

static int print_help(const struct command *command, const char *name)
{
	printf("Usage: %s [OPTION]...%s%s\n%s.\n\n", name, *command->operands ? " " : "",
	       command->operands, command->summary);
	if (command->details)
		printf("%s\n", command->details);
	for (const struct flag_info *info = flags; info < flags + ARRAY_SIZE(flags); info++) {
		char letter[] = {'-', (char)info->letter, ',', '\0'}, word[32];

		snprintf(word, sizeof(word), "--%s %s", info->name, info->value ? info->value : "");
		if (accepts(command, info))
			printf("  %3s %-17s%s\n", info->letter < LONG_ONLY ? letter : "", word,
			       info->help);
	}
	printf("\nExample:\n  %s\n", command->example);
	return EXIT_SUCCESS;
}

int command_print_version(void)
{
	puts(PACKAGE_STRING);
	return EXIT_SUCCESS;
}

static void take_flag(struct invocation *invocation, unsigned flag)
{
	invocation->flags |= flag;
	if (flag == FLAG_OPTIONS) {
		char *earlier = invocation->options;

		invocation->options = xasprintf("%s,%s", earlier ? earlier : "", optarg);
		free(earlier);
	} else if (flag == FLAG_CONFIG) {
		invocation->config = optarg;
	} else if (flag == FLAG_INTERVAL) {
		invocation->interval = optarg;
	} else if (flag == FLAG_COUNT) {
		invocation->count = optarg;
	} else if (flag == FLAG_OUTPUT) {
		invocation->output = optarg;
	} else if (flag == FLAG_SIZE) {
		invocation->size = optarg;
	} else if (flag == FLAG_TIME) {
		invocation->time = optarg;
	}
}

static int parse_flags(const struct command *command, struct invocation *invocation, int argc,
                       char **argv)
{
	struct option options[ARRAY_SIZE(flags) + 1] = {0}, *option = options;
	char letters[2 * ARRAY_SIZE(flags) + 1] = "", *letter = letters;
	const struct flag_info *info, *end = flags + ARRAY_SIZE(flags);
	int found;

	for (info = flags; info < end; info++) {
		if (!accepts(command, info))
			continue;
		*option++ = (struct option){info->name, info->value != NULL, NULL, info->letter};
		if (info->letter < LONG_ONLY)
			*letter++ = (char)info->letter;
		if (info->letter < LONG_ONLY && info->value)
			*letter++ = ':';
	}
	while ((found = usage_next_option(invocation->name, argc, argv, letters, options)) != -1) {
		if (found == USAGE_BAD)
			return EXIT_USAGE;
		if (found == 'h')
			return print_help(command, invocation->name);
		if (found == 'V')
			return command_print_version();
		for (info = flags; info < end; info++)
			if (info->letter == found && accepts(command, info))
				take_flag(invocation, info->flag);
	}
	return GO_ON;
}

static int take_operands(const struct command *command, struct invocation *invocation, int argc,
                         char **argv)
{
	invocation->operands = argv + optind;
	invocation->operand_count = argc - optind;
	if (invocation->operand_count < command->least_operands)
		return usage_error(invocation->name, "expected %s", command->operands);
	if (invocation->operand_count > command->most_operands)
		return usage_error(invocation->name, "unexpected argument '%s'",
		                   invocation->operands[command->most_operands]);
	for (int i = 0; i < invocation->operand_count; i++)
		if (!*invocation->operands[i])
			return usage_error(invocation->name, "an argument is empty");
	return GO_ON;
}

int command_run(const struct command *command, struct invocation *invocation, int argc, char **argv)
{
	int status = parse_flags(command, invocation, argc, argv);

	if (status == GO_ON)
		status = take_operands(command, invocation, argc, argv);
	if (status == GO_ON)
		status = command->run(invocation);
	free(invocation->options);
	return status;
}

int command_failed(const struct failure *failure)
{
	log_error("%s", failure->text);
	return EXIT_FAILURE;
}
