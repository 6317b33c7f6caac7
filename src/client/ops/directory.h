/* Reading a directory, a large batch at a time. One reader is used by one thread at a time. */
#pragma once

#include "client/cache/pages.h"
#include "client/call/call.h"

struct directory;

/* Asks the server nothing. */
struct directory *directory_new(struct client_lane *lane, struct node *node, bool spares_atime,
                                struct listing_use *use);
void directory_free(struct client *client, struct directory *directory);
/* The id by which the kernel knows an open directory, and the way back. */
uint64_t directory_fh(const struct directory *directory);
struct directory *client_directory(struct client *client, uint64_t fh);
/* Private to src/client: frees those that the kernel never did. */
void directories_free(struct client *client);

/* Has the names from `offset` on at hand, with attributes if `plus`, unless they are already. */
void client_fetch_names(const struct requester *from, struct directory *directory, uint64_t offset,
                        bool plus);

/* The next name at hand, or false. It stays next until directory_advance(). */
bool directory_peek(struct directory *directory, struct listed *listed);
void directory_advance(struct directory *directory, const struct listed *listed);
/* There were none at hand. Returns whether the kernel may keep those that it was given. */
bool directory_end(struct client *client, struct directory *directory);
/* No more names are taken before the next client_fetch_names(). */
void directory_pause(struct client *client, struct directory *directory);
/* The node of a name from directory_peek(), with a lookup counted and listed->entry cut to what may
 * be cached. NULL if it came without attributes, they have been overtaken, or it is an open file.
 */
struct node *directory_look_up(struct client_lane *lane, struct directory *directory,
                               struct listed *listed);

void directories_serialize(struct archive *archive, struct client *client);
