#include "util/slabs.h"

#include <sys/mman.h>

#define SLAB_SIZE (2 * MIB)
#define SLAB_PAGES (SLAB_SIZE / SLAB_PAGE_SIZE - 1)

/* It lies in the slab's first page. */
struct slab {
	struct list link;
	unsigned free_count;
	uint16_t free_pages[SLAB_PAGES];
};

static struct slab *slab_new(void)
{
	char *room = mmap(NULL, 2 * SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
	                  -1, 0);

	REQUIRE(room != MAP_FAILED);

	/* The upper end is kept, so that it joins the slab before into one mapping. */
	size_t above = (uintptr_t)room % SLAB_SIZE, below = SLAB_SIZE - above;
	struct slab *slab = (void *)(room + below);

	munmap(room, below);
	if (above)
		munmap(room + below + SLAB_SIZE, above);
	madvise(slab, SLAB_SIZE, MADV_HUGEPAGE);
	slab->free_count = SLAB_PAGES;
	for (unsigned i = 0; i < SLAB_PAGES; i++)
		slab->free_pages[i] = (uint16_t)(SLAB_PAGES - i);
	return slab;
}

void slabs_init(struct slabs *slabs)
{
	pthread_mutex_init(&slabs->mutex, NULL);
	list_init(&slabs->with_room);
}

void slabs_fini(struct slabs *slabs)
{
	for (struct slab *slab; (slab = list_pop(&slabs->with_room, struct slab, link));)
		munmap(slab, SLAB_SIZE);
	pthread_mutex_destroy(&slabs->mutex);
}

char *slabs_get(struct slabs *slabs)
{
	pthread_mutex_lock(&slabs->mutex);

	struct slab *slab = list_first(&slabs->with_room, struct slab, link);

	if (!slab) {
		pthread_mutex_unlock(&slabs->mutex);
		slab = slab_new();
		pthread_mutex_lock(&slabs->mutex);
		list_prepend(&slabs->with_room, &slab->link);
	}

	size_t index = slab->free_pages[--slab->free_count];

	if (!slab->free_count)
		list_remove(&slab->link);
	pthread_mutex_unlock(&slabs->mutex);
	return (char *)slab + index * SLAB_PAGE_SIZE;
}

void slabs_put(struct slabs *slabs, char *page)
{
	size_t offset = (uintptr_t)page % SLAB_SIZE;
	struct slab *slab = (void *)(page - offset);

	pthread_mutex_lock(&slabs->mutex);
	if (!slab->free_count)
		list_append(&slabs->with_room, &slab->link);
	slab->free_pages[slab->free_count++] = (uint16_t)(offset / SLAB_PAGE_SIZE);

	/* The only one with room stays, or a single page could cost a slab each time. */
	bool is_spare = slab->free_count == SLAB_PAGES && slab->link.next != slab->link.previous;

	if (is_spare)
		list_remove(&slab->link);
	pthread_mutex_unlock(&slabs->mutex);
	if (is_spare)
		munmap(slab, SLAB_SIZE);
}
