#include "client/state/forgotten.h"

#include <stdlib.h>

#define HALF_SIZE (32 * MIB)

struct record {
	struct hash_link link; /* its hash is the number */
	uint8_t length;
	char handle[];
};

static size_t record_size(size_t length)
{
	return ROUND_UP(offsetof(struct record, handle) + length, _Alignof(struct record));
}

static void half_fini(struct forgotten_half *half)
{
	hash_fini(&half->table);
	free(half->memory);
	*half = (struct forgotten_half){0};
}

void forgotten_fini(struct forgotten *forgotten)
{
	half_fini(&forgotten->newer);
	half_fini(&forgotten->older);
}

static struct record *find(const struct forgotten_half *half, uint64_t number)
{
	return hash_item_at(hash_first(&half->table, number), offsetof(struct record, link));
}

void forgotten_add(struct forgotten *forgotten, uint64_t number, struct span handle)
{
	struct forgotten_half *half = &forgotten->newer;
	struct record *record = find(half, number);

	if (record && span_equal(span_of(record->handle, record->length), handle))
		return;
	if (record)
		hash_remove(&half->table, &record->link);
	if (half->used + record_size(handle.length) > HALF_SIZE) {
		half_fini(&forgotten->older);
		forgotten->older = *half;
		*half = (struct forgotten_half){0};
	}
	if (!half->memory)
		half->memory = xmalloc(HALF_SIZE);
	record = (void *)(half->memory + half->used);
	record->length = (uint8_t)handle.length;
	memcpy(record->handle, handle.at, handle.length);
	half->used += record_size(handle.length);
	hash_insert(&half->table, &record->link, number);
}

struct span forgotten_find(const struct forgotten *forgotten, uint64_t number)
{
	const struct record *record = find(&forgotten->newer, number);

	if (!record)
		record = find(&forgotten->older, number);
	return record ? span_of(record->handle, record->length) : (struct span){0};
}

static void save_half(struct archive *archive, const struct forgotten_half *half)
{
	for (size_t at = 0; at < half->used;) {
		struct record *record = (void *)(half->memory + at);

		archive_put(archive, record->length);
		archive_bytes(archive, &record->link.hash, sizeof(record->link.hash));
		archive_bytes(archive, record->handle, record->length);
		at += record_size(record->length);
	}
}

void forgotten_serialize(struct archive *archive, struct forgotten *forgotten)
{
	char handle[HANDLE_MAX];
	uint64_t number;

	if (!archive->is_loading) {
		save_half(archive, &forgotten->older);
		save_half(archive, &forgotten->newer);
		archive_put(archive, 0);
		return;
	}
	for (size_t length; (length = archive_get(archive)) &&
	                    archive_expect(archive, length <= sizeof(handle));) {
		archive_bytes(archive, &number, sizeof(number));
		archive_bytes(archive, handle, length);
		forgotten_add(forgotten, number, span_of(handle, length));
	}
}
