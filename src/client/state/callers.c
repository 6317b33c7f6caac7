#include "client/state/callers.h"

void callers_init(struct callers *callers)
{
	pthread_mutex_init(&callers->mutex, NULL);
	list_init(&callers->threads.by_use);
	list_init(&callers->users.by_use);
}

void callers_fini(struct callers *callers)
{
	hash_fini(&callers->threads.table);
	hash_fini(&callers->users.table);
	pthread_mutex_destroy(&callers->mutex);
}

static struct tally *take_tally(struct tallies *tallies)
{
	if (tallies->count < TALLIES_MAX)
		return &tallies->all[tallies->count++];

	struct tally *oldest = list_pop(&tallies->by_use, struct tally, link);

	hash_remove(&tallies->table, &oldest->by_id);
	return oldest;
}

static void add(struct tallies *tallies, uint32_t tid, uint32_t uid, uint64_t bytes)
{
	uint64_t hash = hash_number((uint64_t)tid << 32 | uid);
	struct tally *tally =
		hash_item_at(hash_first(&tallies->table, hash), offsetof(struct tally, by_id));

	if (!tally) {
		tally = take_tally(tallies);
		tally->stats = (struct caller_stats){.tid = tid, .uid = uid};
		hash_insert(&tallies->table, &tally->by_id, hash);
	}
	list_remove(&tally->link);
	list_append(&tallies->by_use, &tally->link);
	tally->stats.requests++;
	tally->stats.bytes += bytes;
}

void callers_count(struct callers *callers, uint32_t tid, uint32_t uid, uint64_t bytes)
{
	pthread_mutex_lock(&callers->mutex);
	add(&callers->threads, tid, uid, bytes);
	add(&callers->users, 0, uid, bytes);
	pthread_mutex_unlock(&callers->mutex);
}

unsigned callers_list(struct callers *callers, const struct tallies *tallies,
                      struct caller_stats list[TALLIES_MAX])
{
	pthread_mutex_lock(&callers->mutex);

	unsigned count = tallies->count;

	for (unsigned i = 0; i < count; i++)
		list[i] = tallies->all[i].stats;
	pthread_mutex_unlock(&callers->mutex);
	return count;
}
