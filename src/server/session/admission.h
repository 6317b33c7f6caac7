/* Who may connect and under what rights: the file server's answers to the network layer. */
#pragma once

#include "net/service/service.h"
#include "server/session/session.h"

/* The owner is the struct sessions. They lack `serve`. */
extern const struct service_ops admission_ops;

/* Puts an export table in force, and frees the old one. Sessions that it still admits go on under
 * its rights, and the rest are evicted. On a worker. */
void admission_replace_exports(struct sessions *sessions, struct service *service,
                               struct export_table *table);
