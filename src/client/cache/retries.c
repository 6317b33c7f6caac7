#include "client/cache/retries.h"

#include <stdlib.h>

#include "client/cache/internal.h"

/* A retry that fails in the kernel never reaches us. */
#define RECORD_LIFE_NS (5 * NS_PER_S)
#define RECORDS_MAX 16384 /* past which the oldest goes */

struct retry {
	struct hash_link by_thread;
	struct list link;
	uint64_t until_ns;
	uint32_t tid;

	bool is_expected;
	bool is_adopted; /* so its walk is not known */
	/* The retry may have ended, as a stat's does or at a missing name, and then the thread's
	 * next call is new. So that it walks afresh too, the thread is granted no names. */
	bool may_be_over;
	uint64_t heard;
	/* A path through /proc/self/fd leads to the same node again, with no lookup. */
	uint64_t refused_id;
	uint64_t last_name, last_ino; /* the walk's latest step */

	uint64_t denied_id;
	uint32_t denied_uid;
	int error;
};

static void drop(struct cache *cache, struct retry *retry)
{
	hash_remove(&cache->retries, &retry->by_thread);
	list_remove(&retry->link);
	cache->retry_count--;
	free(retry);
}

void retries_free(struct cache *cache)
{
	list_for_each(retry, &cache->retries_by_age, struct retry, link)
		drop(cache, retry);
	hash_fini(&cache->retries);
}

static struct retry *find(struct cache *cache, uint32_t tid)
{
	return hash_item_at(hash_first(&cache->retries, hash_number(tid)),
	                    offsetof(struct retry, by_thread));
}

/* Returns with the cache's lock held, unless it returns NULL. */
static struct retry *lock_record(struct client *client, uint32_t tid)
{
	struct cache *cache = client->cache;

	if (!cache->retry_count)
		return NULL;
	cache_lock(client);

	struct retry *retry = find(cache, tid);

	if (retry && retry->until_ns > now_ns(client))
		return retry;
	if (retry)
		drop(cache, retry);
	cache_unlock(client);
	return NULL;
}

static struct retry *lock_or_add_record(struct client *client, uint32_t tid)
{
	struct cache *cache = client->cache;

	cache_lock(client);

	struct retry *retry = find(cache, tid);

	if (retry && retry->until_ns <= now_ns(client))
		drop(cache, retry);
	else if (!retry && cache->retry_count == RECORDS_MAX)
		drop(cache, list_first(&cache->retries_by_age, struct retry, link));
	if (!(retry = find(cache, tid))) {
		retry = xcalloc(1, sizeof(*retry));
		retry->tid = tid;
		hash_insert(&cache->retries, &retry->by_thread, hash_number(tid));
		cache->retry_count++;
	}
	retry->until_ns = now_ns(client) + RECORD_LIFE_NS;
	list_remove(&retry->link);
	list_append(&cache->retries_by_age, &retry->link);
	return retry;
}

/* The retry of a thread with no id may find another directory, and shows only in its name. */
static uint64_t name_hash(uint32_t tid, const struct node *parent, struct span name)
{
	return hash_bytes(tid ? parent->id : 0, name.at, name.length);
}

void retries_expect(struct client *client, uint32_t tid, const struct node *node, struct span name,
                    bool is_checked, uint64_t last_notice)
{
	struct retry *retry = lock_or_add_record(client, tid);

	retry->is_expected = true;
	retry->is_adopted = false;
	retry->may_be_over = !is_checked;
	retry->heard = MAX(client->cache->heard, last_notice);
	retry->refused_id = tid && is_checked && !name.length ? node->id : 0;
	retry->last_name = !tid && is_checked && name.length ? name_hash(0, node, name) : 0;
	retry->last_ino = 0;
	/* Only a name that the kernel may cache is checked, so the retry's last is not. */
	if (!tid)
		client->cache->no_file_names_until_ns = retry->until_ns;
	cache_unlock(client);
}

void retries_adopt(struct client *client, uint32_t tid)
{
	struct retry *retry = lock_or_add_record(client, tid);

	retry->is_expected = retry->is_adopted = true;
	cache_unlock(client);
}

