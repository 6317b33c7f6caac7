/* What the holder of a key may do, and as whom. */
#pragma once

#include "util/base.h"

#define NOBODY_ID 65534u
#define NO_ID UINT32_MAX /* to the kernel, "leave it as it is" */

struct rights {
	bool read_only, root_squash, all_squash;
	uint32_t anon_uid, anon_gid;
};

bool rights_equal(const struct rights *a, const struct rights *b);
/* After squashing. */
uint32_t rights_uid(const struct rights *rights, uint32_t uid);
uint32_t rights_gid(const struct rights *rights, uint32_t gid);
/* RIGHTS_* */
uint8_t rights_flags(const struct rights *rights);
