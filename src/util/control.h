/* The socket through which the plaitfs command talks to a running mount or server.
 *
 * A connection carries one JSON object each way. The request has a "command"; a reply that has an
 * "error" is a refusal. Sockets are in Linux's abstract namespace, so they need no directory and
 * vanish with their process. Anyone can take any name there, so names end in a part that cannot be
 * guessed, callers find them by listing, and both ends check who the other is. */
#pragma once

#include <sys/types.h>

#include "util/text/json.h"

#define CONTROL_SERVER "server" /* the name that every plaitfsd uses */
#define CONTROL_NAME_MAX 48

struct control;

struct control_command {
	const char *name;
	/* On the control's own thread, one request at a time. It fills in the `reply` object and
	 * returns 0, or fails. It should not wait for the network or the disk. */
	int (*run)(void *owner, const json_t *request, json_t *reply, struct failure *failure);
};

/* Answers this user and root. `commands` ends with an entry that has no name. If that has a `run`,
 * it is given any other user's "uid", and adds to the refusal what they may have: answers, under
 * the names of their commands. */
int control_start(const char *name, const struct control_command *commands, void *owner,
                  struct control **control, struct failure *failure);
/* No command is running once this returns. NULL is allowed. */
void control_stop(struct control *control);
/* The same, but it returns the socket, at which callers wait until control_resume() takes it. */
int control_suspend(struct control *control);
int control_resume(int listener, const struct control_command *commands, void *owner,
                   struct control **control, struct failure *failure);
/* The reply to the bytes of one request. */
json_t *control_answer(const struct control_command *commands, void *owner, const char *request,
                       size_t length);

struct control_address {
	char text[108];
};

/* Every socket with this name, the newest first. The caller frees *addresses. */
size_t control_list(const char *name, struct control_address **addresses);

#define CONTROL_ANY_USER ((uid_t)-1)

/* Sends a request, if the process at `address` is root's or `owner`'s, and waits a few seconds for
 * the reply. The errors include -ECONNREFUSED (nobody there, or not that user), -EACCES (it does
 * not answer this user), -ETIMEDOUT, and -EREMOTEIO (the command failed). `pid` may be NULL. */
int control_call(const struct control_address *address, uid_t owner, const json_t *request,
                 json_t **reply, pid_t *pid, struct failure *failure);
