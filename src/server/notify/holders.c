#include "server/notify/holders.h"

#include <stdlib.h>

#define SHARD_HOLDERS_MAX 32768 /* past which the oldest is recalled */
#define BACKOFF_FIRST_NS NS_PER_S
#define BACKOFF_DOUBLINGS_MAX 3

/* One session's record of an object, or of a name in a directory. A name has one only if it was
 * granted as missing, or has been recalled. Otherwise CACHED_NAME on its object stands for it. */
struct holder {
	struct hash_link link; /* its hash is the key */
	struct list age_link;
	struct notice_queue *queue; /* referenced */
	uint64_t ino;
	uint64_t recalled; /* the number of its last recall, which later changes wait for too */
	uint64_t lapses_ns, backoff_until_ns;
	uint32_t opens;
	_Atomic uint8_t parts;
	uint8_t doublings;
};

/* Inode numbers mean the same in all exports that are rooted on one device. Two objects with one
 * key would only cause each other needless notices. */
static uint64_t key_of(const struct subscriber *subscriber, struct inode_id id)
{
	return hash_number(hash_number(id.shown_ino) ^ subscriber->export->volume.device) ^
	       id.stamp;
}

static uint64_t name_key(const struct subscriber *subscriber, struct inode_id directory,
                         struct span name)
{
	return hash_bytes(key_of(subscriber, directory), name.at, name.length);
}

static struct holder_shard *lock_shard(struct holders *holders, uint64_t key)
{
	struct holder_shard *shard = &holders->shards[key % HOLDER_SHARDS];

	pthread_mutex_lock(&shard->mutex);
	return shard;
}

static void drop(struct holder_shard *shard, struct holder *holder)
{
	hash_remove(&shard->table, &holder->link);
	list_remove(&holder->age_link);
	notice_queue_put(holder->queue);
	free(holder);
}

static void drop_lapsed(struct holders *holders, uint64_t now_ns)
{
	for (unsigned i = 0; i < HOLDER_SHARDS; i++) {
		struct holder_shard *shard = lock_shard(holders, i);

		list_for_each(holder, &shard->by_age, struct holder, age_link) {
			if (holder->lapses_ns > now_ns)
				break;
			drop(shard, holder);
		}
		pthread_mutex_unlock(&shard->mutex);
	}
}

void holders_init(struct holders *holders)
{
	memset(holders, 0, sizeof(*holders));
	for (unsigned i = 0; i < HOLDER_SHARDS; i++) {
		pthread_mutex_init(&holders->shards[i].mutex, NULL);
		list_init(&holders->shards[i].by_age);
	}
}

void holders_fini(struct holders *holders)
{
	drop_lapsed(holders, UINT64_MAX);
	for (unsigned i = 0; i < HOLDER_SHARDS; i++) {
		hash_fini(&holders->shards[i].table);
		pthread_mutex_destroy(&holders->shards[i].mutex);
	}
}

void holders_sweep(struct holders *holders)
{
	drop_lapsed(holders, monotonic_ns());
}

static struct notice notice_about(uint64_t ino, enum notice_kind kind)
{
	return (struct notice){.kind = kind, .ino = ino, .name = span_of_text("")};
}

/* The record does not say which name it stands for, so its session must from now on be treated as
 * a holder of every name in the directories that it watches. */
static void recall_oldest(struct holder_shard *shard, uint64_t now_ns)
{
	struct holder *oldest = list_first(&shard->by_age, struct holder, age_link);

	if (!oldest)
		return;

	struct notice notice = notice_about(oldest->ino, NOTICE_CONTENTS);

	if (oldest->parts & CACHED_NAME)
		oldest->queue->unrecorded_names_until_ns = now_ns + SUBSCRIPTION_MS * NS_PER_MS;
	if (oldest->parts & (CACHED_ATTRIBUTES | CACHED_PAGES))
		notice_queue_post(oldest->queue, &notice, LOSS_NONE);
	drop(shard, oldest);
}

static struct holder *find(struct holder_shard *shard, uint64_t key,
                           const struct notice_queue *queue)
{
	hash_for_each(holder, &shard->table, key, struct holder, link)
		if (holder->queue == queue)
			return holder;
	return NULL;
}

static void renew(struct holder_shard *shard, struct holder *holder, uint64_t now_ns)
{
	holder->lapses_ns = now_ns + SUBSCRIPTION_MS * NS_PER_MS;
	list_remove(&holder->age_link);
	if (!holder->opens)
		list_append(&shard->by_age, &holder->age_link);
}

static struct holder *find_or_add(struct holder_shard *shard, uint64_t key,
                                  struct notice_queue *queue, uint64_t ino, uint64_t now_ns)
{
	struct holder *holder = find(shard, key, queue);

