/* Hearing of changes. One request stands at the server, naming the last notice that we have, so a
 * reply that is lost with its path is simply sent again. It also says how far the kernel has
 * dropped what those notices name, which other mounts' changes wait for. */
#pragma once

struct client;

/* Before the lanes run. Posting client->recalls_done then starts the request. */
void notices_init(struct client *client);
/* On lane 0: makes the request anew, for a server that forgot us. */
void notices_start_again(struct client *client);