bool retries_are_expected(struct client *client, uint32_t tid)
{
	struct retry *retry = lock_record(client, tid);
	bool is_expected = retry && retry->is_expected;

	if (retry)
		cache_unlock(client);
	return is_expected;
}

void retries_note_delay(struct client *client, uint32_t tid, uint64_t delay_ns)
{
	cache_lock(client);

	struct retry *retry = find(client->cache, tid);

	if (retry)
		retry->until_ns += delay_ns;
	cache_unlock(client);
}

bool retries_note_lookup(struct client *client, uint32_t tid, const struct node *parent,
                         struct span name, uint64_t ino)
{
	struct retry *retry = lock_record(client, tid);

	if (!retry)
		return true;

	uint64_t hash = name_hash(tid, parent, name);

	if (ino)
		retry->denied_id = 0;
	if (tid && retry->is_expected) {
		/* A walk ends at a missing name, though it asks twice if it had that cached. */
		retry->is_expected =
			!retry->last_name || retry->last_ino || hash == retry->last_name;
		retry->may_be_over |= retry->last_name && !retry->last_ino;
		retry->last_name = hash;
		retry->last_ino = ino;
		retry->refused_id = ino ? retry->refused_id : 0;
	}

	bool may_cache = !tid || !retry->is_expected || (ino && !retry->may_be_over);

	cache_unlock(client);
	return may_cache;
}

enum attempt retries_classify(struct client *client, uint32_t tid, const struct node *node,
                              struct span name, uint64_t *heard)
{
	struct retry *retry = lock_record(client, tid);

	if (!retry)
		return ATTEMPT_FIRST;

	bool matches =
		retry->is_expected &&
		(retry->is_adopted ||
	         (name.length ? retry->last_name == name_hash(tid, node, name)
	                      : retry->refused_id == node->id || retry->last_ino == node->ino));
	enum attempt attempt = !matches             ? ATTEMPT_FIRST
	                       : retry->may_be_over ? ATTEMPT_EITHER
	                                            : ATTEMPT_RETRY;

	*heard = retry->heard;
	if (tid)
		drop(client->cache, retry);
	else if (matches)
		retry->is_expected = false;
	cache_unlock(client);
	return attempt;
}

struct node *retries_defer_error(struct client *client, uint32_t tid, uint32_t uid,
                                 struct node *parent, struct span name, int error)
{
	if (error == -ENOENT || error == -ESTALE || error == -EINTR)
		return NULL;

	struct node *node = node_at(client, parent, name);
	bool is_cached = false;

	if (node) {
		node_lock(client, node);
		is_cached = S_ISDIR(node->type) && node->lookups;
		node->lookups += is_cached;
		node_unlock(client, node);
	}
	node_put(client, node);
	if (!is_cached)
		return NULL;

	struct retry *retry = lock_or_add_record(client, tid);

	retry->denied_id = node->id;
	retry->denied_uid = uid;
	retry->error = error;
	cache_unlock(client);
	return node;
}

int retries_take_error(struct client *client, uint32_t tid, uint32_t uid, const struct node *node)
{
	struct retry *retry = lock_record(client, tid);

	if (!retry)
		return 0;

	int error = retry->denied_id == node->id && retry->denied_uid == uid ? retry->error : 0;

	/* Threads with no id share the record, and any of them may be the one that was refused. */
	if (error && tid)
		retry->denied_id = 0;
	cache_unlock(client);
	return error;
}

/* A retry that was taken for a first attempt could be refused again, and there is no third. */
void retries_serialize(struct archive *archive, struct client *client)
{
	if (archive->is_loading) {
		for (uint64_t tid; (tid = archive_get(archive));)
			retries_adopt(client, (uint32_t)tid);
		return;
	}
	list_for_each(retry, &client->cache->retries_by_age, struct retry, link)
		if (retry->tid && retry->is_expected && retry->until_ns > now_ns(client))
			archive_put(archive, retry->tid);
	archive_put(archive, 0);
}
