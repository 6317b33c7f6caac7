/* One end's account of a connection's credits. A credit is a receive that the peer has posted.
 *
 * Every message spends one, and returns all that we owe. The last credit is a reserve: only a
 * message that returns some may spend it. So whoever reaches zero has just given the other the
 * means to answer, and the two cannot both stay there. A message is sent for credits alone only
 * when two or more are owed, and leaves the peer owing one more, so such messages die out. */
#pragma once

#include "util/base.h"

struct credits {
	unsigned window, peer_window; /* the receives that each end keeps posted; 3 or more */
	unsigned available;           /* ours to spend */
	unsigned owed;                /* posted again, but the peer has not been told */
};

void credits_init(struct credits *credits, unsigned window, unsigned peer_window);

static inline bool credits_can_send(const struct credits *credits)
{
	return credits->available > (credits->owed ? 0 : 1);
}

/* Whether what we owe is worth a message of its own. */
bool credits_are_due(const struct credits *credits);
/* Accounts for a message that is being sent, and returns the credits that it must carry. */
unsigned credits_spend(struct credits *credits);
/* Accounts for a message that arrived. Returns -ENOBUFS if the peer had no credit for it, and
 * -ERANGE if it returns credits that we never spent. */
int credits_receive(struct credits *credits, unsigned returned);
