#include "client/state/offsets.h"

#include <stdlib.h>

/* Short offsets run from this to twice this. Lower ones are the server's own. */
#define SHORT_FIRST (UINT32_C(1) << 30)
#define SLOTS_MIN 8u

struct offsets {
	struct hash_link link; /* by the directory's id */
	uint32_t count, capacity;
	uint32_t listed_count; /* when a listing first ended */
	struct __attribute__((packed)) slot {
		uint64_t full;
		uint32_t brief; /* 0 in an empty one */
	} * slots;
};

static struct offsets *find(struct client *client, const struct node *directory)
{
	return hash_item_at(hash_first(&client->offsets, hash_number(directory->id)),
	                    offsetof(struct offsets, link));
}

static struct offsets *find_or_make(struct client *client, const struct node *directory)
{
	struct offsets *table = find(client, directory);

	if (!table) {
		table = xmalloc(sizeof(*table));
		*table = (struct offsets){.capacity = SLOTS_MIN,
		                          .slots = xcalloc(SLOTS_MIN, sizeof(struct slot))};
		hash_insert(&client->offsets, &table->link, hash_number(directory->id));
	}
	return table;
}

/* The one that it has, or else would get. */
static struct slot *slot_of(const struct offsets *table, uint64_t brief)
{
	uint32_t index = (uint32_t)brief & (table->capacity - 1);

	while (table->slots[index].brief && table->slots[index].brief != brief)
		index = (index + 1) & (table->capacity - 1);
	return &table->slots[index];
}

static void insert(struct offsets *table, struct slot slot)
{
	*slot_of(table, slot.brief) = slot;
	if (++table->count <= table->capacity / 4 * 3)
		return;

	struct offsets old = *table;

	table->capacity *= 2;
	table->slots = xcalloc(table->capacity, sizeof(slot));
	for (uint32_t i = 0; i < old.capacity; i++)
		if (old.slots[i].brief)
			*slot_of(table, old.slots[i].brief) = old.slots[i];
	free(old.slots);
}

uint64_t offset_shorten(struct client *client, struct node *directory, uint64_t offset)
{
	if (offset < SHORT_FIRST)
		return offset;

	struct offsets *table = find_or_make(client, directory);

	/* Past that, 64-bit programs at least can go on. */
	for (uint64_t hash = hash_number(offset); table->count < SHORT_FIRST / 2; hash++) {
		uint32_t brief = SHORT_FIRST + (uint32_t)(hash % SHORT_FIRST);
		const struct slot *slot = slot_of(table, brief);
		bool is_new = !slot->brief;

		if (is_new)
			insert(table, (struct slot){offset, brief});
		if (is_new || slot->full == offset)
			return brief;
	}
	return offset;
}

uint64_t offset_lengthen(struct client *client, const struct node *directory, uint64_t offset)
{
	const struct offsets *table = find(client, directory);
	const struct slot *slot = table ? slot_of(table, offset) : NULL;

	return slot && slot->brief ? slot->full : offset;
}

void offsets_listing_ended(struct client *client, const struct node *directory)
{
	struct offsets *table = find(client, directory);

	if (table && !table->listed_count)
		table->listed_count = table->count;
}

void offsets_listing_began(struct client *client, const struct node *directory)
{
	const struct offsets *table = find(client, directory);

	if (table && table->listed_count && table->count / 2 > table->listed_count + 1024)
		offsets_drop(client, directory);
}

static void free_table(struct hash_link *link, void *unused)
{
	struct offsets *table = container_of(link, struct offsets, link);

	free(table->slots);
	free(table);
}

void offsets_drop(struct client *client, const struct node *directory)
{
	struct offsets *table = find(client, directory);

	if (table) {
		hash_remove(&client->offsets, &table->link);
		free_table(&table->link, NULL);
	}
}

void offsets_free(struct client *client)
{
	hash_visit(&client->offsets, free_table, NULL);
	hash_fini(&client->offsets);
}

void offsets_serialize(struct archive *archive, struct client *client, struct node *directory)
{
	struct offsets *table = find(client, directory);
	size_t capacity = archive_count(archive, table ? table->capacity : 0);

	if (!capacity ||
	    !archive_expect(archive, capacity >= SLOTS_MIN && !(capacity & (capacity - 1))))
		return;
	if (archive->is_loading) {
		table = find_or_make(client, directory);
		table->capacity = (uint32_t)capacity;
		table->slots = xrealloc(table->slots, capacity * sizeof(struct slot));
	}
	ARCHIVE(archive, table->count);
	ARCHIVE(archive, table->listed_count);
	archive_bytes(archive, table->slots, capacity * sizeof(struct slot));
}
