/* Copies of the kernel's pages, by which to tell which bytes a mapping has changed.
 *
 * The kernel writes a mapping back in whole pages, which would undo whatever else has been written
 * to them. So once a file that may be mapped has another writer, each page that the kernel gets has
 * a twin, and only the bytes that differ from it are sent. Call these with the node's lock held. */
#pragma once

#include "client/cache/cache.h"

#define TWIN_SIZE 4096u

/* Compares up to TWIN_SIZE bytes that were written back with their twin, and brings that up to
 * date. Sets a bit in `mask` for each that differs. With no twin it sets all, and returns false. */
bool twins_compare(struct node *node, uint64_t offset, struct span bytes, uint8_t *mask);
bool twins_are_kept(const struct node *node);
