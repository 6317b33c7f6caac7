/* The files in which lanes' slots outlive the process. They are mapped and written by the loops, so
 * they are on tmpfs where there is one: storage can freeze. Each is named for the boot, the session
 * and the lane, and so is never taken for another's. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "server/state/state.h"

struct reply_caches {
	char path[PATH_MAX];
	int directory_fd;
	struct net_id boot;
	uint64_t started_ns, swept_ns;
	atomic_uint opened_since_sweep;
};

int reply_caches_init(struct reply_caches *reply_caches, const struct state *state,
                      const char *state_dir, struct failure *failure);
void reply_caches_fini(struct reply_caches *reply_caches);

/* As in struct service_ops. */
void *reply_caches_open(struct reply_caches *reply_caches, const struct net_id *session_id,
                        unsigned lane, size_t *size, struct failure *refusal);
void reply_caches_close(struct reply_caches *reply_caches, const struct net_id *session_id,
                        unsigned lane, void *reply_cache, size_t size, bool discard);

/* Now and then, removes the reply caches of clients that have not come back: those of another boot,
 * those left for a day, and the oldest while they take too much room. One worker at a time. */
void reply_caches_sweep(struct reply_caches *reply_caches,
                        bool (*in_use)(void *context, const struct net_id *session_id),
                        void *context);

/* Whether a client may come back. */
bool reply_caches_exist(const struct reply_caches *reply_caches);
/* Copies them to state_dir/replies, where they outlast a reboot, and back. Neither syncs. */
int reply_caches_save(const struct reply_caches *reply_caches, const struct state *state);
int reply_caches_restore(const struct reply_caches *reply_caches, const struct state *state);
void reply_caches_discard_saved(const struct state *state);
