/* Hands a running mount to its program's file, as that is now.
 *
 * The process executes the file, and so keeps its id and the kernel's descriptor. That cannot be
 * undone. So the file is first run as a child, which must load a copy of the state. */
#pragma once

#include "cli/control/agent.h"

/* On the main thread. It returns only if the mount goes on as it was. */
int successor_hand_over(struct agent *agent, struct failure *failure);

/* Whether this process was started by that. */
bool successor_is_wanted(void);
/* Fills in the agent and its config, and starts it and the mount. In a trial it never returns.
 * After an error nothing can be freed. */
int successor_take_over(struct agent *agent, struct mount_config *config, struct failure *failure);
