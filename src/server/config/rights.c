#include "server/config/rights.h"

#include "proto/ops.h"

bool rights_equal(const struct rights *a, const struct rights *b)
{
	return a->read_only == b->read_only && a->root_squash == b->root_squash &&
	       a->all_squash == b->all_squash && a->anon_uid == b->anon_uid &&
	       a->anon_gid == b->anon_gid;
}

uint32_t rights_uid(const struct rights *rights, uint32_t uid)
{
	return rights->all_squash || (rights->root_squash && !uid) ? rights->anon_uid : uid;
}

uint32_t rights_gid(const struct rights *rights, uint32_t gid)
{
	return rights->all_squash || (rights->root_squash && !gid) ? rights->anon_gid : gid;
}

uint8_t rights_flags(const struct rights *rights)
{
	return (rights->read_only ? RIGHTS_READ_ONLY : 0) |
	       (rights->all_squash ? RIGHTS_ALL_SQUASH : 0);
}
