#include "server/fs/permission.h"

#include <linux/posix_acl.h>
#include <stdlib.h>
#include <sys/xattr.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"
#include "server/fs/inspect.h"

static bool is_member(const struct caller *caller, uint32_t gid)
{
	return credentials_in_group(caller, &(struct rights){0}, gid);
}

/* What an ACL, as its extended attribute holds it, gives anyone but the owner. */
static unsigned rights_by_acl(struct reader acl, const struct statx *stat,
                              const struct caller *caller)
{
	unsigned mask = stat->stx_mode >> 3, of_groups = 0;
	bool is_in_group = false;

	for (read_u32(&acl); acl.left && !acl.failed;) {
		uint16_t tag = read_u16(&acl), rights = read_u16(&acl);
		uint32_t id = read_u32(&acl);

		if (tag == ACL_USER && id == caller->uid)
			return rights & mask;
		if ((tag == ACL_GROUP_OBJ && is_member(caller, stat->stx_gid)) ||
		    (tag == ACL_GROUP && is_member(caller, id))) {
			is_in_group = true;
			of_groups |= rights;
		}
	}
	return is_in_group ? of_groups & mask : stat->stx_mode;
}

static int read_rights(const struct object *object, const struct caller *caller, unsigned *rights)
{
	char *acl = xmalloc(XATTR_VALUE_MAX);
	int length = checked(getxattr(fd_path(object->fd).text, "system.posix_acl_access", acl,
	                              XATTR_VALUE_MAX));

	if (length > 0)
		*rights = rights_by_acl(reader_of(acl, (size_t)length), &object->stat, caller);
	free(acl);
	return length >= 0 || length == -ENODATA || length == -EOPNOTSUPP ? 0 : length;
}

int permission_check(const struct object *object, const struct caller *caller, unsigned wanted)
{
	const struct statx *stat = &object->stat;
	bool owns = caller->uid == stat->stx_uid;
	unsigned rights = stat->stx_mode >> (owns ? 6 : is_member(caller, stat->stx_gid) ? 3 : 0);
	/* Linux ignores an ACL whose mask is empty. */
	int flags = owns || !(stat->stx_mode & S_IRWXG)
	                    ? ATTRIBUTE_NO_ACL
	                    : object_xattr_flags(object, thread_may_block());
	int error = MIN(flags, 0);

	if (!error && !(flags & ATTRIBUTE_NO_ACL))
		error = thread_may_block() ? read_rights(object, caller, &rights) : WOULD_BLOCK;
	return error || (rights & wanted) ? error : -EACCES;
}
