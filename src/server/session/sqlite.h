/* SQLite's WAL mode keeps an index in shared memory, and reads it with no lock. Two machines would
 * each have their own, and corrupt the database. Every connection to such a database holds a read
 * lock on one range of it. So the server turns the last byte of that lock into a guard: a write
 * lock that one session's owners share, and that refuses other mounts and local programs alike. */
#pragma once

#include "server/session/ranges.h"

#define SQLITE_SHARED_FIRST 0x40000002u
#define SQLITE_GUARD (SQLITE_SHARED_FIRST + 509)

bool sqlite_is_shared_range(struct range range);
/* On a worker. */
bool sqlite_is_in_wal_mode(int fd);
