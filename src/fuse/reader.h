/* Reading the kernel's requests, on every lane. A station never stops reading, whatever the state
 * of the network, so that interrupts and unmounts always get through. */
#pragma once

#include "fuse/state.h"

/* From any other thread. */
void station_init(struct station *station, struct mount *mount, unsigned index);
int station_start(struct station *station);
void station_stop(struct station *station);

/* These two are for a request's handler. */
struct station *station_current(void);
/* Takes the payload of the request out of the station's hands, as a buffer of the lane's pool.
 * Returns false if it does not lie in the pool, or is too small to be worth it. */
bool station_take_payload(struct station *station, const void *payload, size_t length);
