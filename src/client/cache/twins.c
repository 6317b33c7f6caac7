#include "client/cache/twins.h"

#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cache/internal.h"
#include "util/memory.h"

#define GROUP_PAGES 64
#define GROUP_SIZE (GROUP_PAGES * (uint64_t)TWIN_SIZE)
/* Twins may take this part of the memory that they have and that is left, or else the least. */
#define MEMORY_PARTS 8
#define TWINS_LEAST (32 * MIB / TWIN_SIZE)
#define MEASURE_EVERY_NS NS_PER_S
#define IDLE_NS (60 * NS_PER_S)
#define SHED_NS (10 * NS_PER_S)
#define SHED_EVERY_US 10000

/* One file's. They are idle while it cannot be mapped, and are kept only so that its next open for
 * writing need not drop its pages. */
struct twins {
	struct node *node; /* referenced */
	/* Both locks are held to change these two, the node's and the cache's. */
	struct list link;
	uint64_t idle_until_ns; /* or 0 */
	struct hash groups;
	struct list by_age;
	_Atomic size_t count;
	uint64_t dropped_stamp; /* when the last drop of all pages began */
};

struct twin_group {
	struct hash_link link;
	struct list age_link;
	uint64_t offset, stamp;
	unsigned count;
	char *pages[GROUP_PAGES];
};

struct garbage {
	struct work work;
	struct cache *cache;
	struct list groups;
};

static struct twins *twins_of(const struct node *node)
{
	return node->cached.twins;
}

static size_t count_max(const struct cache *cache)
{
	size_t limit = cache->twin_limit;

	return MAX(limit, TWINS_LEAST);
}

static void enlist(struct client *client, struct twins *twins, uint64_t idle_until_ns)
{
	struct cache *cache = client->cache;

	cache_lock(client);
	if (idle_until_ns && list_is_empty(&cache->idle_twins) && cache->workers)
		loop_post(client->lanes[0].loop, &client->upkeep);
	twins->idle_until_ns = idle_until_ns;
	list_remove(&twins->link);
	list_append(idle_until_ns ? &cache->idle_twins : &cache->busy_twins, &twins->link);
	cache_unlock(client);
}

bool twins_start(struct client *client, struct node *node)
{
	bool are_new = !twins_of(node);

	if (!node_is_mappable(node))
		return false;
	if (are_new) {
		node->cached.twins = xcalloc(1, sizeof(struct twins));
		twins_of(node)->node = node_get(node);
		list_init(&twins_of(node)->by_age);
	}
	enlist(client, twins_of(node), 0);
	return are_new;
}

static void free_garbage(struct work *work)
{
	struct garbage *garbage = container_of(work, struct garbage, work);
	struct cache *cache = garbage->cache;

	list_for_each(group, &garbage->groups, struct twin_group, age_link) {
		for (size_t i = 0; i < GROUP_PAGES; i++)
			if (group->pages[i])
				slabs_put(&cache->twin_pages, group->pages[i]);
		free(group);
	}
	free(garbage);
	cache->job_count--;
}

/* Gigabytes take long to give back, so that is left to a worker. */
static void free_older(struct client *client, struct twins *twins, uint64_t stamp)
{
	struct cache *cache = client->cache;
	struct garbage *garbage = xmalloc(sizeof(*garbage));
	size_t count = 0;

	*garbage = (struct garbage){.work = {.run = free_garbage}, .cache = cache};
	list_init(&garbage->groups);
	list_for_each(group, &twins->by_age, struct twin_group, age_link) {
		if (group->stamp >= stamp)
			break;
		hash_remove(&twins->groups, &group->link);
		list_remove(&group->age_link);
		list_append(&garbage->groups, &group->age_link);
		count += group->count;
	}
	twins->count -= count;
	cache->twin_count -= count;
	cache_lock(client);

	bool hands_on = count > GROUP_PAGES && cache->workers;

	cache->job_count++;
	if (hands_on)
		workers_submit(cache->workers, &garbage->work);
	cache_unlock(client);
	if (!hands_on)
		free_garbage(&garbage->work);
}

void twins_stop(struct client *client, struct node *node)
{
	struct twins *twins = twins_of(node);

	if (!twins || node_is_mappable(node))
		return;
	cache_lock(client);
	list_remove(&twins->link);
	cache_unlock(client);
	free_older(client, twins, UINT64_MAX);
	hash_fini(&twins->groups);
	free(twins);
	node->cached.twins = NULL;
	node->references--; /* The caller has another. */
}

