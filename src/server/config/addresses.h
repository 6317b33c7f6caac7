/* Where the server listens, and which of those addresses it tells clients about. */
#pragma once

#include "net/service/service.h"
#include "server/config/settings.h"
#include "util/cursor.h"

struct addresses {
	struct url urls[SETTINGS_LISTEN_MAX];
	unsigned count;
};

/* With no `listen`, on TCP and, if it can, on RDMA. */
int addresses_listen(struct addresses *addresses, struct service *service,
                     const struct settings *settings, struct failure *failure);
/* Writes the numeric URLs that are worth dialling, a line each. It may block. */
void addresses_advertise(const struct addresses *addresses, struct writer *writer);
