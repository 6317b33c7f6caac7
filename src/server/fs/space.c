#include "server/fs/space.h"

#include <sys/quota.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/fs/credentials.h"

/* A mount with eight lanes answers 32 MiB early, and others have fewer. */
#define MARGIN_EACH (32 * MIB + SPACE_CHECK_BYTES)

struct quota_query {
	int fd;
	struct stat stat;
	uint64_t margin;
};

/* Returns 1 if it is nearly used up, and -ESRCH or the like if there is no such quota. */
static int quota_is_short(const struct quota_query *query, unsigned type, unsigned id)
{
	struct dqblk quota;

	if (syscall(SYS_quotactl_fd, query->fd, QCMD((unsigned)Q_GETQUOTA, type), id, &quota))
		return -errno;

	/* The soft limit is never the higher, and refuses writes too once its time is up. */
	uint64_t blocks = quota.dqb_bsoftlimit ? quota.dqb_bsoftlimit : quota.dqb_bhardlimit;

	return blocks && quota.dqb_curspace + query->margin > blocks * KIB;
}

static int either_quota_is_short(void *context)
{
	struct quota_query *query = context;
	int user = quota_is_short(query, USRQUOTA, query->stat.st_uid);

	return user == 1 ? user : quota_is_short(query, GRPQUOTA, query->stat.st_gid);
}

bool space_is_short(int fd, unsigned sessions)
{
	struct quota_query query = {.fd = fd, .margin = (uint64_t)MARGIN_EACH * sessions};
	struct statfs system;

	/* A project's quota shows here. A file system with no size has no limit. */
	if (!fstatfs(fd, &system) && system.f_blocks &&
	    system.f_bavail * (uint64_t)system.f_frsize < query.margin)
		return true;

	bool has_quotas = false;

	for (unsigned type = USRQUOTA; type <= GRPQUOTA; type++)
		has_quotas |= !syscall(SYS_quotactl_fd, fd, QCMD((unsigned)Q_GETINFO, type), 0,
		                       &(struct dqinfo){0});
	return has_quotas && !fstat(fd, &query.stat) &&
	       credentials_call_as(query.stat.st_uid, query.stat.st_gid, either_quota_is_short,
	                           &query) == 1;
}
