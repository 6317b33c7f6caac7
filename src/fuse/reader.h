/* Reading the kernel's requests, on every lane. A reader never stops reading, whatever the state
 * of the network, so that interrupts and unmounts always get through. */
#pragma once

#include "fuse/state.h"

/* From any other thread. */
void reader_init(struct kernel_reader *reader, struct mount *mount, unsigned index);
int reader_start(struct kernel_reader *reader);
void reader_stop(struct kernel_reader *reader);

/* Takes the payload of the request out of the reader's hands, as a buffer of the lane's pool.
 * Returns false if it does not lie in the pool, or is too small to be worth it. */
bool reader_take_payload(struct kernel_reader *reader, const void *payload, size_t length);
