/* Where plaitfs keeps its files, and reading small ones. The caller frees every returned text. */
#pragma once

#include <sys/types.h>

#include "util/base.h"

/* `path` from `base`, or from the working directory if that is NULL. A leading ~/ is the home
 * directory. It follows no link, and asks the file system nothing about `path`. */
char *path_absolute(const char *base, const char *path);
/* All but the last component of an absolute path. */
char *path_parent(const char *path);
/* NAME in /etc/plaitfs for root, and in ~/.config/plaitfs for others. */
char *path_of_own_config(const char *name);
/* The same if that exists, and otherwise NAME in /etc/plaitfs. */
char *path_of_config(const char *name);
/* /var/lib/plaitfs for root, and ~/.local/state/plaitfs for others. */
char *path_of_state(void);

/* Makes a directory and any missing parents. */
int make_directories(const char *path, mode_t mode);
/* Reads to the end, and adds a NUL. The error is -EFBIG past `limit` bytes. */
int read_whole(int fd, size_t limit, char **text, size_t *length);
int read_file(const char *path, size_t limit, char **text, size_t *length);