	if (!holder) {
		if (shard->table.count >= SHARD_HOLDERS_MAX)
			recall_oldest(shard, now_ns);
		holder = xmalloc(sizeof(*holder));
		*holder = (struct holder){.queue = notice_queue_get(queue), .ino = ino};
		hash_insert(&shard->table, &holder->link, key);
	}
	renew(shard, holder, now_ns);
	return holder;
}

/* `refusable` is the part that is withheld during a back-off. */
static bool grant(struct holders *holders, struct subscriber *subscriber, uint64_t key,
                  uint64_t ino, unsigned parts, unsigned refusable)
{
	uint64_t now_ns = monotonic_ns();
	struct holder_shard *shard = lock_shard(holders, key);
	struct holder *holder = find_or_add(shard, key, subscriber->queue, ino, now_ns);
	bool is_quiet = holder->backoff_until_ns <= now_ns;

	holder->parts |= (uint8_t)(is_quiet ? parts : parts & ~refusable);
	pthread_mutex_unlock(&shard->mutex);
	return is_quiet;
}

bool holders_grant(struct holders *holders, struct subscriber *subscriber, struct inode_id id,
                   unsigned parts)
{
	return grant(holders, subscriber, key_of(subscriber, id), id.shown_ino,
	             parts | CACHED_RIGHTS, CACHED_ATTRIBUTES);
}

bool holders_grant_missing_name(struct holders *holders, struct subscriber *subscriber,
                                struct inode_id directory, struct span name)
{
	return grant(holders, subscriber, name_key(subscriber, directory, name),
	             directory.shown_ino, CACHED_NAME, CACHED_NAME);
}

bool holders_may_grant_name(struct holders *holders, struct subscriber *subscriber,
                            struct inode_id directory, struct span name)
{
	uint64_t until_ns = subscriber->queue->name_backoffs_until_ns;
	uint64_t now_ns = until_ns ? monotonic_ns() : 0;

	if (until_ns <= now_ns)
		return true;

	uint64_t key = name_key(subscriber, directory, name);
	struct holder_shard *shard = lock_shard(holders, key);
	const struct holder *holder = find(shard, key, subscriber->queue);
	bool is_quiet = !holder || holder->backoff_until_ns <= now_ns;

	pthread_mutex_unlock(&shard->mutex);
	return is_quiet;
}

static _Atomic uint64_t *name_changes(struct holders *holders, const struct subscriber *subscriber,
                                      struct inode_id directory)
{
	return &holders->name_changes[key_of(subscriber, directory) %
	                              ARRAY_SIZE(holders->name_changes)];
}

uint64_t holders_name_changes(struct holders *holders, const struct subscriber *subscriber,
                              struct inode_id directory)
{
	return *name_changes(holders, subscriber, directory);
}

bool holders_exist(struct holders *holders, const struct subscriber *subscriber, struct inode_id id,
                   unsigned parts)
{
	uint64_t key = key_of(subscriber, id);
	struct holder_shard *shard = lock_shard(holders, key);
	bool exists = false;

	hash_for_each(holder, &shard->table, key, struct holder, link)
		exists |= holder->parts & parts;
	pthread_mutex_unlock(&shard->mutex);
	return exists;
}

struct holder *holder_open(struct holders *holders, struct subscriber *subscriber,
                           struct inode_id id)
{
	uint64_t key = key_of(subscriber, id);
	struct holder_shard *shard = lock_shard(holders, key);
	struct holder *holder =
		find_or_add(shard, key, subscriber->queue, id.shown_ino, monotonic_ns());

	holder->opens++;
	list_remove(&holder->age_link);
	pthread_mutex_unlock(&shard->mutex);
	return holder;
}

void holder_close(struct holders *holders, struct holder *holder)
{
	struct holder_shard *shard = lock_shard(holders, holder->link.hash);

	holder->opens--;
	renew(shard, holder, monotonic_ns());
	pthread_mutex_unlock(&shard->mutex);
}

void holder_caches_pages(struct holder *holder)
{
	if (!(holder->parts & CACHED_PAGES))
		holder->parts |= CACHED_PAGES;
}

/* A grant that was recalled again soon after the last back-off doubles the next. */
static void back_off(struct holder *holder)
{
	uint64_t now_ns = monotonic_ns();
	bool is_repeat =
		holder->backoff_until_ns &&
		now_ns < holder->backoff_until_ns + (BACKOFF_FIRST_NS << holder->doublings);

	holder->doublings =
		is_repeat ? (uint8_t)MIN(holder->doublings + 1, BACKOFF_DOUBLINGS_MAX) : 0;
	holder->backoff_until_ns = now_ns + (BACKOFF_FIRST_NS << holder->doublings);
}

