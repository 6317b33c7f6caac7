/* The commands of plaitfs, a file each. They return the exit status. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/text/usage.h"

#define GO_ON (-1)

/* What a command may accept beyond --help and --version. */
enum flag {
	FLAG_JSON = BIT(0),
	FLAG_OPTIONS = BIT(1),
	FLAG_CONFIG = BIT(2),
	FLAG_FOREGROUND = BIT(3),
	FLAG_VERBOSE = BIT(4),
	FLAG_FORCE = BIT(5),
	FLAG_LAZY = BIT(6),
	FLAG_INTERVAL = BIT(7),
	FLAG_COUNT = BIT(8),
	FLAG_OUTPUT = BIT(9),
	FLAG_BAN = BIT(10),
	FLAG_SIZE = BIT(11),
	FLAG_TIME = BIT(12),
	FLAG_SERVER = BIT(13),
	/* From mount(8), to its helper. */
	FLAG_SLOPPY = BIT(14),
	FLAG_FAKE = BIT(15),
	FLAG_NO_MTAB = BIT(16),
	FLAG_TYPE = BIT(17),
};

/* A command line, taken apart. */
struct invocation {
	char name[32];  /* such as "plaitfs mount" */
	unsigned flags; /* those given */
	char *options;  /* every -o, joined with commas */
	const char *config, *interval, *count, *output, *size, *time;
	char **operands; /* ends with NULL */
	int operand_count;
};

struct command {
	const char *name;
	const char *operands; /* as the usage line shows them */
	const char *summary;
	const char *details; /* may be NULL */
	const char *example;
	unsigned flags;
	int least_operands, most_operands;
	int (*run)(const struct invocation *invocation);
};

extern const struct command bench_command, clients_command, doctor_command, evict_command,
	exports_command, keygen_command, metrics_command, mount_command, mount_helper_command,
	path_command, quota_command, set_command, status_command, top_command, umount_command,
	upgrade_command;

struct mounted;
int unmount_lazily(const struct mounted *mounted);

/* Parses the arguments after argv[0] and runs the command, under the name in `invocation`. */
int command_run(const struct command *command, struct invocation *invocation, int argc,
                char **argv);
/* Logs the failure and returns EXIT_FAILURE. */
int command_failed(const struct failure *failure);
int command_print_version(void);

/* The invocation's name when mount.fuse runs us, as it does to remount the type fuse.plaitfs. */
#define FUSE_HELPER_NAME "plaitfs"
