#include "util/systemd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/base.h"

#define FIRST_PASSED_FD 3

bool systemd_notify(const char *text, int fd)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *name = getenv("NOTIFY_SOCKET");
	size_t length = name ? strlen(name) : 0;

	if (!length || length >= sizeof(address.sun_path))
		return false;
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		address.sun_path[0] = '\0';

	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fd))];
	} rights = {.bytes = ""};
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length),
		.msg_iov = &(struct iovec){(void *)text, strlen(text)},
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = fd < 0 ? 0 : sizeof(rights),
	};
	int out = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (out < 0)
		return false;
	rights.header = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	setsockopt(out, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1},
	           sizeof(struct timeval));

	bool went = sendmsg(out, &message, 0) > 0;

	close(out);
	return went;
}

void systemd_take_descriptors(void (*take)(void *context, const char *name, int fd), void *context)
{
	const char *pid = getenv("LISTEN_PID"), *given = getenv("LISTEN_FDNAMES");

	if (!pid || !given || strtol(pid, NULL, 10) != getpid())
		return;

	char *names = xstrdup(given), *rest = names;

	for (int fd = FIRST_PASSED_FD; rest && !fcntl(fd, F_SETFD, FD_CLOEXEC); fd++)
		take(context, strsep(&rest, ":"), fd);
	free(names);
}
