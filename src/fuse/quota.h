/* How plaitfs quota asks a mount. The kernel tells the mount who is asking. */
#pragma once

#include <sys/ioctl.h>

#include "proto/types.h"

/* On anything open in the mount. It gives the data of a QUOTA reply, and returns its length. */
#define QUOTA_IOCTL _IOC(_IOC_READ, 0xd7, 0x72, INLINE_DATA_MAX)
