#include "unit/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/files.h"

char *scratch_new(void)
{
	char *path = xasprintf("%s/plaitfs-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");

	REQUIRE(mkdtemp(path) && !chmod(path, 0755));
	return path;
}

static void empty_at(int parent, const char *name)
{
	REQUIRE(!fchmodat(parent, name, 0755, 0));

	DIR *listing = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));

	REQUIRE(listing);
	for (struct dirent *entry; (entry = readdir(listing));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    !unlinkat(dirfd(listing), entry->d_name, 0))
			continue;
		REQUIRE(errno == EISDIR);
		empty_at(dirfd(listing), entry->d_name);
		REQUIRE(!unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR));
	}
	closedir(listing);
}

void scratch_empty(const char *path)
{
	empty_at(AT_FDCWD, path);
}

void scratch_remove(const char *path)
{
	scratch_empty(path);
	REQUIRE(!rmdir(path));
}

void make_file(const char *path, const char *text, mode_t mode)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	REQUIRE(fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text));
	REQUIRE(!fchmod(fd, mode) && !close(fd));
}

void make_directory(const char *path, mode_t mode)
{
	REQUIRE(!mkdir(path, 0700) && !chmod(path, mode));
}

struct stat stat_of(const char *path)
{
	struct stat stat;

	REQUIRE(!lstat(path, &stat));
	return stat;
}

const char *text_of(const char *path)
{
	static char *text;
	size_t length;

	free(text);
	REQUIRE(!read_file(path, MIB, &text, &length));
	return text;
}
