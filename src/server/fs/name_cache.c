#include "server/fs/name_cache.h"

#include <stdlib.h>

#define NAME_CACHE_SIZE_MAX (32 * MIB)

struct cached_name {
	struct hash_link link;
	struct list age_link;
	uint64_t export;
	struct inode_id id;
	uint16_t handle_size, name_size;
	char bytes[]; /* the used part of the directory's handle, then the name */
};

static size_t cached_size(const struct cached_name *cached)
{
	return sizeof(*cached) + cached->handle_size + cached->name_size;
}

static void drop(struct name_cache *name_cache, struct cached_name *cached)
{
	hash_remove(&name_cache->table, &cached->link);
	list_remove(&cached->age_link);
	name_cache->size -= cached_size(cached);
	free(cached);
}

static struct cached_name *search(struct name_cache *name_cache, uint64_t export,
                                  struct inode_id id)
{
	hash_for_each(cached, &name_cache->table, inode_id_hash(id), struct cached_name, link)
		if (cached->export == export && inode_id_equal(cached->id, id))
			return cached;
	return NULL;
}

void name_cache_init(struct name_cache *name_cache)
{
	*name_cache = (struct name_cache){0};
	pthread_mutex_init(&name_cache->mutex, NULL);
	list_init(&name_cache->by_age);
}

void name_cache_fini(struct name_cache *name_cache)
{
	list_for_each(cached, &name_cache->by_age, struct cached_name, age_link)
		free(cached);
	hash_fini(&name_cache->table);
	pthread_mutex_destroy(&name_cache->mutex);
}

void name_cache_put(struct name_cache *name_cache, uint64_t export, struct inode_id id,
                    const struct handle *directory, const char *name)
{
	struct cached_name model = {
		.export = export,
		.id = id,
		.handle_size = offsetof(struct handle, kernel_bytes) + directory->kernel_length,
		.name_size = (uint16_t)(strlen(name) + 1),
	};
	struct cached_name *cached = xmalloc(cached_size(&model));

	*cached = model;
	memcpy(cached->bytes, directory, model.handle_size);
	memcpy(cached->bytes + model.handle_size, name, model.name_size);

	pthread_mutex_lock(&name_cache->mutex);

	struct cached_name *old = search(name_cache, export, id);

	if (old)
		drop(name_cache, old);
	name_cache->size += cached_size(cached);
	while (name_cache->size > NAME_CACHE_SIZE_MAX)
		drop(name_cache, list_first(&name_cache->by_age, struct cached_name, age_link));
	hash_insert(&name_cache->table, &cached->link, inode_id_hash(id));
	list_append(&name_cache->by_age, &cached->age_link);
	pthread_mutex_unlock(&name_cache->mutex);
}

bool name_cache_get(struct name_cache *name_cache, uint64_t export, struct inode_id id,
                    struct handle *directory, char name[FILE_NAME_MAX + 1])
{
	pthread_mutex_lock(&name_cache->mutex);

	struct cached_name *cached = search(name_cache, export, id);

	if (cached) {
		memcpy(directory, cached->bytes, cached->handle_size);
		memcpy(name, cached->bytes + cached->handle_size, cached->name_size);
		list_remove(&cached->age_link);
		list_append(&name_cache->by_age, &cached->age_link);
	}
	pthread_mutex_unlock(&name_cache->mutex);
	return cached != NULL;
}
