#include "server/notify/watches.h"

#include <stdlib.h>

#include "server/fs/credentials.h"
#include "server/fs/fd.h"

#define UNMARKS_PER_SWEEP 1000

struct watched {
	/* Enough to open it again, which removing a fanotify mark takes. */
	struct export *export;
	struct handle handle;
	uint64_t device;

	enum grant_limit limit; /* LIMIT_NONE while it has a mark */
	struct mark mark;
	uint64_t mount; /* through which it was marked */
	/* As in struct watches, for exports that overlap through a mount made elsewhere. */
	bool reports_own;
	struct list subscriptions;
	struct hash_link object_link, mark_link;
	struct list unwanted_link;
};

struct subscription {
	struct watched *watched;
	struct subscriber *subscriber;
	uint64_t ino; /* its number, to this session */
	uint64_t lapses_ns;
	uint64_t last_loss; /* the notice of the last name that a local program took away */
	struct list watched_link, subscriber_link, age_link;
};

/* On the file systems that get long grants, a stamp is unique within its device. */
static uint64_t object_hash(const struct object *object)
{
	return hash_number(object->volume.device) ^ object->handle.id.stamp;
}

static uint64_t mark_hash(struct mark mark)
{
	return hash_number(mark.key) + mark.api;
}

static struct watched *find_watched(struct watches *watches, const struct object *object)
{
	hash_for_each(watched, &watches->by_object, object_hash(object), struct watched,
	              object_link)
		if (watched->device == object->volume.device &&
		    watched->handle.id.stamp == object->handle.id.stamp)
			return watched;
	return NULL;
}

static void post_to_subscribers(struct watched *watched, enum notice_kind kind, struct span name,
                                bool loses_name)
{
	list_for_each(subscription, &watched->subscriptions, struct subscription, watched_link) {
		uint64_t number = notice_queue_post(subscription->subscriber->queue,
		                                    &(struct notice){kind, subscription->ino, name},
		                                    loses_name ? LOSS_UNAWAITED : LOSS_NONE);

		if (loses_name)
			subscription->last_loss = MAX(subscription->last_loss, number);
	}
}

static void drop_subscription(struct watches *watches, struct subscription *subscription)
{
	struct watched *watched = subscription->watched;

	list_remove(&subscription->watched_link);
	list_remove(&subscription->subscriber_link);
	list_remove(&subscription->age_link);
	subscription->subscriber->watch_count--;
	free(subscription);
	if (list_is_empty(&watched->subscriptions))
		list_append(&watches->unwanted, &watched->unwanted_link);
}

static void lose_mark(struct watches *watches, struct watched *watched)
{
	if (watched->limit == LIMIT_NONE)
		hash_remove(&watches->by_mark, &watched->mark_link);
	watched->limit = LIMIT_NO_NOTICES;
}

static void on_changed(void *owner, const struct fsnotify_event *change)
{
	struct watches *watches = owner;

	pthread_mutex_lock(&watches->mutex);
	hash_for_each(watched, &watches->by_mark, mark_hash(change->mark), struct watched,
	              mark_link)
		if (!change->own || watches->reports_own || watched->reports_own)
			post_to_subscribers(watched, change->kind, span_of_text(change->name),
			                    change->name_lost);
	pthread_mutex_unlock(&watches->mutex);
}

static void on_unmarked(void *owner, struct mark mark)
{
	struct watches *watches = owner;

	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = hash_item_at(hash_first(&watches->by_mark, mark_hash(mark)),
	                                       offsetof(struct watched, mark_link));

	if (watched) {
		post_to_subscribers(watched, NOTICE_ATTRIBUTES, span_of_text(""), false);
		lose_mark(watches, watched);
		list_for_each(subscription, &watched->subscriptions, struct subscription,
		              watched_link)
			drop_subscription(watches, subscription);
	}
	pthread_mutex_unlock(&watches->mutex);
}

static bool post_missed(struct subscriber *subscriber, void *context)
{
	if (subscriber->watch_count)
		notice_queue_post_missed(subscriber->queue);
	return false;
}

static void on_overflowed(void *owner)
{
	struct watches *watches = owner;

	subscribers_visit(watches->subscribers, post_missed, NULL);
}

