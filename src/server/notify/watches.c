#include "server/notify/watches.h"

#include <stdlib.h>

#include "server/fs/fd.h"

#define UNMARKS_PER_SWEEP 1000

struct watched {
	/* Enough to open the directory again, which removing a fanotify mark takes. */
	struct tree *tree;
	struct handle handle;
	uint64_t device;

	enum grant_limit limit; /* LIMIT_NONE while it has a mark */
	struct mark mark;
	uint64_t mount; /* through which it was marked */
	/* As in struct watches, for exports that overlap through a mount made elsewhere. */
	bool echoes;
	struct list interests;
	struct hash_link directory_link, mark_link;
	struct list unwanted_link;
};

struct interest {
	struct watched *watched;
	struct tenant *tenant;
	uint64_t ino; /* the directory's, to this tenant */
	uint64_t lapses_ns;
	struct list watched_link, tenant_link, age_link;
};

/* On the file systems that get long grants, a stamp is unique within its device. */
static uint64_t directory_hash(const struct object *directory)
{
	return hash_number(directory->volume.device) ^ directory->handle.id.stamp;
}

static uint64_t mark_hash(struct mark mark)
{
	return hash_number(mark.key) + mark.sensor;
}

static struct watched *find_watched(struct watches *watches, const struct object *directory)
{
	hash_for_each(watched, &watches->by_directory, directory_hash(directory), struct watched,
	              directory_link)
		if (watched->device == directory->volume.device &&
		    watched->handle.id.stamp == directory->handle.id.stamp)
			return watched;
	return NULL;
}

static void post_to_interested(struct watched *watched, const struct tenant *except,
                               enum notice_kind kind, struct span name, bool moves_paths)
{
	list_for_each(interest, &watched->interests, struct interest, watched_link)
		if (interest->tenant != except)
			mailbox_post(&interest->tenant->mailbox,
			             &(struct notice){kind, interest->ino, name}, moves_paths);
}

static void drop_interest(struct watches *watches, struct interest *interest)
{
	struct watched *watched = interest->watched;

	list_remove(&interest->watched_link);
	list_remove(&interest->tenant_link);
	list_remove(&interest->age_link);
	interest->tenant->interest_count--;
	free(interest);
	if (list_is_empty(&watched->interests))
		list_append(&watches->unwanted, &watched->unwanted_link);
}

static void lose_mark(struct watches *watches, struct watched *watched)
{
	if (watched->limit == LIMIT_NONE)
		hash_remove(&watches->by_mark, &watched->mark_link);
	watched->limit = LIMIT_NO_NOTICES;
}

static void on_changed(void *owner, const struct sensed *change)
{
	struct watches *watches = owner;

	pthread_mutex_lock(&watches->mutex);
	hash_for_each(watched, &watches->by_mark, mark_hash(change->mark), struct watched,
	              mark_link)
		if (!change->own || watches->echoes || watched->echoes)
			post_to_interested(watched, NULL, change->kind, span_of_text(change->name),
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
		post_to_interested(watched, NULL, NOTICE_ATTRIBUTES, span_of_text(""), false);
		lose_mark(watches, watched);
		list_for_each(interest, &watched->interests, struct interest, watched_link)
			drop_interest(watches, interest);
	}
	pthread_mutex_unlock(&watches->mutex);
}

static bool post_missed(struct tenant *tenant, void *context)
{
	if (tenant->interest_count)
		mailbox_post_missed(&tenant->mailbox);
	return false;
}

static void on_overflowed(void *owner)
{
	struct watches *watches = owner;

	roster_visit(watches->roster, post_missed, NULL);
}

void watches_init(struct watches *watches, struct loop *loop, struct roster *roster)
{
	static const struct sensor_events events = {on_changed, on_unmarked, on_overflowed};

	*watches = (struct watches){.roster = roster};
	pthread_mutex_init(&watches->marking, NULL);
	pthread_mutex_init(&watches->mutex, NULL);
	list_init(&watches->interests);
	list_init(&watches->unwanted);
	sensors_init(&watches->sensors, loop, &events, watches);
}

static void watched_free(struct watched *watched)
{
	tree_put(watched->tree);
	free(watched);
}

void watches_fini(struct watches *watches)
{
	REQUIRE(list_is_empty(&watches->interests));
	sensors_fini(&watches->sensors);
	list_for_each(watched, &watches->unwanted, struct watched, unwanted_link)
		watched_free(watched);
	hash_fini(&watches->by_directory);
	hash_fini(&watches->by_mark);
	pthread_mutex_destroy(&watches->mutex);
	pthread_mutex_destroy(&watches->marking);
}

static bool has_room(const struct tenant *tenant)
{
	return tenant->interest_count < tenant->watch_limit;
}

static struct interest *find_interest(struct watched *watched, const struct tenant *tenant,
                                      uint64_t ino)
{
	list_for_each(interest, &watched->interests, struct interest, watched_link)
		if (interest->tenant == tenant && interest->ino == ino)
			return interest;
	return NULL;
}

