/* Keys on disk: one line of 64 hexadecimal digits, in a file that only its owner can read. */
#pragma once

#include "util/key/key.h"

/* From the `length` bytes of such a file, which a NUL follows. */
bool key_from_text(struct key *key, const char *text, size_t length);
/* The error is -ENOENT for a missing file. One that others can read or write is refused. */
int keyfile_read(const char *path, struct key *key, struct failure *failure);
/* Makes a new key, and any missing directories. The file appears whole, or not at all. An existing
 * one is never replaced: the error is -EEXIST. */
int keyfile_create(const char *path, struct failure *failure);
/* /etc/plaitfs/key for root, and ~/.config/plaitfs/key for others. The caller frees it. */
char *keyfile_default_path(void);
