#include "client/cache/retries.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/internal.h"

/* A second try that fails in the kernel never reaches us. */
#define RECORD_LIFE_NS (5 * NS_PER_S)
#define RECORDS_MAX 16384 /* past which the oldest goes */

struct retry {
	struct hash_link by_thread;
	struct list link;
	uint64_t until_ns;
	uint32_t tid;

	/* The ESTALE may have been for a call that needs no checks, such as stat, and then the
	 * thread's next open is a first try. So that it walks afresh too, it is granted no names.
	 */
	bool is_unsure, is_expected, was_checked;
	/* A path through /proc/self/fd leads to the same node again, with no lookup. */
	uint64_t refused_id, refused_stamp, refused_heard;
	/* The walk's last step. */
	uint64_t place, found_ino, found_size;
	uint64_t missed_ns; /* when the name was first found missing */
	bool is_missing, was_cached, has_repeated, has_passed_directory;
	bool may_be_another; /* it went on after a missing name, as the next system call would */

	uint64_t denied_id;
	uint32_t denied_uid;
	int error;
};

static void drop(struct cache *cache, struct retry *retry)
{
	hash_remove(&cache->retries, &retry->by_thread);
	list_remove(&retry->link);
	free(retry);
}

void retries_free(struct cache *cache)
{
	list_for_each(retry, &cache->retries_by_age, struct retry, link)
		drop(cache, retry);
	hash_fini(&cache->retries);
}

static struct retry *find_any(struct client *client, uint32_t tid)
{
	return hash_item_at(hash_first(&client->cache->retries, hash_number(tid)),
	                    offsetof(struct retry, by_thread));
}

static struct retry *find(struct client *client, uint32_t tid)
{
	struct retry *retry = find_any(client, tid);

	return retry && retry->until_ns > now_ns(client) ? retry : NULL;
}

void retries_note_outage(struct client *client, uint64_t began_ns)
{
	list_for_each(retry, &client->cache->retries_by_age, struct retry, link)
		if (retry->until_ns > began_ns)
			retry->until_ns = MAX(retry->until_ns, now_ns(client) + LATE_WAKE_NS);
}

static struct retry *find_or_add(struct client *client, uint32_t tid)
{
	struct cache *cache = client->cache;
	struct retry *retry = find_any(client, tid);

	if (retry && retry->until_ns <= now_ns(client))
		drop(cache, retry);
	else if (!retry && cache->retries.count == RECORDS_MAX)
		drop(cache, list_first(&cache->retries_by_age, struct retry, link));
	retry = find_any(client, tid);
	if (!retry) {
		retry = xcalloc(1, sizeof(*retry));
		retry->tid = tid;
		hash_insert(&client->cache->retries, &retry->by_thread, hash_number(tid));
	}
	retry->until_ns = now_ns(client) + RECORD_LIFE_NS;
	list_remove(&retry->link);
	list_append(&client->cache->retries_by_age, &retry->link);
	return retry;
}

static uint64_t place_of(const struct node *parent, struct span name)
{
	return hash_bytes_stable(parent->id, name.at, name.length);
}

static uint64_t *missed_until_ns(struct client *client, uint64_t place)
{
	return &client->cache->missed_until_ns[place % ARRAY_SIZE(client->cache->missed_until_ns)];
}

bool retries_forbid_missing_name(struct client *client, const struct node *parent, struct span name)
{
	return *missed_until_ns(client, place_of(parent, name)) > now_ns(client);
}

void retries_expect(struct client *client, uint32_t tid, struct node *refused, unsigned checks)
{
	struct retry *retry = find_or_add(client, tid);

	if (refused && S_ISREG(refused->type) && (checks & CHECK_FIRST_TRY)) {
		/* It may have been refused for a size that we have yet to learn. */
		cached(refused)->has_shrunk |=
			cached(refused)->size_max <= cache_server_size(refused);
		cache_owe_size(client, refused);
	}
	if (refused && !S_ISDIR(refused->type) && !tid)
		invalidate(client, refused, INVALIDATE_NAME | INVALIDATE_PATH);
	retry->is_expected = true;
	retry->was_checked = checks;
	retry->is_unsure = !(checks & CHECK_FIRST_TRY);
	retry->refused_id = refused && (!tid || !retry->is_unsure) && !(checks & CHECK_AFTER_MISS)
	                            ? refused->id
	                            : 0;
	retry->refused_stamp = client->cache->clock;
	retry->refused_heard = client->cache->heard;
	retry->place = retry->found_ino = 0;
	retry->is_missing = retry->may_be_another = retry->has_passed_directory = false;
}

void retries_note_lookup(struct client *client, uint32_t tid, const struct node *parent,
                         struct span name, struct entry *entry, struct asked asked)
{
	struct retry *retry = find(client, tid);

	if (retry && entry)
		retry->denied_id = 0;
	if (!retry || !retry->is_expected)
		return;

	uint64_t place = place_of(parent, name);

	/* A walk ends at a missing name. It asks again at once if it had the name cached. */
	if (tid && retry->is_missing &&
	    (place != retry->place || retry->has_repeated ||
	     (!retry->was_cached && asked.at_ns > retry->missed_ns + WAKE_NS))) {
		retry->is_expected = false;
		return;
	}
	retry->has_repeated = retry->is_missing;
	retry->may_be_another |= retry->is_missing;
	if (entry && tid && (retry->is_unsure || retry->may_be_another))
		entry->name_grant_ms = 0;
	retry->was_cached = !retry->is_missing && place != retry->place &&
	                    cache_object_at(client, parent, name);
	if (!retry->is_missing)
		retry->missed_ns = now_ns(client);
	retry->has_passed_directory |= entry && S_ISDIR(entry->attributes.mode);
	retry->is_missing = !entry;
	retry->place = place;
	retry->found_ino = entry ? entry->attributes.ino : 0;
	retry->found_size = entry ? entry->attributes.size : 0;
	if (!entry) {
		retry->refused_id = 0;
		*missed_until_ns(client, place) = now_ns(client) + RECORD_LIFE_NS;
	}
}

