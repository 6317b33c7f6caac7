/* The handles of nodes that the kernel has forgotten, by number, since a program may have kept that
 * in a file handle. When there are too many, the older half goes. All zeros is empty. */
#pragma once

#include "proto/types.h"
#include "util/archive.h"
#include "util/hash.h"

struct forgotten {
	struct forgotten_half {
		struct hash table;
		char *memory;
		size_t used;
	} newer, older;
};

void forgotten_fini(struct forgotten *forgotten);
void forgotten_add(struct forgotten *forgotten, uint64_t number, struct span handle);
/* Empty if there is none, and valid until the next is added. */
struct span forgotten_find(const struct forgotten *forgotten, uint64_t number);
void forgotten_serialize(struct archive *archive, struct forgotten *forgotten);
