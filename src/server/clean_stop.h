/* A stop after which the machine may reboot, and no client can tell. The server puts every write
 * and every kept reply on disk, and records that it has. The next one then keeps its boot id. */
#pragma once

#include "server/session/session.h"

/* Before anything is served. */
int clean_stop_take_up(struct state *state, struct sessions *sessions, struct failure *failure);
/* Once every session has been released. */
void clean_stop_record(struct state *state, struct sessions *sessions);
