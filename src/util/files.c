#include "util/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *home_directory(void)
{
	const char *home = getenv("HOME");

	if (home && home[0] == '/')
		return home;

	const struct passwd *user = getpwuid(geteuid());

	return user ? user->pw_dir : "/nonexistent";
}

char *path_absolute(const char *base, const char *path)
{
	if (path[0] == '/')
		return xstrdup(path);
	if (!strncmp(path, "~/", 2))
		return xasprintf("%s%s", home_directory(), path + 1);

	char *current = base ? NULL : getcwd(NULL, 0);

	base = base ? base : current ? current : "/proc/self/cwd";

	char *whole = xasprintf("%s/%s", strcmp(base, "/") ? base : "", path);

	free(current);
	return whole;
}

char *path_parent(const char *path)
{
	return xasprintf("%.*s", (int)MAX(strrchr(path, '/') - path, 1), path);
}

static char *path_in_home(const char *variable, const char *otherwise, const char *name)
{
	const char *chosen = getenv(variable);

	if (chosen && chosen[0] == '/')
		return xasprintf("%s/plaitfs%s%s", chosen, *name ? "/" : "", name);
	return xasprintf("%s/%s/plaitfs%s%s", home_directory(), otherwise, *name ? "/" : "", name);
}

static char *path_of_system_config(const char *name)
{
	return xasprintf(SYSCONFDIR "/plaitfs/%s", name);
}

char *path_of_own_config(const char *name)
{
	return geteuid() ? path_in_home("XDG_CONFIG_HOME", ".config", name)
	                 : path_of_system_config(name);
}

char *path_of_config(const char *name)
{
	char *own = path_of_own_config(name);

	if (!access(own, F_OK))
		return own;
	free(own);
	return path_of_system_config(name);
}

char *path_of_state(void)
{
	return geteuid() ? path_in_home("XDG_STATE_HOME", ".local/state", "")
	                 : xstrdup(LOCALSTATEDIR "/lib/plaitfs");
}

int make_directories(const char *path, mode_t mode)
{
	char *partial = xasprintf("%s/", path);
	int error = 0;

	for (char *slash = partial; !error && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (access(partial, F_OK) && mkdir(partial, mode) && errno != EEXIST)
			error = -errno;
		*slash = '/';
	}
	free(partial);
	return error;
}

int read_whole(int fd, size_t limit, char **text, size_t *length)
{
	size_t used = 0, capacity = 4 * KIB;
	char *bytes = xmalloc(capacity + 1);

	for (;;) {
		if (used == capacity) {
			capacity *= 2;
			bytes = xrealloc(bytes, capacity + 1);
		}

		ssize_t got = read(fd, bytes + used, capacity - used);

		if (!got)
			break;
		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0 || used + (size_t)got > limit) {
			int error = got < 0 ? -errno : -EFBIG;

			free(bytes);
			return error;
		}
		used += (size_t)got;
	}
	bytes[used] = '\0';
	*text = bytes;
	if (length)
		*length = used;
	return 0;
}

int read_file(const char *path, size_t limit, char **text, size_t *length)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return -errno;

	int error = read_whole(fd, limit, text, length);

	close(fd);
	return error;
}
