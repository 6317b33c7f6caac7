#include "server/session/sqlite.h"

#include <string.h>
#include <unistd.h>

#define MAGIC "SQLite format 3"
#define READ_VERSION_AT 19
#define VERSION_WAL 2

bool sqlite_is_shared_range(struct range range)
{
	return range.start == SQLITE_SHARED_FIRST && range.end == SQLITE_GUARD;
}

bool sqlite_is_in_wal_mode(int fd)
{
	char header[READ_VERSION_AT + 1];

	return pread(fd, header, sizeof(header), 0) == sizeof(header) &&
	       !memcmp(header, MAGIC, sizeof(MAGIC)) && header[READ_VERSION_AT] == VERSION_WAL;
}
