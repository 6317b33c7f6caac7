/* Feeds a fuzz target the files named, or else its corpus: each whole, and cut short in a few
 * places. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/fuzz.h"

#define INPUT_MAX MIB
#define CUTS 16

/* In memory of exactly that size, so that a sanitizer sees any read past the end. */
static void feed(const uint8_t *bytes, size_t size)
{
	uint8_t *input = xmalloc(MAX(size, 1));

	memcpy(input, bytes, size);
	LLVMFuzzerTestOneInput(input, size);
	free(input);
}

static bool replay(const char *path)
{
	static uint8_t bytes[INPUT_MAX];
	FILE *file = fopen(path, "rb");

	if (!file) {
		perror(path);
		return false;
	}

	size_t size = fread(bytes, 1, sizeof(bytes), file);

	fclose(file);
	fprintf(stderr, "replaying %s\n", path);
	feed(bytes, size);
	for (size_t cut = 0; cut < size; cut += size / CUTS + 1)
		feed(bytes, cut);
	return true;
}

static bool replay_all(char *const *paths, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!replay(paths[i]))
			return false;
	return true;
}

static bool replay_corpus(void)
{
	const char *top = getenv("srcdir");
	char pattern[PATH_MAX];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/tests/fuzz/corpus/%s/*", top ? top : ".",
	         program_invocation_short_name + strlen("fuzz_"));
	if (glob(pattern, 0, NULL, &found)) {
		fprintf(stderr, "nothing matches %s: set srcdir to the top of the tree\n", pattern);
		return false;
	}

	bool replayed = replay_all(found.gl_pathv, found.gl_pathc);

	globfree(&found);
	return replayed;
}

int main(int argc, char **argv)
{
	bool replayed = argc > 1 ? replay_all(argv + 1, (size_t)argc - 1) : replay_corpus();

	return replayed ? EXIT_SUCCESS : EXIT_FAILURE;
}
