/* Reading the kernel's requests, on every lane. A reader goes on reading whatever the state of
 * the network, so that interrupts and unmounts always get through. */
#pragma once

#include "fuse/state.h"

/* From any other thread. */
void reader_init(struct kernel_reader *reader, struct mount *mount, unsigned index);
int reader_start(struct kernel_reader *reader);
void reader_stop(struct kernel_reader *reader);

/* On its own thread. A paused reader takes requests only when it is told to. */
void reader_set_paused(struct kernel_reader *reader, bool is_paused);
void reader_take_some(struct kernel_reader *reader);
void reader_dispatch(struct kernel_reader *reader, struct fuse_in_header *header, size_t length);

/* For the handler of a write: its bytes, as a buffer of the lane's pool that is now the caller's,
 * or NULL if they are where libfuse says. */
const char *reader_take_payload(struct kernel_reader *reader);
