/* Tails: bytes that a cached page has past the kernel's size.
 *
 * A read of a growing file can bring more than the kernel knows of. The kernel zeroes the excess in
 * place when it writes the page back (iomap_writeback_handle_eof(), from Linux 6.17), and when a
 * write extends the file. So the page is dropped before the size passes its tail, and until then a
 * zero in the tail is not taken for a store through a mapping. */
#include <unistd.h>

#include "client/cache/internal.h"

void tail_note_read(struct node *node, struct extent pages, uint64_t end, struct asked asked)
{
	const struct cached *known = &node->cached;
	struct tail *tail = &known->open->tail;
	struct extent bytes = {pages.start, end};
	struct extent surely = extent_without(bytes, (struct extent){0, known->size_max});
	bool may_be_tail =
		known->size_min % (uint64_t)getpagesize() && extent_has(bytes, known->size_min);

	tail->read_end = end < pages.end ? end : MAX(tail->read_end, end);
	tail->bytes = extent_without(tail->bytes, pages);
	tail->zeroed = extent_union(extent_without(tail->zeroed, pages), surely);
	if (!surely.end && !may_be_tail)
		return;
	tail->bytes =
		extent_union(tail->bytes, (struct extent){MAX(pages.start, known->size_min), end});
	tail->stamp = MAX(tail->stamp, asked.stamp);
}

/* The kernel's size was exactly `end`, though size_min or size_max may have been raised by now. */
void tail_note_write_back(struct client *client, struct node *node, uint64_t end)
{
	struct tail *tail = &node->cached.open->tail;
	struct extent rest = {end, MIN(roundup(end, (uint64_t)getpagesize()), tail->read_end)};

	if (rest.start >= rest.end)
		return;
	tail->bytes = extent_union(tail->bytes, rest);
	tail->zeroed = extent_union(tail->zeroed, rest);
	tail_drop_before(client, node, node->cached.size_max);
}

bool tail_begins_before(const struct node *node, uint64_t size)
{
	const struct open_node *open = node->cached.open;

	return open && extents_overlap(open->tail.bytes, (struct extent){0, size});
}

bool tail_drop_before(struct client *client, struct node *node, uint64_t size)
{
	return tail_begins_before(node, size) && job_get(client, node, JOB_DROP, NULL);
}

void tail_drop(struct client *client, struct node *node)
{
	if (!tail_begins_before(node, ALL_BYTES.end))
		return;

	uint64_t page = (uint64_t)getpagesize(), stamp = ++client->cache->clock;
	uint64_t size = node->cached.size_min;
	struct extent bytes = node->cached.open->tail.bytes;
	struct extent pages = {bytes.start - bytes.start % page, roundup(bytes.end, page)};

	node_unlock(client, node);
	client->cache->kernel->drop(client->cache->owner, node, pages);
	node_lock(client, node);
	if (!node->cached.open)
		return;

	struct tail *tail = &node->cached.open->tail;

	/* A read that was asked for meanwhile may have brought a new tail, past `size`. */
	if (tail->stamp > stamp)
		pages.end = MIN(pages.end, size);
	tail->bytes = extent_without(tail->bytes, pages);
	tail->zeroed = extent_without(tail->zeroed, pages);
}
