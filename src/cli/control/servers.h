/* The plaitfsd processes on this machine. */
#pragma once

#include "util/control.h"

struct server_answer {
	struct control_address address;
	pid_t pid;
	json_t *reply;
};

struct servers {
	struct server_answer *all; /* those that answered */
	size_t count;
	/* -ESRCH if none runs, and otherwise from one that did not answer. Other users' servers
	 * count only when there are no others. */
	int error;
	struct failure failure;
};

/* Sends each of them a command that has no arguments. */
void servers_ask(struct servers *servers, const char *command);
void servers_fini(struct servers *servers);
/* The user whose servers are believed, beside root's. */
uid_t servers_owner(void);
