#include "client/state/ids.h"

#include <stdlib.h>

#define SLOTS_MIN 64
#define FREE 1u /* the lowest bit of a free slot; the others give the next free index */

union id_slot {
	uint64_t *id;
	uintptr_t free;
};

static union id_slot *slot_of(const struct ids *ids, uint64_t id)
{
	return &ids->slots[(uint32_t)id - 1];
}

void ids_fini(struct ids *ids)
{
	free(ids->slots);
	*ids = (struct ids){0};
}

void ids_add(struct ids *ids, uint64_t *id)
{
	uint32_t index = ids->first_free;

	if (index) {
		ids->first_free = (uint32_t)(slot_of(ids, index)->free >> 1);
	} else {
		if (ids->count == ids->capacity) {
			REQUIRE(ids->capacity <= UINT32_MAX / 2);
			ids->capacity = MAX(ids->capacity * 2, SLOTS_MIN);
			ids->slots = xrealloc(ids->slots, ids->capacity * sizeof(*ids->slots));
		}
		index = ++ids->count;
	}
	*id = (uint64_t)(ids->generation++ & INT32_MAX) << 32 | index;
	slot_of(ids, index)->id = id;
}

static void make_free(struct ids *ids, uint32_t index)
{
	slot_of(ids, index)->free = (uintptr_t)ids->first_free << 1 | FREE;
	ids->first_free = index;
}

void ids_remove(struct ids *ids, uint64_t id)
{
	REQUIRE(ids_find(ids, id, 0));
	make_free(ids, (uint32_t)id);
}

void *ids_find(const struct ids *ids, uint64_t id, size_t offset)
{
	if (!(uint32_t)id || (uint32_t)id > ids->count)
		return NULL;

	const union id_slot *slot = slot_of(ids, id);

	return slot->free & FREE || *slot->id != id ? NULL : (char *)slot->id - offset;
}

void *ids_at(const struct ids *ids, uint32_t index, size_t offset)
{
	const union id_slot *slot = slot_of(ids, index);

	return slot->free & FREE ? NULL : (char *)slot->id - offset;
}

void ids_serialize(struct archive *archive, struct ids *ids)
{
	ARCHIVE(archive, ids->count);
	ARCHIVE(archive, ids->generation);
	if (!archive->is_loading)
		return;
	ids->capacity = MAX(ids->count, SLOTS_MIN);
	ids->slots = xmalloc(ids->capacity * sizeof(*ids->slots));
	for (uint32_t i = 0; i < ids->count; i++)
		ids->slots[i].free = FREE;
}

bool ids_restore(struct ids *ids, uint64_t *id)
{
	if (!(uint32_t)*id || (uint32_t)*id > ids->count || !(slot_of(ids, *id)->free & FREE))
		return false;
	slot_of(ids, *id)->id = id;
	return true;
}

void ids_restored(struct ids *ids)
{
	for (uint32_t index = ids->count; index; index--)
		if (slot_of(ids, index)->free & FREE)
			make_free(ids, index);
}
