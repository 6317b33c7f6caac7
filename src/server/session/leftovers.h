/* What a server that stops leaves for the next, about open files that a handle cannot reopen: where
 * each was, in state_dir/open_files, and for one with no name the descriptor, with systemd. None of
 * it is trusted: what it leads to must be the object that the client names. */
#pragma once

#include "server/session/files.h"
#include "server/state/state.h"

struct leftovers {
	pthread_mutex_t mutex;
	struct list all;
	struct hash by_key;
	uint64_t until_ns;
};

/* Before there are threads. */
void leftovers_init(struct leftovers *leftovers);
/* They are kept for as long as a client that stays away keeps its session. */
void leftovers_load(struct leftovers *leftovers, const struct state *state, unsigned keep_ms);
void leftovers_expire(struct leftovers *leftovers);
void leftovers_fini(struct leftovers *leftovers);

/* On a worker, with the server's credentials. It uses the leftover up. */
bool leftovers_find(struct leftovers *leftovers, const struct net_id *session_id, uint64_t file_id,
                    struct export *export, struct inode_id id, uint64_t deadline_ns,
                    struct object *object);
void leftovers_forget(struct leftovers *leftovers, const struct net_id *session_id,
                      uint64_t file_id);

/* At a stop: adds a session's files, and then hands everything on. */
void leftovers_add(struct leftovers *leftovers, const struct net_id *session_id,
                   struct files *files);
void leftovers_save(struct leftovers *leftovers, const struct state *state);
