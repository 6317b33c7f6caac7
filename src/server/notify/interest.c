#include "server/notify/interest.h"

#include <stdlib.h>

#define FILTER_WORDS (1u << 17)

struct words {
	size_t first, second;
};

void interests_init(struct interests *interests)
{
	*interests = (struct interests){.rotated_ns = monotonic_ns()};
	pthread_rwlock_init(&interests->lock, NULL);
	for (unsigned bucket = 0; bucket < INTEREST_BUCKETS; bucket++)
		list_init(&interests->buckets[bucket]);
	for (size_t i = 0; i < ARRAY_SIZE(interests->filters); i++)
		interests->filters[i] = xcalloc(FILTER_WORDS, sizeof(uint64_t));
}

void interests_fini(struct interests *interests)
{
	for (size_t i = 0; i < ARRAY_SIZE(interests->filters); i++)
		free((void *)interests->filters[i]);
	pthread_rwlock_destroy(&interests->lock);
}

void interests_add(struct interests *interests, struct subscriber *subscriber)
{
	pthread_rwlock_wrlock(&interests->lock);
	/* In turn among the emptiest, so that a new session seldom inherits an old one's interests.
	 */
	subscriber->bucket = ++interests->added % INTEREST_BUCKETS;
	for (unsigned bucket = 0; bucket < INTEREST_BUCKETS; bucket++)
		if (interests->bucket_sizes[bucket] < interests->bucket_sizes[subscriber->bucket])
			subscriber->bucket = bucket;
	interests->bucket_sizes[subscriber->bucket]++;
	interests->count++;
	list_append(&interests->buckets[subscriber->bucket], &subscriber->bucket_link);
	pthread_rwlock_unlock(&interests->lock);
}

void interests_remove(struct interests *interests, struct subscriber *subscriber)
{
	pthread_rwlock_wrlock(&interests->lock);
	interests->bucket_sizes[subscriber->bucket]--;
	interests->count--;
	list_remove(&subscriber->bucket_link);
	pthread_rwlock_unlock(&interests->lock);
}

bool interests_visit(struct interests *interests,
                     bool (*visit)(struct subscriber *subscriber, void *context), void *context)
{
	bool stopped = false;

	pthread_rwlock_rdlock(&interests->lock);
	for (unsigned bucket = 0; bucket < INTEREST_BUCKETS; bucket++)
		list_for_each(subscriber, &interests->buckets[bucket], struct subscriber,
		              bucket_link)
			stopped = stopped || visit(subscriber, context);
	pthread_rwlock_unlock(&interests->lock);
	return stopped;
}

static struct words words_of(struct inode_id id, enum interest_kind kind)
{
	uint64_t hash = hash_number((hash_number(id.shown_ino) ^ id.stamp) + kind);

	return (struct words){hash % FILTER_WORDS, (hash >> 32) % FILTER_WORDS};
}

void interest_subscribe(struct interests *interests, const struct subscriber *subscriber,
                        struct inode_id id, enum interest_kind kind)
{
	_Atomic uint64_t *filter = interests->filters[interests->current];
	struct words words = words_of(id, kind);

	filter[words.first] |= UINT64_C(1) << subscriber->bucket;
	filter[words.second] |= UINT64_C(1) << subscriber->bucket;
}

static uint64_t buckets_of(struct interests *interests, struct inode_id id, enum interest_kind kind)
{
	struct words words = words_of(id, kind);
	uint64_t buckets = 0;

	for (size_t i = 0; i < ARRAY_SIZE(interests->filters); i++)
		buckets |= interests->filters[i][words.first] & interests->filters[i][words.second];
	return buckets;
}

bool interest_exists(struct interests *interests, struct inode_id id, enum interest_kind kind)
{
	return buckets_of(interests, id, kind);
}

void interest_notify(struct interests *interests, const struct subscriber *actor,
                     struct inode_id id, enum notice_kind kind)
{
	struct notice notice = {.kind = kind, .ino = id.shown_ino, .name = span_of_text("")};
	uint64_t buckets = buckets_of(interests, id, INTEREST_CHANGES);

	if (!buckets)
		return;
	pthread_rwlock_rdlock(&interests->lock);
	for (; buckets; buckets &= buckets - 1) {
		struct list *bucket = &interests->buckets[__builtin_ctzll(buckets)];

		/* Inode numbers mean the same in all exports that are rooted on one device. */
		list_for_each(subscriber, bucket, struct subscriber, bucket_link)
			if (subscriber != actor &&
			    subscriber->export->volume.device == actor->export->volume.device)
				notice_queue_post(&subscriber->queue, &notice, false);
	}
	pthread_rwlock_unlock(&interests->lock);
}

void interests_age(struct interests *interests)
{
	uint64_t now_ns = monotonic_ns();
	unsigned older = !interests->current;

	if (now_ns - interests->rotated_ns < INTEREST_NS)
		return;
	for (size_t i = 0; i < FILTER_WORDS; i++)
		if (atomic_load_explicit(&interests->filters[older][i], memory_order_relaxed))
			interests->filters[older][i] = 0;
	interests->current = older;
	interests->rotated_ns = now_ns;
}
