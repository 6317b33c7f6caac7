/* Fails a mount's calls when its process is killed.
 *
 * The kernel does that only once every thread has ended. But an invalidation can be waiting, past
 * any signal, for a lock whose holder waits for one of our answers. So a small process outlives the
 * main thread, and aborts the connection. It lasts through upgrades. */
#pragma once

#include <sys/types.h>

/* On the main thread, before there are others. Returns a descriptor for guard_arm(), or -1. */
int guard_start(void);
/* Once the mount has its device. It closes the descriptor. */
void guard_arm(int guard, dev_t device);
