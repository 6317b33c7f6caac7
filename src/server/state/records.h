/* Directories of files that are named for sessions, as the reply caches and the lock records are.
 */
#pragma once

#include "net/limits.h"

#define ID_TEXT_SIZE (2 * NET_ID_SIZE + 1)

/* A private directory, made if it is missing: its descriptor, or -errno. */
int open_private_directory(int parent_fd, const char *name);
/* Calls `visit` with each name in a directory but "." and "..". */
void visit_names(int directory_fd, void (*visit)(void *context, const char *name), void *context);

/* In hexadecimal. Returns `text`. */
char *id_format(const struct net_id *id, char text[ID_TEXT_SIZE]);
/* Reads an id from the start of `text`, skipping hyphens. Returns what follows it, or NULL. */
const char *id_parse(struct net_id *id, const char *text);
