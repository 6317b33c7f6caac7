/* Taking over from release 0.2.0, whose state has the workings of its cache between the parts that
 * we need. These read past them, and the kernel is then told to drop everything. */
#pragma once

#include "client/state/node.h"

void v2_skip_node_cache(struct archive *archive, const struct node *node);
void v2_load_cache(struct archive *archive, struct client *client);
/* Its locks follow. NULL at the end. */
struct node *v2_next_open_node(struct archive *archive, struct client *client);
