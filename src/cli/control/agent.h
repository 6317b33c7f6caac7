/* The mount's end of its control socket: "status", "set", "path" and "quit". */
#pragma once

#include "fuse/mount.h"
#include "util/control.h"

struct agent {
	struct mount *mount;
	const struct mount_config *config;
	struct control *control;
};

/* Their owner is a struct agent. */
extern const struct control_command agent_commands[];

/* Once the mount is in the mount table. */
int agent_start(struct agent *agent, struct failure *failure);
void agent_stop(struct agent *agent);
