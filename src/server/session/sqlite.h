/* SQLite's WAL mode keeps an index in shared memory, and reads it with no lock. Two machines would
 * each have their own, and corrupt the database. Every connection to such a database holds a read
 * lock on one range of it, so the server gives that lock to one machine at a time. */
#pragma once

#include "server/session/files.h"

/* On a worker: whether this is that lock, on such a database. */
bool sqlite_is_wal_lock(const struct open_file *file, const struct lock *lock);
