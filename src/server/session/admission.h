/* Who may connect and under what rights: the file server's answers to the network layer. */
#pragma once

#include "server/server.h"

/* The owner is the struct server. */
extern const struct service_ops admission_ops;

/* Puts an export table in force, and frees the old one. Sessions that it still admits go on under
 * its rights, and the rest are evicted. On a worker. */
void admission_replace_exports(struct server *server, struct export_table *table);
