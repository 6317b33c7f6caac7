/* The numbers by which the kernel knows our objects. An id is an index in a table, with a
 * generation in its upper half, so one that is outdated or made up finds nothing. An object holds
 * its own id, and the table points at that. All zeros is an empty table, whose first id is 1.
 * No id has its top bit set. */
#pragma once

#include "util/archive.h"

struct ids {
	union id_slot *slots;
	uint32_t count, capacity, first_free, generation;
};

void ids_fini(struct ids *ids);
/* Sets *id, which must stay where it is until it is removed. */
void ids_add(struct ids *ids, uint64_t *id);
void ids_remove(struct ids *ids, uint64_t id);
/* Saves the table's size, or makes an empty one of that size. Then ids_restore() puts each object
 * back under its id, and ids_restored() makes the rest available. */
void ids_serialize(struct archive *archive, struct ids *ids);
bool ids_restore(struct ids *ids, uint64_t *id);
void ids_restored(struct ids *ids);
/* The object that holds this id at `offset`, or NULL. */
void *ids_find(const struct ids *ids, uint64_t id, size_t offset);
/* The same by index, from 1 to `count`. */
void *ids_at(const struct ids *ids, uint32_t index, size_t offset);

static inline uint32_t id_generation(uint64_t id)
{
	return (uint32_t)(id >> 32);
}
