/* Tails: bytes that a cached page has past the kernel's size.
 *
 * A read of a growing file can bring more than the kernel knows of. The kernel zeroes the excess in
 * place when it writes the page back (iomap_writeback_handle_eof(), from Linux 6.17), and before a
 * write past the end (fuse_perform_write()). So the page is dropped before the size passes its
 * tail, and until then a zero in the tail is not taken for a store through a mapping. */
#include <unistd.h>

#include "client/cache/internal.h"

/* From `start` to the end of its page, or to `limit` if that comes first. */
static struct extent rest_of_page(uint64_t start, uint64_t limit)
{
	uint64_t end = MIN(roundup(start, (uint64_t)getpagesize()), limit);

	return start < end ? (struct extent){start, end} : NO_BYTES;
}

/* `data` holds the file from `offset` on, and so all of `bytes`. */
static struct extent without_outer_zeros(struct extent bytes, uint64_t offset, struct span data)
{
	while (bytes.start < bytes.end && !data.at[bytes.start - offset])
		bytes.start++;
	while (bytes.start < bytes.end && !data.at[bytes.end - 1 - offset])
		bytes.end--;
	return bytes.start < bytes.end ? bytes : NO_BYTES;
}

void tail_note_read(struct node *node, uint32_t tid, struct extent pages, struct span data,
                    struct asked asked)
{
	const struct cached *known = &node->cached;
	struct tail *tail = &known->open->tail;
	struct extent bytes = {pages.start, pages.start + data.length};
	struct extent zeroed = extent_without(bytes, (struct extent){0, known->size_max});
	struct extent unsure = extent_common(
		bytes, rest_of_page(MAX(known->size_min, tail->added.end), bytes.end));

	tail->is_adding &= !tid || tid != tail->adder_tid;
	if (tail->is_adding)
		zeroed = extent_union(zeroed, without_outer_zeros(extent_common(bytes, tail->added),
		                                                  pages.start, data));
	tail->read_end = bytes.end < pages.end ? bytes.end : MAX(tail->read_end, bytes.end);
	tail->zeroed = extent_union(extent_without(tail->zeroed, pages), zeroed);
	tail->bytes =
		extent_union(extent_without(tail->bytes, pages), extent_union(zeroed, unsure));
	if (zeroed.end || unsure.end)
		tail->stamp = MAX(tail->stamp, asked.stamp);
}

/* fuse_do_setattr() sets the size, zeroes what that adds, and only then drops the pages. Raising
 * the size first would spare them, but a truncation cannot wait for a drop. */
void tail_note_truncation(struct client *client, struct node *node, uint32_t tid, uint64_t size)
{
	struct tail *tail = &node->cached.open->tail;
	struct raise *raise = &node->cached.open->raise;
	uint64_t old_size =
		raise->tid && raise->at_risk.end ? raise->at_risk.start : node->cached.size_max;

	raise->at_risk = tail->added = NO_BYTES;
	tail->read_end = MIN(tail->read_end, size);
	if (size <= old_size || !node_is_mappable(node) || !tail->was_read ||
	    !job_get(client, node, JOB_DROP, NULL))
		return;
	tail->added = (struct extent){old_size, size};
	tail->added_stamp = client->cache->clock;
	tail->adder_tid = tid;
	tail->is_adding = true;
}

void tail_note_awake(struct node *node, uint64_t stamp)
{
	if (node->cached.open && node->cached.open->tail.added_stamp < stamp)
		node->cached.open->tail.added = NO_BYTES;
}

/* A write-back that ends within a page ends at the size that the kernel had then. size_min and
 * size_max may have been raised since. */
void tail_note_write_back(struct client *client, struct node *node, uint64_t offset,
                          struct span data)
{
	struct tail *tail = &node->cached.open->tail;
	struct extent bytes = {offset, offset + data.length};
	struct extent rest = rest_of_page(bytes.end, tail->read_end);
	struct extent filled = without_outer_zeros(extent_common(bytes, tail->added), offset, data);

	/* A program has stored to what the truncation added, so that has returned. */
	tail->is_adding &= !extent_without(filled, tail->zeroed).end;
	tail->is_mapped = tail->was_read = true;
	if (!rest.end)
		return;
	tail->bytes = extent_union(tail->bytes, rest);
	/* A write may have returned by now, and a program may have cleared what it wrote. */
	tail->zeroed = extent_union(tail->zeroed, extent_without(rest, tail->written));
	pages_must_drop_before(client, node, node->cached.size_max);
}

bool tail_begins_before(const struct node *node, uint64_t size)
{
	const struct open_node *open = node->cached.open;

	return open && extents_overlap(open->tail.bytes, (struct extent){0, size});
}

/* The writer sets the size when it wakes, and by then a mapping may have brought the page back. */
bool tail_needs_raise_first(const struct node *node, uint64_t size)
{
	const struct cached *known = &node->cached;

	return tail_begins_before(node, size) || (known->open && known->open->tail.is_mapped &&
	                                          rest_of_page(known->size_min, size).end);
}

bool pages_must_drop_before(struct client *client, struct node *node, uint64_t size)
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

void tail_note_write(struct node *node, uint32_t tid, struct extent written)
{
	struct tail *tail = &node->cached.open->tail;
	struct extent gap = raise_note_write(node, tid, written.start);

	tail->bytes = extent_union(tail->bytes, gap);
	tail->zeroed = extent_union(tail->zeroed, gap);
	tail->written = written;
}

/* fuse_file_fallocate() zeroes from the size that it finds when it wakes. */
bool pages_will_grow(struct client *client, struct node *node, uint64_t size)
{
	const struct cached *known = &node->cached;

	return known->open->tail.was_read && size > known->size_min &&
	       job_get(client, node, JOB_DROP, NULL);
}

/* The next process compares the same pages with the same twins. */
void tail_serialize(struct archive *archive, struct node *node)
{
	if (!node_is_mappable(node))
		return;

	struct tail *tail = &node->cached.open->tail;

	ARCHIVE(archive, tail->zeroed.start);
	ARCHIVE(archive, tail->zeroed.end);
	ARCHIVE(archive, tail->read_end);
	ARCHIVE(archive, tail->was_read);
	ARCHIVE(archive, tail->is_mapped);
	tail->bytes = extent_union(tail->bytes, tail->zeroed);
}