static int renew_interest(struct watches *watches, struct watched *watched, struct tenant *tenant,
                          uint64_t ino)
{
	struct interest *interest = find_interest(watched, tenant, ino);

	if (!interest) {
		if (!has_room(tenant))
			return LIMIT_WATCHES;
		interest = xcalloc(1, sizeof(*interest));
		*interest = (struct interest){.watched = watched, .tenant = tenant, .ino = ino};
		list_append(&watched->interests, &interest->watched_link);
		list_append(&tenant->interests, &interest->tenant_link);
		list_remove(&watched->unwanted_link);
		tenant->interest_count++;
		watched->echoes |= ino != watched->handle.id.ino ||
		                   tenant->tree->volume.device != watched->tree->volume.device;
	}
	interest->lapses_ns = monotonic_ns() + INTEREST_NS;
	list_remove(&interest->age_link);
	list_append(&watches->interests, &interest->age_link);
	return watched->limit;
}

/* With `marking` held, so that nobody else adds or removes a directory. */
static int mark_and_subscribe(struct watches *watches, struct tenant *tenant,
                              const struct object *directory)
{
	struct mark mark;

	identity_become_server();

	int error = sensors_mark(&watches->sensors, directory->fd, directory->volume.fsid,
	                         directory->handle.id.stamp, &mark);

	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, directory);

	if (watched) {
		lose_mark(watches, watched);
	} else {
		watched = xcalloc(1, sizeof(*watched));
		watched->tree = tree_get(tenant->tree);
		watched->handle = directory->handle;
		watched->device = directory->volume.device;
		list_init(&watched->interests);
		list_append(&watches->unwanted, &watched->unwanted_link);
		hash_insert(&watches->by_directory, &watched->directory_link,
		            directory_hash(directory));
	}
	watched->mark = mark;
	watched->mount = directory->volume.mount;
	if (error)
		watched->limit = error == -ENOSPC ? LIMIT_WATCHES : LIMIT_NO_NOTICES;
	else
		watched->limit = LIMIT_NONE;
	if (!error)
		hash_insert(&watches->by_mark, &watched->mark_link, mark_hash(mark));

	int limit = renew_interest(watches, watched, tenant, directory->handle.id.ino);

	pthread_mutex_unlock(&watches->mutex);
	return limit;
}

int watches_subscribe(struct watches *watches, struct tenant *tenant,
                      const struct object *directory)
{
	int limit = WOULD_BLOCK;

	if (!directory->volume.local || directory->volume.stamps != STAMP_KERNEL_HANDLE)
		return LIMIT_FILESYSTEM;
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, directory);

	/* Unmounting takes fanotify's marks away without a word. */
	if (watched && watched->mount == directory->volume.mount)
		limit = renew_interest(watches, watched, tenant, directory->handle.id.ino);
	else if (!watched && !has_room(tenant))
		limit = LIMIT_WATCHES;
	pthread_mutex_unlock(&watches->mutex);
	if (limit == WOULD_BLOCK && thread_may_block()) {
		pthread_mutex_lock(&watches->marking);
		limit = mark_and_subscribe(watches, tenant, directory);
		pthread_mutex_unlock(&watches->marking);
	}
	if (limit == LIMIT_WATCHES)
		tenant_warn_of_limit(tenant, TENANT_WATCHES);
	return limit;
}

void watches_forget(struct watches *watches, struct tenant *tenant)
{
	pthread_mutex_lock(&watches->mutex);
	list_for_each(interest, &tenant->interests, struct interest, tenant_link)
		drop_interest(watches, interest);
	pthread_mutex_unlock(&watches->mutex);
}

void watches_tell(struct watches *watches, const struct tenant *actor,
                  const struct object *directory, struct span name, bool moves_paths)
{
	pthread_mutex_lock(&watches->mutex);

	struct watched *watched = find_watched(watches, directory);

	if (watched)
		post_to_interested(watched, actor, NOTICE_NAME, name, moves_paths);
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
		hash_remove(&watches->by_directory, &watched->directory_link);
	}

	bool is_last = !watches->by_directory.count;

	pthread_mutex_unlock(&watches->mutex);
	if (!watched)
		return false;
	if (is_marked) {
		struct object directory;

		object_init(&directory);
		if (watched->mark.sensor == SENSOR_FANOTIFY &&
		    object_find(watched->tree, &watched->handle, &directory)) {
			watches->has_strays = true;
			object_put(&directory);
		}
		sensors_unmark(&watches->sensors, watched->mark, directory.fd);
		object_put(&directory);
	}
	if (is_last && watches->has_strays) {
		sensors_unmark_strays(&watches->sensors);
		watches->has_strays = false;
	}
	watched_free(watched);
	return true;
}

void watches_sweep(struct watches *watches)
{
	uint64_t now_ns = monotonic_ns();

	pthread_mutex_lock(&watches->mutex);
	list_for_each(interest, &watches->interests, struct interest, age_link) {
		if (interest->lapses_ns > now_ns)
			break;
		drop_interest(watches, interest);
	}
	pthread_mutex_unlock(&watches->mutex);
	identity_become_server();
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
