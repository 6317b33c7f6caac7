/* Hearing of changes. One request always stands at the server, naming the last notice that we have,
 * so a reply that is lost with its path is simply sent again. */
#pragma once

struct client;

/* On lane 0. Starting again makes the request anew, for a server that forgot us. */
void notices_start(struct client *client);
void notices_start_again(struct client *client);
