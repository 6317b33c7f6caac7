/* The files in which lanes' slots outlive the process. They are mapped and written by the loops, so
 * they are on tmpfs where there is one: storage can freeze. Each is named for the boot, the tenant
 * and the lane, and so is never taken for another's. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "server/state/state.h"

struct ledgers {
	char path[PATH_MAX];
	int directory_fd;
	struct net_id boot;
	uint64_t started_ns, swept_ns;
	atomic_uint opened_since_sweep;
};

int ledgers_init(struct ledgers *ledgers, const struct state *state, const char *state_dir,
                 struct failure *failure);
void ledgers_fini(struct ledgers *ledgers);

/* As in struct service_ops. */
void *ledgers_open(struct ledgers *ledgers, const struct net_id *session, unsigned lane,
                   size_t *size, struct failure *refusal);
void ledgers_close(struct ledgers *ledgers, const struct net_id *session, unsigned lane,
                   void *ledger, size_t size, bool discard);

/* Now and then, removes the ledgers of clients that have not come back: those of another boot,
 * those left for a day, and the oldest while they take too much room. One worker at a time. */
void ledgers_sweep(struct ledgers *ledgers,
                   bool (*in_use)(void *context, const struct net_id *session), void *context);
