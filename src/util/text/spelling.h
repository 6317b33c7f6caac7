/* Finds what a mistyped word was meant to be. */
#pragma once

#include "util/base.h"

/* Starts as {.word = WORD}. */
struct spelling {
	const char *word;
	const char *nearest; /* of the candidates so far */
	size_t distance;
};

void spelling_consider(struct spelling *spelling, const char *candidate);

struct spelling_hint {
	char text[160];
};

/* "; the nearest is ...", to end a message with, or nothing unless that is near. */
struct spelling_hint spelling_hint(const struct spelling *spelling, const char *prefix);

/* The index of `word`, in any letter case, among `count` names. Otherwise fails as "unknown WHAT
 * 'WORD'; ...", with the choices. */
int spelling_choose(const char *what, const char *word, const char *const *names, size_t count,
                    struct failure *failure);