void watches_init(struct watches *watches, struct loop *loop, struct subscribers *subscribers)
{
	static const struct fsnotify_ops events = {on_changed, on_unmarked, on_overflowed};

	*watches = (struct watches){.subscribers = subscribers};
	pthread_mutex_init(&watches->marking, NULL);
	pthread_mutex_init(&watches->mutex, NULL);
	list_init(&watches->subscriptions);
	list_init(&watches->unwanted);
	fsnotify_init(&watches->fsnotify, loop, &events, watches);
}

static void watched_free(struct watched *watched)
{
	export_put(watched->export);
	free(watched);
}

void watches_fini(struct watches *watches)
{
	REQUIRE(list_is_empty(&watches->subscriptions));
	fsnotify_fini(&watches->fsnotify);
	list_for_each(watched, &watches->unwanted, struct watched, unwanted_link)
		watched_free(watched);
	hash_fini(&watches->by_object);
	hash_fini(&watches->by_mark);
	pthread_mutex_destroy(&watches->mutex);
	pthread_mutex_destroy(&watches->marking);
}

static bool has_room(const struct subscriber *subscriber)
{
	return subscriber->watch_count < subscriber->watch_limit;
}

static struct subscription *find_subscription(struct watched *watched,
                                              const struct subscriber *subscriber, uint64_t ino)
{
	list_for_each(subscription, &watched->subscriptions, struct subscription, watched_link)
		if (subscription->subscriber == subscriber && subscription->ino == ino)
			return subscription;
	return NULL;
}

static int renew_subscription(struct watches *watches, struct watched *watched,
                              struct subscriber *subscriber, uint64_t ino)
{
	struct subscription *subscription = find_subscription(watched, subscriber, ino);

	if (!subscription) {
		if (!has_room(subscriber))
			return LIMIT_WATCHES;
		subscription = xcalloc(1, sizeof(*subscription));
		*subscription = (struct subscription){
			.watched = watched, .subscriber = subscriber, .ino = ino};
		list_append(&watched->subscriptions, &subscription->watched_link);
		list_append(&subscriber->subscriptions, &subscription->subscriber_link);
		list_remove(&watched->unwanted_link);
		subscriber->watch_count++;
		watched->reports_own |=
			ino != watched->handle.id.shown_ino ||
			subscriber->export->volume.device != watched->export->volume.device;
	}
	subscription->lapses_ns = monotonic_ns() + SUBSCRIPTION_MS * NS_PER_MS;
	list_remove(&subscription->age_link);
	list_append(&watches->subscriptions, &subscription->age_link);
	return watched->limit;
}

/* With `marking` held, so that nobody else adds or removes one. */
static int mark_and_subscribe(struct watches *watches, struct subscriber *subscriber,
                              const struct object *object)
{
	struct mark mark;

	credentials_become_server();

	int error = fsnotify_mark(&watches->fsnotify, object->fd, S_ISDIR(object->handle.type),
	                          object->volume.fsid, object->handle.id.stamp, &mark);

	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, object);

	if (watched) {
		lose_mark(watches, watched);
	} else {
		watched = xcalloc(1, sizeof(*watched));
		watched->export = export_get(subscriber->export);
		watched->handle = object->handle;
		watched->device = object->volume.device;
		list_init(&watched->subscriptions);
		list_append(&watches->unwanted, &watched->unwanted_link);
		hash_insert(&watches->by_object, &watched->object_link, object_hash(object));
	}
	watched->mark = mark;
	watched->mount = object->volume.mount;
	if (error)
		watched->limit = error == -ENOSPC ? LIMIT_WATCHES : LIMIT_NO_NOTICES;
	else
		watched->limit = LIMIT_NONE;
	if (!error)
		hash_insert(&watches->by_mark, &watched->mark_link, mark_hash(mark));

	int limit = renew_subscription(watches, watched, subscriber, object->handle.id.shown_ino);

	pthread_mutex_unlock(&watches->mutex);
	return limit;
}

int watches_subscribe(struct watches *watches, struct subscriber *subscriber,
                      const struct object *object)
{
	int limit = WOULD_BLOCK;

	if (!object->volume.local || object->volume.stamps != STAMP_KERNEL_HANDLE)
		return LIMIT_FILESYSTEM;
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, object);

	/* Unmounting takes fanotify's marks away without a word. */
	if (watched && watched->mount == object->volume.mount)
		limit = renew_subscription(watches, watched, subscriber,
		                           object->handle.id.shown_ino);
	else if (!watched && !has_room(subscriber))
		limit = LIMIT_WATCHES;
	pthread_mutex_unlock(&watches->mutex);
	if (limit == WOULD_BLOCK && thread_may_block()) {
		pthread_mutex_lock(&watches->marking);
		limit = mark_and_subscribe(watches, subscriber, object);
		pthread_mutex_unlock(&watches->marking);
	}
	return limit;
}