void twins_closed(struct client *client, struct node *node)
{
	struct twins *twins = twins_of(node);

	if (!twins || node_is_mappable(node))
		return;
	if (!twins->count || !node->cached.pages_version || client->closing)
		twins_stop(client, node);
	else if (!twins->idle_until_ns)
		enlist(client, twins, now_ns(client) + IDLE_NS);
}

/* With no lock held. Returns when the next idle ones are due. */
static uint64_t stop_idle(struct client *client, uint64_t now, size_t most)
{
	struct cache *cache = client->cache;

	for (;;) {
		cache_lock(client);

		const struct twins *oldest = list_first(&cache->idle_twins, struct twins, link);
		uint64_t due_ns = oldest ? oldest->idle_until_ns : UINT64_MAX;
		struct node *node = oldest && (due_ns <= now || cache->twin_count > most)
		                            ? node_get(oldest->node)
		                            : NULL;

		cache_unlock(client);
		if (!node)
			return due_ns;
		node_lock(client, node);
		/* An open may be about to make them busy again. */
		if (twins_of(node) && node_is_mappable(node))
			enlist(client, twins_of(node), 0);
		twins_stop(client, node);
		node_unlock(client, node);
		node_put(client, node);
	}
}

void twins_fini(struct client *client)
{
	stop_idle(client, UINT64_MAX, 0);
	slabs_fini(&client->cache->twin_pages);
}

/* Before Linux 6.16, a drop does not wait for pages that were already being written back. So a twin
 * is kept until its page has been dropped twice, and its memory is needed. */
void twins_prune(struct client *client, struct node *node, uint64_t stamp)
{
	struct twins *twins = twins_of(node);

	if (!twins)
		return;
	if (client->cache->twin_count > count_max(client->cache))
		free_older(client, twins, twins->dropped_stamp);
	twins->dropped_stamp = stamp;
}

static struct twin_group *find_group(const struct twins *twins, uint64_t offset)
{
	return hash_item_at(hash_first(&twins->groups, hash_number(offset / GROUP_SIZE)),
	                    offsetof(struct twin_group, link));
}

static char *find(const struct twins *twins, uint64_t offset)
{
	const struct twin_group *group = twins ? find_group(twins, offset) : NULL;

	return group ? group->pages[offset % GROUP_SIZE / TWIN_SIZE] : NULL;
}

/* The caller fills the twin. */
static char *renew(struct client *client, struct twins *twins, uint64_t offset)
{
	struct cache *cache = client->cache;
	struct twin_group *group = find_group(twins, offset);

	if (!group) {
		group = xcalloc(1, sizeof(*group));
		group->offset = offset - offset % GROUP_SIZE;
		hash_insert(&twins->groups, &group->link, hash_number(offset / GROUP_SIZE));
	}
	group->stamp = cache->clock;
	list_remove(&group->age_link);
	list_append(&twins->by_age, &group->age_link);

	char **page = &group->pages[offset % GROUP_SIZE / TWIN_SIZE];

	if (!*page) {
		*page = slabs_get(&cache->twin_pages);
		group->count++;
		twins->count++;
		cache->twin_count++;
	}
	return *page;
}

static void trim_if_over(struct client *client, const struct node *node)
{
	const struct cache *cache = client->cache;

	if (cache->twin_count > count_max(cache) && !jobs_are_dropping(node))
		loop_post(client->lanes[0].loop, &client->upkeep);
}

static void drop_largest(struct client *client)
{
	const struct twins *largest = NULL;

	cache_lock(client);
	list_for_each(twins, &client->cache->busy_twins, struct twins, link)
		if (!largest || twins->count > largest->count)
			largest = twins;

	struct node *node = largest ? node_get(largest->node) : NULL;

	cache_unlock(client);
	if (!node)
		return;
	node_lock(client, node);

	/* Even with no page left, since only a drop frees twins. */
	struct job *job = jobs_are_dropping(node) ? NULL : job_get(client, node, JOB_DROP, NULL);

	if (job)
		job->pages = ALL_BYTES;
	node_unlock(client, node);
	node_put(client, node);
}

uint64_t twins_trim(struct client *client)
{
	struct cache *cache = client->cache;
	uint64_t now = now_ns(client);

	if (client->closing || client->is_pausing)
		return UINT64_MAX;
	if (cache->twin_count <= TWINS_LEAST || cache->sheds_twins) {
		cache->twin_limit = 0;
	} else if (!cache->twin_limit || now >= cache->twin_limit_until_ns) {
		cache->twin_limit =
			(memory_available() / TWIN_SIZE + cache->twin_count) / MEMORY_PARTS;
		cache->twin_limit_until_ns = now + MEASURE_EVERY_NS;
	}

	uint64_t idle_ns = stop_idle(client, now, count_max(cache));

	if (cache->twin_count > count_max(cache))
		drop_largest(client);
	return cache->twin_limit ? MIN(cache->twin_limit_until_ns, idle_ns) : idle_ns;
}

