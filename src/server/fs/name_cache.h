/* Where objects were last seen, for those that cannot be reopened by kernel handle. When the table
 * is full the least recently used goes, and a client that names it is asked to look it up again. */
#pragma once

#include <pthread.h>

#include "server/fs/handle.h"
#include "util/list.h"

struct name_cache {
	pthread_mutex_t mutex;
	struct hash table;
	struct list by_age;
	size_t size;
};

void name_cache_init(struct name_cache *name_cache);
void name_cache_fini(struct name_cache *name_cache);

/* `export` is the export's serial number. */
void name_cache_put(struct name_cache *name_cache, uint64_t export, struct inode_id id,
                    const struct handle *directory, const char *name);
bool name_cache_get(struct name_cache *name_cache, uint64_t export, struct inode_id id,
                    struct handle *directory, char name[FILE_NAME_MAX + 1]);