bool watches_may_add_file(struct watches *watches, const struct subscriber *subscriber,
                          const struct object *file)
{
	if (subscriber->watch_count < subscriber->watch_limit / 2)
		return true;
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, file);
	bool has_it = watched && find_subscription(watched, subscriber, file->handle.id.shown_ino);

	pthread_mutex_unlock(&watches->mutex);
	return has_it;
}

void watches_forget(struct watches *watches, struct subscriber *subscriber)
{
	pthread_mutex_lock(&watches->mutex);
	list_for_each(subscription, &subscriber->subscriptions, struct subscription,
	              subscriber_link)
		drop_subscription(watches, subscription);
	pthread_mutex_unlock(&watches->mutex);
}

static bool others_watch(struct watches *watches, const struct subscriber *subscriber,
                         const struct object *directory)
{
	bool found = false;

	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, directory);

	if (watched)
		list_for_each(subscription, &watched->subscriptions, struct subscription,
		              watched_link)
			found |= subscription->subscriber != subscriber;
	pthread_mutex_unlock(&watches->mutex);
	return found;
}

/* A name is recalled from the holders of what it led to. If a local program has just replaced or
 * removed it, others hold it by an earlier object, so the change waits for that notice too. */
void watches_notify(struct watches *watches, struct actor *actor, const struct object *directory,
                    struct span name, bool loses_name)
{
	if (!others_watch(watches, actor->subscriber, directory))
		return;
	fsnotify_catch_up(&watches->fsnotify);
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, directory);

	if (watched)
		list_for_each(subscription, &watched->subscriptions, struct subscription,
		              watched_link) {
			struct notice_queue *queue = subscription->subscriber->queue;
			struct notice notice = {NOTICE_NAME, subscription->ino, name};

			if (subscription->subscriber == actor->subscriber)
				continue;
			actor_await(actor, queue, subscription->last_loss);
			if (queue->unrecorded_names_until_ns > monotonic_ns())
				actor_recall(actor, queue, &notice, loses_name);
			else
				notice_queue_post(queue, &notice, LOSS_NONE);
		}
	pthread_mutex_unlock(&watches->mutex);
}

/* With `marking` held. Returns false if there is none. */
static bool remove_one_unwanted(struct watches *watches)
{
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = list_pop(&watches->unwanted, struct watched, unwanted_link);
	bool is_marked = watched && watched->limit == LIMIT_NONE;

	if (watched) {
		lose_mark(watches, watched);
		hash_remove(&watches->by_object, &watched->object_link);
	}

	bool is_last = !watches->by_object.count;

	pthread_mutex_unlock(&watches->mutex);
	if (!watched)
		return false;
	if (is_marked) {
		struct object object;

		object_init(&object);
		if (watched->mark.api != FSNOTIFY_INOTIFY &&
		    object_find_anywhere(watched->export, &watched->handle, &object)) {
			watches->has_orphans = true;
			object_put(&object);
		}
		fsnotify_unmark(&watches->fsnotify, watched->mark, object.fd);
		object_put(&object);
	}
	if (is_last && watches->has_orphans) {
		fsnotify_unmark_orphans(&watches->fsnotify);
		watches->has_orphans = false;
	}
	watched_free(watched);
	return true;
}

void watches_sweep(struct watches *watches)
{
	uint64_t now_ns = monotonic_ns();

	pthread_mutex_lock(&watches->mutex);
	list_for_each(subscription, &watches->subscriptions, struct subscription, age_link) {
		if (subscription->lapses_ns > now_ns)
			break;
		drop_subscription(watches, subscription);
	}
	pthread_mutex_unlock(&watches->mutex);
	credentials_become_server();
	for (int done = 0; done < UNMARKS_PER_SWEEP; done++) {
		pthread_mutex_lock(&watches->marking);

		bool removed = remove_one_unwanted(watches);

		pthread_mutex_unlock(&watches->marking);
		if (!removed)
			break;
	}
}

size_t watches_count(struct watches *watches)
{
	pthread_mutex_lock(&watches->mutex);

	size_t count = watches->by_mark.count;

	pthread_mutex_unlock(&watches->mutex);
	return count;
}
