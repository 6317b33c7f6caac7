/* state_dir: who this server is, from one run to the next. */
#pragma once

#include "net/limits.h"
#include "util/key.h"

struct state {
	int directory_fd, lock_fd;
	struct net_id server, boot;
	struct key secret;
};

/* Creates what is missing, and keeps other servers out. Call state_close() even if it fails. */
int state_open(struct state *state, const char *path, struct failure *failure);
void state_close(struct state *state);
