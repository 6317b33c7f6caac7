/* Copies of the kernel's pages, by which to tell which bytes a mapping has changed.
 *
 * The kernel writes a mapping back in whole pages, which would undo whatever else has been written
 * to them. It tells us of no mapping, and a local program tells the server of no write until it is
 * done. So while a file is open for reading and writing, each page that the kernel has of it has a
 * twin, and only the bytes that differ from that are sent. */
#pragma once

#include "client/cache/cache.h"
#include "util/slabs.h"

#define TWIN_SIZE SLAB_PAGE_SIZE

/* With the node's lock held. Compares up to TWIN_SIZE bytes that were written back with their twin,
 * and brings that up to date. Sets a bit in `mask` for each that differs, or with no twin for all.
 */
void twins_compare(struct node *node, uint64_t offset, struct span bytes, uint8_t *mask);
/* Keeps the twins within their share of memory, by having pages dropped. On lane 0, whenever
 * client->upkeep is posted, and again at the time that it returns. */
uint64_t twins_trim(struct client *client);
/* Has pages dropped, and waits until few twins are left for an upgrade to copy. Not on a lane. */
void twins_shed(struct client *client);
