#include "util/text/usage.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/text/spelling.h"

int usage_error(const char *command, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_error("%s (see %s --help)", text, command);
	return EXIT_USAGE;
}

int usage_next_option(const char *command, int argc, char **argv, const char *letters,
                      const struct option *options)
{
	char quiet_letters[32];

	snprintf(quiet_letters, sizeof(quiet_letters), ":%s", letters);

	int before = optind, found = getopt_long(argc, argv, quiet_letters, options, NULL);
	const char *word = argv[optind - 1];

	if (found == ':') {
		usage_error(command, "%s needs a value", word);
	} else if (found != '?') {
		return found;
	} else if (optind == before || strncmp(word, "--", 2)) {
		usage_error(command, "unknown option -%c", optopt);
	} else if (optopt) {
		usage_error(command, "%.*s takes no value", (int)strcspn(word, "="), word);
	} else {
		struct spelling spelling = {.word = word + 2};

		for (; options->name; options++)
			spelling_consider(&spelling, options->name);
		usage_error(command, "unknown option %s%s", word,
		            spelling_hint(&spelling, "--").text);
	}
	return USAGE_BAD;
}

int usage_finish(int status)
{
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	log_error("cannot write the output: %s", error_text(errno));
	return EXIT_FAILURE;
}