void twins_shed(struct client *client)
{
	struct cache *cache = client->cache;
	uint64_t deadline_ns = monotonic_ns() + SHED_NS;

	cache->sheds_twins = true;
	while (cache->twin_count > TWINS_LEAST && monotonic_ns() < deadline_ns) {
		loop_post(client->lanes[0].loop, &client->upkeep);
		usleep(SHED_EVERY_US);
	}
	cache->sheds_twins = false;
}

void twins_read(struct client *client, struct node *node, struct extent pages, struct span bytes)
{
	if (!twins_of(node) || pages.start % TWIN_SIZE)
		return;
	for (size_t skip = 0; pages.start + skip < pages.end; skip += TWIN_SIZE) {
		char *twin = renew(client, twins_of(node), pages.start + skip);
		size_t length = MIN(bytes.length - MIN(bytes.length, skip), TWIN_SIZE);

		if (length)
			memcpy(twin, bytes.at + skip, length);
		memset(twin + length, 0, TWIN_SIZE - length);
	}
	trim_if_over(client, node);
}

void twins_write(struct client *client, struct node *node, uint64_t offset, struct span bytes)
{
	if (!twins_of(node))
		return;
	for (size_t done = 0, part; done < bytes.length; done += part) {
		size_t first = (offset + done) % TWIN_SIZE;

		part = MIN(bytes.length - done, TWIN_SIZE - first);

		/* The kernel reads a page before it maps it, unless a write has filled it. */
		char *twin = part == TWIN_SIZE ? renew(client, twins_of(node), offset + done)
		                               : find(twins_of(node), offset + done);

		if (twin)
			memcpy(twin + first, bytes.at + done, part);
	}
	trim_if_over(client, node);
}

/* A bit for each of up to 8 bytes that differ. The product gathers the bytes' top bits. */
static inline uint8_t differing(const char *a, const char *b, size_t length)
{
	const uint64_t low_bits = UINT64_C(0x7f7f7f7f7f7f7f7f);
	uint64_t word_a = 0, word_b = 0;

	memcpy(&word_a, a, length);
	memcpy(&word_b, b, length);

	uint64_t bits = le64toh(word_a ^ word_b);
	uint64_t tops = (((bits & low_bits) + low_bits) | bits) & ~low_bits;

	return (uint8_t)(tops * UINT64_C(0x0002040810204081) >> 56);
}

/* Zeros that the kernel has put in a page's tail are not a mapping's. */
static void adopt_zeros(char *twin, uint64_t offset, struct span bytes, struct extent zeroed)
{
	uint64_t end = MIN(offset + bytes.length, zeroed.end);

	for (uint64_t at = MAX(offset, zeroed.start); at < end; at++)
		if (!bytes.at[at - offset])
			twin[at - offset] = 0;
}

void twins_compare(struct node *node, uint64_t offset, struct span bytes, uint8_t *mask)
{
	char *twin = offset % TWIN_SIZE ? NULL : find(twins_of(node), offset);
	size_t at = 0;

	if (!twin) {
		memset(mask, UINT8_MAX, howmany(bytes.length, 8));
		return;
	}
	adopt_zeros(twin, offset, bytes, node->cached.open->tail.zeroed);
	for (; at + 8 <= bytes.length; at += 8)
		mask[at / 8] = differing(twin + at, bytes.at + at, 8);
	if (at < bytes.length)
		mask[at / 8] = differing(twin + at, bytes.at + at, bytes.length - at);
	memcpy(twin, bytes.at, bytes.length);
}

void twins_serialize(struct archive *archive, struct client *client, struct node *node)
{
	twins_start(client, node);

	struct twins *twins = twins_of(node);

	if (!node_is_mappable(node))
		return;

	size_t count = archive_count(archive, twins->count);

	list_for_each(group, &twins->by_age, struct twin_group, age_link) {
		for (size_t i = 0; i < GROUP_PAGES; i++) {
			if (!group->pages[i])
				continue;
			archive_put(archive, group->offset + i * TWIN_SIZE);
			archive_bytes(archive, group->pages[i], TWIN_SIZE);
		}
	}
	for (size_t i = 0; archive->is_loading && i < count && !archive->error; i++)
		archive_bytes(archive, renew(client, twins, archive_get(archive)), TWIN_SIZE);
}
