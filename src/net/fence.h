/* Tells when a peer can no longer reach some memory, so that it may be used again. */
#pragma once

struct fence {
	/* Exactly once, on the loop: from inside the call that took it, or later. */
	void (*done)(struct fence *fence);
};
