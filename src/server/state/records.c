#include "server/state/records.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/fs/fd.h"

char *id_format(const struct net_id *id, char text[ID_TEXT_SIZE])
{
	for (size_t i = 0; i < NET_ID_SIZE; i++)
		snprintf(&text[2 * i], 3, "%02x", id->bytes[i]);
	return text;
}

const char *id_parse(struct net_id *id, const char *text)
{
	static const char digits[] = "0123456789abcdef";

	*id = (struct net_id){0};
	for (size_t i = 0; i < 2 * NET_ID_SIZE; i++, text++) {
		text += *text == '-';

		const char *digit = *text ? strchr(digits, *text) : NULL;

		if (!digit)
			return NULL;
		id->bytes[i / 2] = (uint8_t)(id->bytes[i / 2] << 4 | (digit - digits));
	}
	return text;
}

int open_private_directory(int parent_fd, const char *name)
{
	struct stat stat;

	if (mkdirat(parent_fd, name, 0700) && errno != EEXIST)
		return -errno;

	int fd = checked(openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));

	if (fd >= 0 && (fstat(fd, &stat) || stat.st_uid != geteuid() || (stat.st_mode & 022))) {
		close(fd);
		return -EPERM;
	}
	return fd;
}

void visit_names(int directory_fd, void (*visit)(void *context, const char *name), void *context)
{
	int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (!listing) {
		fd_close(fd);
		return;
	}
	for (struct dirent *entry; (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			visit(context, entry->d_name);
	closedir(listing);
}
