/* Lowering the kernel's size of a file, or setting its mode, for which it has no notification.
 *
 * A worker opens the file through the mount itself, by a name that is too long for any real file,
 * and has the kernel ask for its attributes until the size has been taken. The name leads through a
 * hidden directory, whose lock no program can have. If no path leads to the mount any more, the
 * worker takes the file from a program's descriptors. */
#pragma once

#include "fuse/state.h"

/* On a worker. Returns an O_PATH descriptor of the file, or an error. */
int probe_open(struct mount *mount, const struct node *node);
void probe_close(struct mount *mount, const struct node *node, int fd);
/* For struct kernel_ops. */
int probe_run(void *mount, struct node *node, const _Atomic uint64_t *size);
/* On a reader, before a request is dispatched. Returns true if it was a probe's, and is answered.
 */
bool probe_answer(struct kernel_reader *reader, const struct fuse_in_header *header);
