/* An intrusive hash table that costs two words for each item, and shrinks as well as grows. The
 * caller computes the hashes, compares the keys and does the locking. All zeros is an empty table.
 */
#pragma once

#include "util/base.h"

struct hash_link {
	struct hash_link *next;
	uint64_t hash;
};

struct hash {
	struct hash_link **buckets;
	size_t bucket_count, count;
};

void hash_fini(struct hash *table);
void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash *table, struct hash_link *link);

/* The first link with this hash, and the next with the same one. NULL at the end. */
struct hash_link *hash_first(const struct hash *table, uint64_t hash);
struct hash_link *hash_next(const struct hash_link *link);

/* Visits every link. The visitor may free it, if the table is finished next, but not remove it. */
void hash_visit(const struct hash *table, void (*visit)(struct hash_link *, void *), void *context);

static inline void *hash_item_at(struct hash_link *link, size_t offset)
{
	return link ? (char *)link - offset : NULL;
}

/* Declares `item` and visits each with this hash. After removing one, leave the loop. */
#define hash_for_each(item, table, hash, type, member)                                         \
	for (type *item = hash_item_at(hash_first(table, hash), offsetof(type, member)); item; \
	     item = hash_item_at(hash_next(&item->member), offsetof(type, member)))

/* Spreads a number over 64 bits. No two numbers give the same result. */
static inline uint64_t hash_number(uint64_t number)
{
	number = (number ^ number >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	number = (number ^ number >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
	return number ^ number >> 32;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);
