/* The mount's end of its control socket: "status", "set", "path" and "quit". */
#pragma once

#include "fuse/mount.h"
#include "util/control.h"

struct agent {
	struct mount *mount;
	const struct mount_config *config;
	struct control *control;
};

/* Once the mount is in the mount table. */
int agent_start(struct agent *agent, struct failure *failure);
void agent_stop(struct agent *agent);
