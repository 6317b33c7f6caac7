/* A mount's rings: making them, finding them, and each user's share. Each ring belongs to one lane.
 * These functions are for any thread. */
#pragma once

#include "ring/jobs.h"

struct rings;

/* Runs once, on any thread, with the ring's id or the attachment's number, or -errno. */
struct ring_answer {
	void (*run)(void *context, int64_t result);
	void *context;
};

/* `device` is the mount's. `user_bytes` limits the memory of one user's rings. */
int rings_new(struct client *client, dev_t device, uint64_t user_bytes, struct rings **rings);
/* After client_close() and before client_free(), not on a lane. NULL is allowed. */
void rings_free(struct rings *rings);
const struct ring_stats *rings_stats(const struct rings *rings);

/* The program's thread must wait until the answer comes. */
void rings_set_up(struct rings *rings, uint32_t tid, uint32_t uid, const struct ring_setup *setup,
                  struct ring_answer answer);
/* The same. It takes over the attachment. */
void rings_attach(struct rings *rings, uint64_t id, struct attachment *attachment,
                  struct ring_answer answer);

/* For an upgrade. Pausing is for the lane's own thread. The next two are for when no lane runs, and
 * resuming is for once they do, before the kernel's requests are read. */
void rings_set_paused(struct rings *rings, struct client_lane *lane, bool is_paused);
bool rings_are_at_rest(struct rings *rings);
void rings_serialize(struct archive *archive, struct rings *rings);
void rings_resume(struct rings *rings);
