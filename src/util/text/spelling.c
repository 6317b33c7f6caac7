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

static bool is_part_of(const char *word, const char *whole)
{
	return strlen(word) >= 3 && strcasestr(whole, word);
}

void spelling_consider(struct spelling *spelling, const char *candidate)
{
	size_t distance = edit_distance(spelling->word, candidate);

	/* An abbreviation, such as "dir", is nearer than its missing letters make it. */
	if (is_part_of(spelling->word, candidate))
		distance = MIN(distance, 2);
	if (!spelling->nearest || distance < spelling->distance) {
		spelling->nearest = candidate;
		spelling->distance = distance;
	}
}

struct spelling_hint spelling_hint(const struct spelling *spelling, const char *prefix)
{
	struct spelling_hint hint = {""};
	const char *quote = *prefix ? "" : "'";

	if (spelling->nearest &&
	    (spelling->distance <= MIN(MAX(strlen(spelling->word) / 3, 1), 3) ||
	     is_part_of(spelling->word, spelling->nearest)))
		snprintf(hint.text, sizeof(hint.text), "; the nearest is %s%s%.80s%s", quote,
		         prefix, spelling->nearest, quote);
	return hint;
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

	struct spelling_hint hint = spelling_hint(&spelling, "");

	return fail(failure, -EINVAL, "unknown %s '%.80s'%s (%s %s)", what, word, hint.text,
	            *hint.text ? "of" : "use one of", choices);
}
