/* Many pages that come and go, without malloc's page fault for each. They are cut from huge pages,
 * each of which goes back to the kernel once it is empty. Any thread may call. */
#pragma once

#include <pthread.h>

#include "util/list.h"

#define SLAB_PAGE_SIZE 4096u

struct slabs {
	pthread_mutex_t mutex;
	struct list with_room;
};

void slabs_init(struct slabs *slabs);
/* Every page must have been put back. */
void slabs_fini(struct slabs *slabs);
/* It aborts when memory runs out, as xmalloc() does. */
char *slabs_get(struct slabs *slabs);
void slabs_put(struct slabs *slabs, char *page);
