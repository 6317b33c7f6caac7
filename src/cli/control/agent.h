/* The mount's end of its control socket: "status", "set", "path", "remount", "upgrade" and "quit".
 */
#pragma once

#include "fuse/mount.h"
#include "util/control.h"

struct agent {
	struct mount *mount;
	struct mount_config *config; /* its generic options are the control thread's */
	struct control *control;

	/* While `is_upgrading`, the rest is the main thread's. */
	atomic_bool is_upgrading;
	const char *program; /* the file that this process was started from */
	uint64_t upgrades;
	struct failure upgrade_problem; /* of the last attempt, or empty */
};

/* Their owner is a struct agent. */
extern const struct control_command agent_commands[];

/* Once the mount is in the mount table. */
int agent_start(struct agent *agent, struct failure *failure);
void agent_stop(struct agent *agent);
