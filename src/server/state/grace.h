/* The time after a restart in which clients take their locks again, and nobody takes a new one.
 *
 * A session that may hold locks has an empty file in state_dir/locks. Only those found there at the
 * start may reclaim, and with none there is no grace period. It lasts until the files of those who
 * did not reclaim are gone, or a second restart would give them a lock that another has since held.
 */
#pragma once

#include <pthread.h>

#include "server/state/state.h"

struct grace {
	int directory_fd;
	pthread_mutex_t mutex;
	struct net_id *claimants;
	size_t count;
	size_t removals_due; /* for those who have left `claimants` */
	uint64_t until_ns, latest_ns;
	bool (*holds_locks)(void *context, const struct net_id *session_id);
	void *context;
};

int grace_init(struct grace *grace, const struct state *state, struct failure *failure);
/* Once clients can connect, and before any is served. */
void grace_begin(struct grace *grace, unsigned period_ms,
                 bool (*holds_locks)(void *context, const struct net_id *session_id),
                 void *context);
void grace_fini(struct grace *grace);

/* Whether this session may still reclaim. A yes keeps the period open a little longer. */
bool grace_admits(struct grace *grace, const struct net_id *session_id);
/* For a claimant whose file may take until then to find. */
void grace_extend(struct grace *grace, uint64_t until_ns);
/* The session has ended, so its earlier locks are not coming back. Returns whether it
 * was a claimant, and then the period lasts until grace_remove_record() and grace_note_removed().
 */
bool grace_dismiss(struct grace *grace, const struct net_id *session_id);
void grace_note_removed(struct grace *grace);

/* The rest are for workers, and switch to the server's credentials. */

/* Records, or stops recording, that the session may hold locks. */
void grace_add_record(struct grace *grace, const struct net_id *session_id);
void grace_remove_record(struct grace *grace, const struct net_id *session_id);
/* Once the time is up, removes the records of those who did not come back for their locks. */
void grace_conclude(struct grace *grace);
/* Concludes the period first, if that is due. */
bool grace_is_running(struct grace *grace);
