/* What the programs' command lines share. */
#pragma once

#include <getopt.h>

#include "util/base.h"

#define EXIT_USAGE 2
#define USAGE_BAD '?'

/* getopt_long(), which returns USAGE_BAD after one line about an unknown or incomplete option.
 * `command` is what to add --help to. */
int usage_next_option(const char *command, int argc, char **argv, const char *letters,
                      const struct option *options);
/* Logs one line that points to --help, and returns EXIT_USAGE. */
int usage_error(const char *command, const char *format, ...) PRINTF_LIKE(2, 3);
/* Flushes stdout. Returns `status`, or EXIT_FAILURE, having said why, if output was lost. */
int usage_finish(int status);
