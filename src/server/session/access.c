#include "server/session/access.h"

#include <unistd.h>

#include "proto/ops.h"
#include "server/fs/credentials.h"
#include "server/fs/fd.h"

#define CLAIM_SIZE 9

/* Written while a mode is borrowed, so that nobody takes that for the real one or changes it. */
static pthread_rwlock_t modes = PTHREAD_RWLOCK_INITIALIZER;

struct span ticket_issue(const struct export *export, const struct net_id *session_id,
                         struct inode_id id, struct file_access access, uint8_t bytes[TICKET_SIZE])
{
	uint8_t message[1 + CLAIM_SIZE + NET_ID_SIZE + sizeof(id)], mac[MAC_SIZE];
	struct writer writer = writer_of(message, sizeof(message));

	write_u8(&writer, 0xff); /* No handle, which the same key seals, starts so. */
	write_u8(&writer, access.flags);
	write_u32(&writer, access.uid);
	write_u32(&writer, access.gid);
	write_bytes(&writer, session_id, NET_ID_SIZE);
	write_u64(&writer, id.ino);
	write_u64(&writer, id.stamp);
	key_mac(&export->seal, message, writer.length, mac);
	memcpy(bytes, message + 1, CLAIM_SIZE);
	memcpy(bytes + CLAIM_SIZE, mac, TICKET_SIZE - CLAIM_SIZE);
	return span_of(bytes, TICKET_SIZE);
}

int ticket_check(const struct export *export, const struct net_id *session_id, struct inode_id id,
                 struct span ticket, struct file_access *access)
{
	struct reader reader = reader_of(ticket.at, ticket.length);
	uint8_t expected[TICKET_SIZE];

	access->flags = read_u8(&reader);
	access->uid = read_u32(&reader);
	access->gid = read_u32(&reader);
	ticket_issue(export, session_id, id, *access, expected);
	return ticket.length == TICKET_SIZE && secret_equal(ticket.at, expected, TICKET_SIZE)
	               ? 0
	               : -EACCES;
}

int access_open_flags(unsigned flags)
{
	if (!(flags & OPEN_WRITE))
		return O_RDONLY;
	return flags & (OPEN_READ | OPEN_EXECUTE) ? O_RDWR : O_WRONLY;
}

int access_reopen(int fd, int open_flags)
{
	struct statx stat;

	credentials_become_server();

	int opened = fd_reopen(fd, open_flags);

	if (opened != -EACCES)
		return opened;

	/* A server without privilege gets past the mode of its own file by changing it. git, for
	 * one, creates files 0444 and then writes to them. */
	struct fd_path path = fd_path(fd);

	pthread_rwlock_wrlock(&modes);
	if (!stat_fd(fd, &stat) && stat.stx_uid == geteuid() &&
	    !chmod(path.text, (stat.stx_mode & ALLPERMS) | S_IRUSR | S_IWUSR)) {
		opened = fd_reopen(fd, open_flags);
		chmod(path.text, stat.stx_mode & ALLPERMS);
	}
	pthread_rwlock_unlock(&modes);
	return opened;
}

void access_begin_mode_change(void)
{
	pthread_rwlock_rdlock(&modes);
}

void access_end_mode_change(void)
{
	pthread_rwlock_unlock(&modes);
}
