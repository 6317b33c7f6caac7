#include "server/session/sqlite.h"

#include <unistd.h>

#define SHARED_FIRST 0x40000002u
#define SHARED_LAST (SHARED_FIRST + 509)
#define MAGIC "SQLite format 3"
#define READ_VERSION_AT 19
#define VERSION_WAL 2

bool sqlite_is_wal_lock(const struct open_file *file, const struct lock *lock)
{
	char header[READ_VERSION_AT + 1];

	return lock->type == LOCK_TYPE_READ && lock->start == SHARED_FIRST &&
	       lock->end == SHARED_LAST &&
	       pread(file->fd, header, sizeof(header), 0) == sizeof(header) &&
	       !memcmp(header, MAGIC, sizeof(MAGIC)) && header[READ_VERSION_AT] == VERSION_WAL;
}