void holders_recall(struct holders *holders, struct actor *actor, struct inode_id id,
                    enum notice_kind kind)
{
	uint8_t parts = CACHED_ATTRIBUTES | (kind == NOTICE_ATTRIBUTES ? 0
	                                     : kind == NOTICE_RIGHTS   ? CACHED_RIGHTS
	                                                               : CACHED_PAGES);
	struct notice notice = notice_about(id.shown_ino, kind);
	uint64_t key = key_of(actor->subscriber, id);
	struct holder_shard *shard = lock_shard(holders, key);

	hash_for_each(holder, &shard->table, key, struct holder, link) {
		if (holder->queue == actor->subscriber->queue)
			continue;

		unsigned had = atomic_fetch_and(&holder->parts, (uint8_t)~parts) & parts;

		if (had & CACHED_ATTRIBUTES)
			back_off(holder);
		/* A kernel maps an open file by its own size, whatever it was granted. */
		if (had || (holder->opens && kind == NOTICE_RESIZED)) {
			holders->recalls++;
			holder->recalled = actor_recall(actor, holder->queue, &notice, false);
			continue;
		}
		actor_await(actor, holder->queue, holder->recalled);
		if (holder->opens)
			notice_queue_post(holder->queue, &notice, LOSS_NONE);
	}
	pthread_mutex_unlock(&shard->mutex);
}

static void back_off_name(struct holder *holder)
{
	back_off(holder);
	holder->queue->name_backoffs_until_ns =
		monotonic_ns() + (BACKOFF_FIRST_NS << BACKOFF_DOUBLINGS_MAX);
}

/* Recalls a name from the holders of the object that it led to. Returns those recalls. */
static struct recall *recall_from_object(struct holders *holders, struct actor *actor,
                                         const struct notice *notice, struct inode_id was,
                                         bool is_last, size_t *count)
{
	uint64_t key = key_of(actor->subscriber, was);
	struct holder_shard *shard = lock_shard(holders, key);
	struct recall *recalls = NULL;

	hash_for_each(holder, &shard->table, key, struct holder, link) {
		if (holder->queue == actor->subscriber->queue || !(holder->parts & CACHED_NAME))
			continue;
		if (is_last)
			holder->parts &= (uint8_t)~CACHED_NAME;
		holders->recalls++;
		holder->recalled = actor_recall(actor, holder->queue, notice, true);
		recalls = xrealloc(recalls, (*count + 1) * sizeof(*recalls));
		recalls[(*count)++] =
			(struct recall){notice_queue_get(holder->queue), holder->recalled};
	}
	pthread_mutex_unlock(&shard->mutex);
	return recalls;
}

void holders_recall_name(struct holders *holders, struct actor *actor, struct inode_id directory,
                         struct span name, const struct inode_id *was, bool is_last)
{
	struct notice notice = {NOTICE_NAME, directory.shown_ino, name};
	uint64_t key = name_key(actor->subscriber, directory, name);
	size_t count = 0;

	++*name_changes(holders, actor->subscriber, directory);

	struct recall *recalls =
		was ? recall_from_object(holders, actor, &notice, *was, is_last, &count) : NULL;
	struct holder_shard *shard = lock_shard(holders, key);
	struct holder *own = NULL;

	hash_for_each(holder, &shard->table, key, struct holder, link) {
		if (holder->queue == actor->subscriber->queue) {
			own = holder;
		} else if (atomic_exchange(&holder->parts, 0)) {
			back_off_name(holder);
			holders->recalls++;
			holder->recalled = actor_recall(actor, holder->queue, &notice, false);
		} else {
			actor_await(actor, holder->queue, holder->recalled);
		}
	}
	if (own && !own->backoff_until_ns)
		drop(shard, own);
	for (size_t i = 0; i < count; i++) {
		struct holder *holder =
			find_or_add(shard, key, recalls[i].queue, notice.ino, monotonic_ns());

		holder->recalled = recalls[i].number;
		back_off_name(holder);
		notice_queue_put(recalls[i].queue);
	}
	pthread_mutex_unlock(&shard->mutex);
	free(recalls);
	holders_recall(holders, actor, directory, NOTICE_CONTENTS);
}

void holders_forget(struct holders *holders, struct subscriber *subscriber, struct inode_id id)
{
	uint64_t key = key_of(subscriber, id);
	struct holder_shard *shard = lock_shard(holders, key);
	struct holder *holder = find(shard, key, subscriber->queue);

	if (holder && !holder->opens)
		drop(shard, holder);
	pthread_mutex_unlock(&shard->mutex);
}
