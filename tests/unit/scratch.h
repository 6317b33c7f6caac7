/* Scratch directories, for tests that need a real file system. Every failure is fatal. */
#pragma once

#include <sys/stat.h>

/* A new directory that anyone may search. The caller frees the name. */
char *scratch_new(void);
/* Removes all that is in a directory, whatever the modes, following no link. */
void scratch_empty(const char *path);
void scratch_remove(const char *path);

/* With exactly this mode. */
void make_file(const char *path, const char *text, mode_t mode);
void make_directory(const char *path, mode_t mode);
struct stat stat_of(const char *path);
/* Valid until the next call. */
const char *text_of(const char *path);
