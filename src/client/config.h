/* What a client is asked to be. */
#pragma once

#include "net/session/session.h"

enum cache_mode {
	CACHE_AUTO,
	CACHE_NONE,
	CACHE_STATIC,
	CACHE_LOOSE,
};

struct client_config {
	const char *target; /* "/EXPORT[/SUBDIR]" */
	struct key key;
	const struct url *paths; /* resolved */
	unsigned path_count;
	bool discover; /* add the addresses that the server names */
	enum policy policy;
	unsigned lane_count, heartbeat_ms, path_timeout_ms, outage_timeout_ms;
	int max_reconnects;
	unsigned tos;
	bool encrypt;
	bool opens_devices; /* which only the kernel can check */
	size_t pool_size;   /* each lane's, or 0 to choose */
	enum cache_mode cache;
};
