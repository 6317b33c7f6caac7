/* state_dir: who this server is, from one run to the next. */
#pragma once

#include "net/limits.h"
#include "util/key.h"

#define ID_TEXT_SIZE (2 * NET_ID_SIZE + 1)

struct state {
	int directory_fd, lock_fd;
	struct net_id server, boot;
	struct key secret;
};

/* Creates what is missing, and keeps other servers out. Call state_close() even if it fails. */
int state_open(struct state *state, const char *path, struct failure *failure);
void state_close(struct state *state);

/* A private directory, made if it is missing: its descriptor, or -errno. */
int open_private_directory(int parent_fd, const char *name);
/* Calls `visit` with each name in a directory but "." and "..". */
void visit_names(int directory_fd, void (*visit)(void *context, const char *name), void *context);

/* In hexadecimal. Returns `text`. */
char *id_format(const struct net_id *id, char text[ID_TEXT_SIZE]);
/* Reads an id from the start of `text`, skipping hyphens. Returns what follows it, or NULL. */
const char *id_parse(struct net_id *id, const char *text);
