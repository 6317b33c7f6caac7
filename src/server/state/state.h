/* state_dir: who this server is, from one run to the next. */
#pragma once

#include "net/limits.h"
#include "util/key/key.h"

struct state {
	int directory_fd, lock_fd;
	struct net_id server, machine_boot;
	/* What clients are told, so that they know when writes may have been lost: the id of the
	 * first boot since which none has been. */
	struct net_id boot;
	bool stopped_cleanly; /* the last server did, and this one has yet to say that it runs */
	struct key secret;
};

/* Creates what is missing, and keeps other servers out. Call state_close() even if it fails. */
int state_open(struct state *state, const char *path, struct failure *failure);
void state_close(struct state *state);

/* Before anything is served, once what the last server saved has been taken up. */
int state_note_running(struct state *state);
/* Once every write and reply is on disk. */
int state_note_clean_stop(struct state *state);
/* To clients, the next start is then like one after a power cut. */
int state_note_lost_writes(struct state *state);
