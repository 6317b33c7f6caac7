#include "util/hash.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS_MIN 16

static struct hash_secret secret;

/* Before main() and any other constructor, so that no use has to check. */
__attribute__((constructor(101))) static void draw_secret(void)
{
	random_bytes(&secret, sizeof(secret));
}

void hash_set_secret(const struct hash_secret *chosen)
{
	secret = *chosen;
}

/* Multiply-shift: whichever two hashes differ, few multipliers give them one bucket. The mixing
 * before it keeps one collision that was found by timing from leading to more. */
static struct hash_link **bucket_of(const struct hash *table, uint64_t hash)
{
	uint64_t product = hash_number(hash ^ secret.bucket_key[0]) * (secret.bucket_key[1] | 1);

	return &table->buckets[product >> (64 - __builtin_ctzll(table->bucket_count))];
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

void hash_reserve(struct hash *table, size_t count)
{
	size_t bucket_count = BUCKETS_MIN;

	while (2 * bucket_count <= count)
		bucket_count *= 2;
	resize(table, bucket_count);
}

void hash_prefetch(const struct hash *table, uint64_t hash)
{
	__builtin_prefetch(bucket_of(table, hash), 1);
}

void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash)
{
	if (table->count >= 2 * table->bucket_count)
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

static inline uint64_t rotate(uint64_t word, unsigned bits)
{
	return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
	v[0] += v[1];
	v[2] += v[3];
	v[1] = rotate(v[1], 13) ^ v[0];
	v[3] = rotate(v[3], 16) ^ v[2];
	v[0] = rotate(v[0], 32) + v[3];
	v[2] += v[1];
	v[1] = rotate(v[1], 17) ^ v[2];
	v[3] = rotate(v[3], 21) ^ v[0];
	v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	sip_round(v);
	v[0] ^= word;
}

/* SipHash-1-3 of the number, in little-endian order, and then the bytes. */
uint64_t hash_bytes(uint64_t number, const void *bytes, size_t length)
{
	const uint64_t *key = secret.bytes_key;
	uint64_t v[4] = {
		key[0] ^ UINT64_C(0x736f6d6570736575), key[1] ^ UINT64_C(0x646f72616e646f6d),
		key[0] ^ UINT64_C(0x6c7967656e657261), key[1] ^ UINT64_C(0x7465646279746573)};
	uint64_t word, last = (uint64_t)(sizeof(number) + length) << 56;
	const uint8_t *at = bytes;

	sip_absorb(v, number);
	for (; length >= sizeof(word); at += sizeof(word), length -= sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		sip_absorb(v, le64toh(word));
	}
	for (size_t i = 0; i < length; i++)
		last |= (uint64_t)at[i] << 8 * i;
	sip_absorb(v, last);
	v[2] ^= 0xff;
	for (int i = 0; i < 3; i++)
		sip_round(v);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_bytes_stable(uint64_t number, const void *bytes, size_t length)
{
	uint64_t hash = hash_number(number) + length;

	for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + done, MIN(sizeof(word), length - done));
		hash = hash_number(hash ^ word);
	}
	return hash;
}
