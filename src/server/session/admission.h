/* Who may connect and under what rules: the file server's answers to the network layer. */
#pragma once

#include "server/server.h"

/* The owner is the struct server. */
extern const struct service_ops admission_ops;

/* Puts a catalog in force, and frees the old one. Tenants that it still admits go on under its
 * rules, and the rest are evicted. On a worker. */
void admission_replace_catalog(struct server *server, struct catalog *catalog);
