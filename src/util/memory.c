#include "util/memory.h"

#include <stdlib.h>
#include <string.h>

#include "util/files.h"

#define TEXT_MAX (64 * KIB)

/* The rest of the first line that begins with `key`, for the caller to free, or NULL. */
static char *value_in(const char *directory, const char *name, const char *key)
{
	char *path = xasprintf("%s/%s", directory, name), *text = NULL, *value = NULL;
	size_t length;

	if (!read_file(path, TEXT_MAX, &text, &length)) {
		for (char *rest = text, *line; !value && (line = strsep(&rest, "\n"));)
			if (!strncmp(line, key, strlen(key)))
				value = xstrdup(line + strlen(key));
		free(text);
	}
	free(path);
	return value;
}

static uint64_t number_in(const char *directory, const char *name, const char *key,
                          uint64_t otherwise)
{
	char *value = value_in(directory, name, key), *end = NULL;
	uint64_t number = value ? strtoull(value, &end, 10) : 0;
	bool is_number = end != value;

	free(value);
	return is_number ? number : otherwise;
}

static uint64_t left_in_cgroup(const char *directory)
{
	uint64_t limit = MIN(number_in(directory, "memory.max", "", UINT64_MAX),
	                     number_in(directory, "memory.high", "", UINT64_MAX));

	if (limit == UINT64_MAX)
		return limit;

	uint64_t used = number_in(directory, "memory.stat", "anon ", 0) +
	                number_in(directory, "memory.stat", "shmem ", 0);

	return limit - MIN(limit, used);
}

uint64_t memory_available(void)
{
	uint64_t left = number_in("/proc", "meminfo", "MemAvailable:", 0) * KIB;
	char *group = value_in("/proc/self", "cgroup", "0::");

	for (char *slash = group; slash;) {
		char *directory = xasprintf("/sys/fs/cgroup%s", group);
		uint64_t in_group = left_in_cgroup(directory);

		left = MIN(left, in_group);
		free(directory);
		if ((slash = strrchr(group, '/')))
			*slash = '\0';
	}
	free(group);
	return left;
}
