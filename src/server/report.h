/* What `plaitfs clients`, `evict` and `metrics` ask of the server. */
#pragma once

#include "util/control.h"

/* The owner is the struct server. */
extern const struct control_command report_commands[];
