/* Lowering the kernel's size of a file, or setting its mode, for which it has no notification.
 *
 * A worker opens the file through the mount itself, by a name that is too long for any real file,
 * and has the kernel ask for its attributes until the size has been taken. The name leads through a
 * hidden directory, whose lock no program can have. If no path leads to the mount any more, the
 * worker takes the file from a program's descriptors. */
#pragma once

#include "fuse/state.h"

/* A path to the file for our own threads, while mount->probes is not 0. The caller frees it. */
char *probe_hidden_path(const struct mount *mount, const struct node *node);
/* After a walk by that path, which would keep the kernel from forgetting the file. */
void probe_forget(const struct mount *mount, const struct node *node);
/* No path leads to a mount that was moved, covered or lazily unmounted, but its files are open.
 * Returns an O_PATH descriptor, or -ENOENT. */
int probe_open_as_programs_have_it(const struct mount *mount, const struct node *node,
                                   bool writable);
/* For struct kernel_ops. */
int probe_run(void *mount, struct node *node, const _Atomic uint64_t *size);
/* On a reader, before a request is dispatched. Returns true if it was a probe's, and is answered.
 */
bool probe_answer(struct kernel_reader *reader, const struct fuse_in_header *header);
