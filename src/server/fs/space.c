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
	struct quota *quota;
};

static int read_quota(void *context)
{
	const struct quota_query *query = context;
	struct quota *quota = query->quota;
	unsigned type = quota->is_group ? GRPQUOTA : USRQUOTA;
	struct dqblk found;

	/* XFS has no record of an id that has neither use nor limit. */
	if (syscall(SYS_quotactl_fd, query->fd, QCMD((unsigned)Q_GETQUOTA, type), quota->id,
	            &found))
		return errno == ENOENT ? 0 : -errno;
	quota->bytes = (struct allowance){found.dqb_curspace, found.dqb_bsoftlimit * KIB,
	                                  found.dqb_bhardlimit * KIB, found.dqb_btime};
	quota->files = (struct allowance){found.dqb_curinodes, found.dqb_isoftlimit,
	                                  found.dqb_ihardlimit, found.dqb_itime};
	return 0;
}

int space_get_quota(int fd, uint32_t uid, uint32_t gid, bool of_group, struct quota *quota)
{
	*quota = (struct quota){.is_group = of_group, .id = of_group ? gid : uid};
	return credentials_call_as(uid, gid, read_quota, &(struct quota_query){fd, quota});
}

static bool quota_is_short(int fd, bool of_group, uint64_t margin)
{
	unsigned type = of_group ? GRPQUOTA : USRQUOTA;
	struct quota quota;
	struct stat stat;

	if (syscall(SYS_quotactl_fd, fd, QCMD((unsigned)Q_GETINFO, type), 0, &(struct dqinfo){0}) ||
	    fstat(fd, &stat) || space_get_quota(fd, stat.st_uid, stat.st_gid, of_group, &quota))
		return false;

	/* The soft limit is never the higher, and refuses writes too once its time is up. */
	uint64_t limit = quota.bytes.soft ? quota.bytes.soft : quota.bytes.hard;

	return limit && quota.bytes.used + margin > limit;
}

bool space_is_short(int fd, unsigned sessions)
{
	uint64_t margin = (uint64_t)MARGIN_EACH * sessions;
	struct statfs system;

	/* A project's quota shows here. A file system with no size has no limit. */
	if (!fstatfs(fd, &system) && system.f_blocks &&
	    system.f_bavail * (uint64_t)system.f_frsize < margin)
		return true;
	return quota_is_short(fd, false, margin) || quota_is_short(fd, true, margin);
}
