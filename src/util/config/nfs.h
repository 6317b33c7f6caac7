/* What to tell someone who gives an option of NFS's. */
#pragma once

#include <stdbool.h>

/* For a mount option, or else a word of /etc/exports, in any letter case. NULL for any other. */
const char *nfs_advice(const char *word, bool is_for_mount);
