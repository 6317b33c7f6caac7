#include "util/text/spelling.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define WORD_MAX 48

/* The fewest insertions, deletions, replacements and swaps that turn one into the other. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t rows = strnlen(a, WORD_MAX), columns = strnlen(b, WORD_MAX);
	size_t cost[WORD_MAX + 1][WORD_MAX + 1];

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			if (!i || !j) {
				cost[i][j] = i + j;
				continue;
			}

			bool differ = tolower((unsigned char)a[i - 1]) != b[j - 1];

			cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
			                 cost[i - 1][j - 1] + differ);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	}
	return cost[rows][columns];
}

void spelling_consider(struct spelling *spelling, const char *candidate)
{
	size_t distance = edit_distance(spelling->word, candidate);

	/* An abbreviation, such as "dir", is nearer than its missing letters make it. */
	if (strlen(spelling->word) >= 3 && strcasestr(candidate, spelling->word))
		distance = MIN(distance, 2);
	if (!spelling->nearest || distance < spelling->distance) {
		spelling->nearest = candidate;
		spelling->distance = distance;
	}
}

int spelling_choose(const char *what, const char *word, const char *const *names, size_t count,
                    struct failure *failure)
{
	struct spelling spelling = {.word = word};
	char choices[256] = "";

	for (size_t i = 0; i < count; i++) {
		size_t used = strlen(choices);

		if (!strcasecmp(word, names[i]))
			return (int)i;
		spelling_consider(&spelling, names[i]);
		snprintf(choices + used, sizeof(choices) - used, "%s%s", i ? ", " : "", names[i]);
	}
	return fail(failure, -EINVAL, "unknown %s '%.80s'; the nearest is '%s' (of %s)", what, word,
	            spelling.nearest, choices);
}
