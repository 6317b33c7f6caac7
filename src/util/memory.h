/* How much memory this process may still take. */
#pragma once

#include "util/base.h"

/* The least that the machine and the process's version 2 cgroups have left, in bytes. The page
 * cache counts as left. */
uint64_t memory_available(void);
