/* An intrusive hash table that costs two words for each item, and shrinks as well as grows. The
 * caller computes the hashes, compares the keys and does the locking. All zeros is an empty table.
 *
 * Peers choose many of the keys. A secret that each process draws at its start decides the bucket
 * of a hash, and the hash of a byte string, so that nobody can pick keys that share a chain. */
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
/* Saves an empty table from growing step by step. */
void hash_reserve(struct hash *table, size_t count);
/* Starts to fetch the bucket of a table that is not empty, for an insertion a little later. */
void hash_prefetch(const struct hash *table, uint64_t hash);
void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash *table, struct hash_link *link);

/* The first link with this hash, and the next with the same one. NULL at the end. */
struct hash_link *hash_first(const struct hash *table, uint64_t hash);
struct hash_link *hash_next(const struct hash_link *link);

/* Visits every link, in an order that differs between processes. The visitor may free it, if the
 * table is finished next, but not remove it. */
void hash_visit(const struct hash *table, void (*visit)(struct hash_link *, void *), void *context);

static inline void *hash_item_at(struct hash_link *link, size_t offset)
{
	return link ? (char *)link - offset : NULL;
}

/* Declares `item` and visits each with this hash. After removing one, leave the loop. */
#define hash_for_each(item, table, hash, type, member)                                         \
	for (type *item = hash_item_at(hash_first(table, hash), offsetof(type, member)); item; \
	     item = hash_item_at(hash_next(&item->member), offsetof(type, member)))

/* Spreads a number over 64 bits. No two numbers give the same result. Handles and inode numbers
 * are made with it, so it is the same in every process and release. */
static inline uint64_t hash_number(uint64_t number)
{
	number = (number ^ number >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	number = (number ^ number >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
	return number ^ number >> 32;
}

/* Of a number and a byte string together. It means nothing outside this process. */
uint64_t hash_bytes(uint64_t number, const void *bytes, size_t length);
/* The same in every process and release, for values that leave the process or must replay. Anyone
 * can make it collide, so never for a table whose keys a peer chooses. */
uint64_t hash_bytes_stable(uint64_t number, const void *bytes, size_t length);

struct hash_secret {
	uint64_t bytes_key[2], bucket_key[2];
};

/* For tests. No table may hold anything, and no other thread may run. */
void hash_set_secret(const struct hash_secret *secret);
