/* Trying one path to a server, with no mount and no change to the export. */
#pragma once

#include "client/client.h"

enum probe_stage {
	PROBE_STARTED,
	PROBE_CONNECTED,
	PROBE_SMALL, /* a small request was answered */
	PROBE_BULK,  /* so were a large one, and one with a large reply */
};

struct probe {
	enum probe_stage reached;
	int error; /* of the next stage; -ETIMEDOUT if it hung */
	struct failure failure;
	char device[LINK_DEVICE_MAX], cipher[32];
	uint64_t small_us, bulk_us, bulk_bytes;
	char offered[INLINE_DATA_MAX + 1]; /* the URLs that the server names, a line each */
};

/* Goes as far as `goal` within some seconds. `config` gives the target and the key. It forks, so
 * the caller must have no threads. */
void probe_path(const struct client_config *config, const struct url *url, enum probe_stage goal,
                struct probe *probe);
