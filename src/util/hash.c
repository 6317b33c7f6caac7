#include "util/hash.h"

#include <stdlib.h>
#include <string.h>

#define BUCKETS_MIN 16

static struct hash_link **bucket_of(const struct hash *table, uint64_t hash)
{
	return &table->buckets[hash & (table->bucket_count - 1)];
}

static void push(struct hash_link *link, void *table)
{
	struct hash_link **bucket = bucket_of(table, link->hash);

	link->next = *bucket;
	*bucket = link;
}

static void resize(struct hash *table, size_t bucket_count)
{
	struct hash old = *table;

	table->buckets = xcalloc(bucket_count, sizeof(void *));
	table->bucket_count = bucket_count;
	hash_visit(&old, push, table);
	free(old.buckets);
}

void hash_fini(struct hash *table)
{
	free(table->buckets);
	*table = (struct hash){0};
}

void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash)
{
	if (table->count >= table->bucket_count)
		resize(table, MAX(table->bucket_count * 2, BUCKETS_MIN));
	link->hash = hash;
	push(link, table);
	table->count++;
}

void hash_remove(struct hash *table, struct hash_link *link)
{
	struct hash_link **at = bucket_of(table, link->hash);

	for (; *at != link; at = &(*at)->next)
		REQUIRE(*at);
	*at = link->next;
	if (--table->count < table->bucket_count / 8 && table->bucket_count > BUCKETS_MIN)
		resize(table, table->bucket_count / 2);
}

static struct hash_link *skip_to(struct hash_link *link, uint64_t hash)
{
	while (link && link->hash != hash)
		link = link->next;
	return link;
}

struct hash_link *hash_first(const struct hash *table, uint64_t hash)
{
	return table->count ? skip_to(*bucket_of(table, hash), hash) : NULL;
}

struct hash_link *hash_next(const struct hash_link *link)
{
	return skip_to(link->next, link->hash);
}

void hash_visit(const struct hash *table, void (*visit)(struct hash_link *, void *), void *context)
{
	for (size_t i = 0; i < table->bucket_count; i++) {
		for (struct hash_link *link = table->buckets[i], *next; link; link = next) {
			next = link->next;
			visit(link, context);
		}
	}
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length)
{
	uint64_t hash = hash_number(seed) + length;

	for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + done, MIN(sizeof(word), length - done));
		hash = hash_number(hash ^ word);
	}
	return hash;
}
