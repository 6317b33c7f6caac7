/* The permission check of a client's kernel, for a path that no kernel has walked. It goes by the
 * caller's own ids, whomever the server acts as. */
#pragma once

#include "server/fs/object.h"

/* 0, -EACCES or WOULD_BLOCK. `wanted` is R_OK or X_OK, and object->stat must be fresh. */
int permission_check(const struct object *object, const struct caller *caller, unsigned wanted);
