/* Directory offsets that a 32-bit program can hold, in place of the server's larger ones.
 *
 * The kernel keeps a listing's offsets from one open to the next, so the table of them lasts as
 * long as the directory's node. Call these with the names' lock held. */
#pragma once

#include "client/state/node.h"

uint64_t offset_shorten(struct client *client, struct node *directory, uint64_t offset);
/* One that offset_shorten() did not give is left as it is. */
uint64_t offset_lengthen(struct client *client, const struct node *directory, uint64_t offset);
void offsets_listing_ended(struct client *client, const struct node *directory);
/* Its only reader starts again, so a table that is mostly of removed names can go. */
void offsets_listing_began(struct client *client, const struct node *directory);

void offsets_drop(struct client *client, const struct node *directory);
void offsets_free(struct client *client);
void offsets_serialize(struct archive *archive, struct client *client, struct node *directory);
