/* Where objects were last seen, for those that cannot be reopened by kernel handle. When the table
 * is full the least recently used goes, and a client that names it is asked to look it up again. */
#pragma once

#include <pthread.h>

#include "server/fs/handle.h"
#include "util/list.h"

struct places {
	pthread_mutex_t mutex;
	struct hash table;
	struct list by_age;
	size_t size;
};

void places_init(struct places *places);
void places_fini(struct places *places);

/* `tree` is the export's serial number. */
void places_put(struct places *places, uint64_t tree, struct inode_id id,
                const struct handle *directory, const char *name);
bool places_get(struct places *places, uint64_t tree, struct inode_id id, struct handle *directory,
                char name[FILE_NAME_MAX + 1]);
