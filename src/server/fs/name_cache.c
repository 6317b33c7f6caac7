#include "server/fs/name_cache.h"

#include <stdlib.h>

#define PLACES_SIZE_MAX (32 * MIB)

struct place {
	struct hash_link link;
	struct list age_link;
	uint64_t tree;
	struct inode_id id;
	uint16_t handle_size, name_size;
	char bytes[]; /* the used part of the directory's handle, then the name */
};

static size_t place_size(const struct place *place)
{
	return sizeof(*place) + place->handle_size + place->name_size;
}

static void drop(struct places *places, struct place *place)
{
	hash_remove(&places->table, &place->link);
	list_remove(&place->age_link);
	places->size -= place_size(place);
	free(place);
}

static struct place *search(struct places *places, uint64_t tree, struct inode_id id)
{
	hash_for_each(place, &places->table, inode_id_hash(id), struct place, link)
		if (place->tree == tree && inode_id_equal(place->id, id))
			return place;
	return NULL;
}

void places_init(struct places *places)
{
	*places = (struct places){0};
	pthread_mutex_init(&places->mutex, NULL);
	list_init(&places->by_age);
}

void places_fini(struct places *places)
{
	list_for_each(place, &places->by_age, struct place, age_link)
		free(place);
	hash_fini(&places->table);
	pthread_mutex_destroy(&places->mutex);
}

void places_put(struct places *places, uint64_t tree, struct inode_id id,
                const struct handle *directory, const char *name)
{
	struct place model = {
		.tree = tree,
		.id = id,
		.handle_size = offsetof(struct handle, kernel_bytes) + directory->kernel_length,
		.name_size = (uint16_t)(strlen(name) + 1),
	};
	struct place *place = xmalloc(place_size(&model));

	*place = model;
	memcpy(place->bytes, directory, model.handle_size);
	memcpy(place->bytes + model.handle_size, name, model.name_size);

	pthread_mutex_lock(&places->mutex);

	struct place *old = search(places, tree, id);

	if (old)
		drop(places, old);
	places->size += place_size(place);
	while (places->size > PLACES_SIZE_MAX)
		drop(places, list_first(&places->by_age, struct place, age_link));
	hash_insert(&places->table, &place->link, inode_id_hash(id));
	list_append(&places->by_age, &place->age_link);
	pthread_mutex_unlock(&places->mutex);
}

bool places_get(struct places *places, uint64_t tree, struct inode_id id, struct handle *directory,
                char name[FILE_NAME_MAX + 1])
{
	pthread_mutex_lock(&places->mutex);

	struct place *place = search(places, tree, id);

	if (place) {
		memcpy(directory, place->bytes, place->handle_size);
		memcpy(name, place->bytes + place->handle_size, place->name_size);
		list_remove(&place->age_link);
		list_append(&places->by_age, &place->age_link);
	}
	pthread_mutex_unlock(&places->mutex);
	return place != NULL;
}