bool retries_forbid_file_names(struct client *client)
{
	const struct retry *retry = find(client, 0);

	return retry && retry->is_expected;
}

/* The thread has taken its lookup's size by now, unless an invalidation crossed that. */
static void confirm_size(struct client *client, const struct retry *retry, struct node *node)
{
	struct cached *known = cached(node);

	if (retry->refused_id == node->id && retry->found_ino == node->ino &&
	    !was_invalidated(client, node, retry->refused_stamp) && !known->is_invalidating &&
	    !known->due[WORK_INODE] && known->inode_forced_ns + WAKE_NS <= now_ns(client) &&
	    known->attributes.size == retry->found_size && known->size_min <= retry->found_size)
		known->size_max = retry->found_size;
}

unsigned retries_choose_checks(struct client *client, uint32_t tid, struct node *node,
                               struct span name, struct fresh_walk *since)
{
	unsigned path = client_takes_grants(client) ? CHECK_PATH | CHECK_UNHEARD : 0;
	struct retry *retry = find(client, tid);
	bool is_expected = retry && retry->is_expected;
	/* With no name granted, this very call has looked it up, or has come by no name. */
	unsigned place = (name.length ? !is_expected : cache_name_is_granted(client, node))
	                         ? CHECK_PLACE
	                         : 0;

	/* Its walk may have been slow, unless it can be a second try. */
	if (!tid && !name.length && path &&
	    (!is_expected || (retry->refused_id != node->id &&
	                      cached(node)->lost_until_ns + LATE_WAKE_NS > now_ns(client))))
		place = CHECK_PLACE;
	if (!tid)
		return place | path;

	unsigned checks = CHECK_PLACE | CHECK_FIRST_TRY | path;

	if (retry && !is_expected && retry->is_missing)
		checks |= CHECK_AFTER_MISS;
	if (is_expected &&
	    (name.length ? retry->place == place_of(node, name)
	                 : retry->refused_id == node->id || retry->found_ino == node->ino)) {
		checks = !retry->is_unsure                                    ? 0
		         : retry->has_passed_directory && !retry->was_checked ? place
		                                                              : place | path;
		if (retry->may_be_another) {
			checks |= place | path;
			*since = (struct fresh_walk){{.stamp = retry->refused_stamp},
			                             retry->refused_heard};
		}
		if (!name.length)
			confirm_size(client, retry, node);
	}
	if (retry)
		drop(client->cache, retry);
	return checks;
}

struct node *retries_defer_error(struct client *client, uint32_t tid, uint32_t uid,
                                 struct node *parent, struct span name, int error,
                                 struct entry *entry)
{
	struct node *node = node_at(client, parent, name);

	if (!node || !S_ISDIR(node->type) || !node->lookups || error == -ENOENT ||
	    error == -ESTALE || error == -EINTR)
		return NULL;

	struct retry *retry = find_or_add(client, tid);

	retry->denied_id = node->id;
	retry->denied_uid = uid;
	retry->error = error;
	*entry = (struct entry){.attributes = attributes_of(node)};
	node->lookups++;
	return node;
}

int retries_take_error(struct client *client, uint32_t tid, uint32_t uid, const struct node *node)
{
	struct retry *retry = find(client, tid);

	if (!retry || retry->denied_id != node->id || retry->denied_uid != uid)
		return 0;
	/* Threads with no id share the record, and any of them may be the one that was refused. */
	retry->denied_id = tid ? 0 : node->id;
	return retry->error;
}

/* A second try that was taken for a first would be refused again, and the kernel makes no third. */
void retries_carry(struct archive *archive, struct client *client)
{
	struct cache *cache = client->cache;
	size_t count = archive_count(archive, cache->retries.count);
	struct list *at = cache->retries_by_age.next;

	for (size_t i = 0; i < count; i++) {
		struct retry *retry =
			archive->is_loading ? NULL : container_of(at, struct retry, link);
		uint32_t tid = retry ? retry->tid : 0;

		at = retry ? at->next : at;
		ARCHIVE(archive, tid);
		if (!retry)
			retry = find_or_add(client, tid);
		archive_time(archive, &retry->until_ns);
		ARCHIVE(archive, retry->is_unsure);
		ARCHIVE(archive, retry->is_expected);
		ARCHIVE(archive, retry->was_checked);
		ARCHIVE(archive, retry->refused_id);
		ARCHIVE(archive, retry->place);
		ARCHIVE(archive, retry->found_ino);
		ARCHIVE(archive, retry->found_size);
		archive_time(archive, &retry->missed_ns);
		ARCHIVE(archive, retry->is_missing);
		ARCHIVE(archive, retry->was_cached);
		ARCHIVE(archive, retry->has_repeated);
		ARCHIVE(archive, retry->has_passed_directory);
		ARCHIVE(archive, retry->may_be_another);
		ARCHIVE(archive, retry->denied_id);
		ARCHIVE(archive, retry->denied_uid);
		ARCHIVE(archive, retry->error);
	}
	for (size_t i = 0; i < ARRAY_SIZE(cache->missed_until_ns); i++)
		archive_time(archive, &cache->missed_until_ns[i]);
}
