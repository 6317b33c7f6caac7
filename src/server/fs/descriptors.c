#include "server/fs/descriptors.h"

#include <stdlib.h>

#include "server/fs/fd.h"

void descriptors_init(struct descriptors *descriptors, unsigned limit)
{
	*descriptors = (struct descriptors){.limit = limit};
	pthread_mutex_init(&descriptors->mutex, NULL);
	for (size_t kind = 0; kind < ARRAY_SIZE(descriptors->by_age); kind++)
		list_init(&descriptors->by_age[kind]);
}

void descriptors_fini(struct descriptors *descriptors)
{
	descriptors_expire_all(descriptors, UINT64_MAX);
	hash_fini(&descriptors->table);
	pthread_mutex_destroy(&descriptors->mutex);
}

void descriptor_put(struct descriptor *descriptor)
{
	if (descriptor && atomic_fetch_sub(&descriptor->references, 1) == 1) {
		fd_close(descriptor->fd);
		free(descriptor);
	}
}

/* The table's reference passes to the caller, who must put it without the mutex: closing blocks. */
static struct descriptor *unlist(struct descriptors *descriptors, struct descriptor *descriptor)
{
	if (!descriptor || !descriptor->listed)
		return NULL;
	descriptor->listed = false;
	hash_remove(&descriptors->table, &descriptor->link);
	if (descriptor->kind != DESCRIPTOR_OPEN) {
		list_remove(&descriptor->age_link);
		descriptors->counts[descriptor->kind]--;
	}
	return descriptor;
}

static struct descriptor *search(struct descriptors *descriptors, uint64_t export,
                                 struct inode_id id, bool open_too)
{
	hash_for_each(descriptor, &descriptors->table, inode_id_hash(id), struct descriptor, link)
		if (descriptor->export == export && inode_id_equal(descriptor->id, id) &&
		    (open_too || descriptor->kind != DESCRIPTOR_OPEN))
			return descriptor;
	return NULL;
}

struct descriptor *descriptors_add(struct descriptors *descriptors, const struct descriptor *model)
{
	struct descriptor *descriptor = xmemdup(model, sizeof(*model)), *displaced = NULL;
	enum descriptor_kind kind = model->kind;

	descriptor->references = 2;
	descriptor->listed = true;
	descriptor->used_ns = monotonic_ns();
	pthread_mutex_lock(&descriptors->mutex);
	if (kind != DESCRIPTOR_OPEN) {
		displaced = search(descriptors, model->export, model->id, false);
		if (displaced && displaced->finder != descriptor->finder)
			descriptor->finder = 0;
		if (displaced)
			descriptor->awaited_ns = displaced->awaited_ns;
		if (!displaced && descriptors->counts[kind] >= descriptors->limit)
			displaced =
				list_first(&descriptors->by_age[kind], struct descriptor, age_link);
		unlist(descriptors, displaced);
		list_append(&descriptors->by_age[kind], &descriptor->age_link);
		descriptors->counts[kind]++;
	}
	hash_insert(&descriptors->table, &descriptor->link, inode_id_hash(model->id));
	pthread_mutex_unlock(&descriptors->mutex);
	descriptor_put(displaced);
	return descriptor;
}

struct descriptor *descriptors_find(struct descriptors *descriptors, uint64_t export,
                                    struct inode_id id)
{
	pthread_mutex_lock(&descriptors->mutex);

	struct descriptor *descriptor = search(descriptors, export, id, true);

	if (descriptor)
		descriptor->references++;
	if (descriptor && descriptor->kind == DESCRIPTOR_DIRECTORY) {
		descriptor->used_ns = monotonic_ns();
		list_remove(&descriptor->age_link);
		list_append(&descriptors->by_age[DESCRIPTOR_DIRECTORY], &descriptor->age_link);
	}
	pthread_mutex_unlock(&descriptors->mutex);
	return descriptor;
}

void descriptors_await(struct descriptors *descriptors, uint64_t export, struct inode_id id,
                       uint64_t awaited_ns)
{
	pthread_mutex_lock(&descriptors->mutex);

	struct descriptor *descriptor = search(descriptors, export, id, false);

	if (descriptor)
		descriptor->awaited_ns = awaited_ns;
	pthread_mutex_unlock(&descriptors->mutex);
}

void descriptors_withdraw(struct descriptors *descriptors, struct descriptor *descriptor)
{
	pthread_mutex_lock(&descriptors->mutex);
	descriptor = unlist(descriptors, descriptor);
	pthread_mutex_unlock(&descriptors->mutex);
	descriptor_put(descriptor);
}

void descriptors_forget_found(struct descriptors *descriptors, uint64_t export, struct inode_id id,
                              uint64_t finder)
{
	pthread_mutex_lock(&descriptors->mutex);

	struct descriptor *found = search(descriptors, export, id, false);

	found = found && found->finder == finder ? unlist(descriptors, found) : NULL;
	pthread_mutex_unlock(&descriptors->mutex);
	descriptor_put(found);
}

void descriptors_expire(struct descriptors *descriptors, enum descriptor_kind kind,
                        uint64_t since_ns)
{
	struct list expired;

	list_init(&expired);
	pthread_mutex_lock(&descriptors->mutex);
	list_for_each(descriptor, &descriptors->by_age[kind], struct descriptor, age_link) {
		if (descriptor->used_ns >= since_ns)
			break;
		if (descriptor->awaited_ns >= since_ns)
			continue;
		unlist(descriptors, descriptor);
		list_append(&expired, &descriptor->age_link);
	}
	pthread_mutex_unlock(&descriptors->mutex);
	list_for_each(descriptor, &expired, struct descriptor, age_link)
		descriptor_put(descriptor);
}

void descriptors_expire_all(struct descriptors *descriptors, uint64_t since_ns)
{
	for (enum descriptor_kind kind = 0; kind < DESCRIPTOR_OPEN; kind++)
		descriptors_expire(descriptors, kind, since_ns);
}

uint64_t descriptors_last_removal_ns(struct descriptors *descriptors)
{
	struct list *removed = &descriptors->by_age[DESCRIPTOR_REMOVED];

	pthread_mutex_lock(&descriptors->mutex);

	uint64_t added_ns =
		list_is_empty(removed)
			? 0
			: container_of(removed->previous, struct descriptor, age_link)->used_ns;

	pthread_mutex_unlock(&descriptors->mutex);
	return added_ns;
}

bool descriptors_is_running(struct descriptors *descriptors, struct inode_id id, uint64_t session)
{
	bool is_running = false;

	pthread_mutex_lock(&descriptors->mutex);
	hash_for_each(descriptor, &descriptors->table, inode_id_hash(id), struct descriptor, link)
		is_running |= descriptor->runner && descriptor->runner != session &&
		              inode_id_equal(descriptor->id, id);
	pthread_mutex_unlock(&descriptors->mutex);
	return is_running;
}

unsigned descriptors_cached(struct descriptors *descriptors)
{
	unsigned count = 0;

	pthread_mutex_lock(&descriptors->mutex);
	for (enum descriptor_kind kind = 0; kind < DESCRIPTOR_OPEN; kind++)
		count += descriptors->counts[kind];
	pthread_mutex_unlock(&descriptors->mutex);
	return count;
}
