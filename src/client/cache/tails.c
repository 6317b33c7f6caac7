/* Tails: bytes that a cached page has past the kernel's size.
 *
 * A read of a growing file can bring more than the kernel knows of. The kernel zeroes the excess in
 * place when it writes the page back (iomap_writeback_handle_eof(), from Linux 6.17), and before a
 * write past the end (fuse_perform_write()). So the page is dropped before the size passes its
 * tail, and until then a zero in the tail is not taken for a store through a mapping.
 *
 * Such a write reads the size first, and zeroes when it can lock the page. So a raise of the size
 * waits for the file's writers, and a write that comes meanwhile makes its gap a tail. */
#include <stdlib.h>
#include <unistd.h>

#include "client/cache/internal.h"

/* From `start` to the end of its page, or to `limit` if that comes first. */
static struct extent rest_of_page(uint64_t start, uint64_t limit)
{
	uint64_t end = MIN(roundup(start, (uint64_t)getpagesize()), limit);

	return start < end ? (struct extent){start, end} : NO_BYTES;
}

/* A raise that sleeps has set the size, and may be waiting for this very page. */
bool tail_awaits_raise(struct client *client, const struct node *node, uint64_t end)
{
	const struct tail *tail = &node->cached.open->tail;

	return tail->raiser_tid && node_is_mappable(node) && end > node->cached.size_min &&
	       !client->cache->kernel->has_run(tail->raiser_tid, false, &(uint64_t){0});
}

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
	struct extent rest = rest_of_page(end, tail->read_end);

	tail->is_mapped = tail->was_read = true;
	if (!rest.end)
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

/* The writer sets the size when it wakes, and by then a mapping may have brought the page back. */
bool tail_may_begin_before(const struct node *node, uint64_t size)
{
	const struct cached *known = &node->cached;

	return tail_begins_before(node, size) || (known->open && known->open->tail.is_mapped &&
	                                          rest_of_page(known->size_min, size).end);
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

void tail_raise_begins(struct node *node)
{
	struct open_node *open = node->cached.open;

	/* Without a job, it is the raise of a first open, so no program has a descriptor yet. */
	if (!open || !node->cached.jobs->queues[JOB_DROP].current)
		return;
	open->tail.is_raising = true;
	open->tail.raiser_tid = (uint32_t)gettid();
	open->tail.gap_start = node->cached.size_max;
}

/* Nothing says which thread is in a write, so each descriptor's last writer is watched. */
static void await_writers(struct client *client, struct node *node)
{
	uint32_t *tids = NULL;
	size_t count = 0;

	list_for_each(file, &node->activity->files, struct file, node_link) {
		if (!(file->access & OPEN_WRITE) || !file->writer_tid)
			continue;
		tids = xrealloc(tids, (count + 1) * sizeof(*tids));
		tids[count++] = file->writer_tid;
	}
	node_unlock(client, node);
	late_threads_await(client, node, tids, count);
	free(tids);
	node_lock(client, node);
}

void tail_raise_ends(struct client *client, struct node *node)
{
	struct open_node *open = node->cached.open;

	if (!open || !open->tail.is_raising)
		return;

	struct extent rest = rest_of_page(open->tail.gap_start, ALL_BYTES.end);

	open->tail.raiser_tid = 0;
	if (rest.end && node_is_mappable(node) && open->tail.was_read &&
	    !node->cached.jobs->queues[JOB_DROP].current->excludes_writes)
		await_writers(client, node);
	if (node_is_mappable(node) && extents_overlap(node->cached.pages, rest) &&
	    node->cached.open)
		node->cached.open->tail.bytes = extent_union(node->cached.open->tail.bytes, rest);
	tail_drop(client, node);
	if (node->cached.open)
		node->cached.open->tail.is_raising = false;
}

/* A thread that has read the page itself since the raise began its write after that. */
bool tail_note_write(struct client *client, struct node *node, uint32_t tid, struct extent written)
{
	struct open_node *open = node->cached.open;
	struct tail *tail = &open->tail;
	struct extent gap = rest_of_page(tail->gap_start, written.start);

	if (others_have_read(open, tid, gap)) {
		tail->bytes = extent_union(tail->bytes, gap);
		if (tail->is_raising)
			tail->zeroed = extent_union(tail->zeroed, gap);
	}
	tail->gap_start = tail->raiser_tid ? MAX(tail->gap_start, written.end) : 0;
	return tail_drop_before(client, node, written.end);
}

/* fuse_file_fallocate() zeroes from the size that it finds when it wakes. */
bool pages_will_grow(struct client *client, struct node *node, uint64_t size)
{
	const struct cached *known = &node->cached;
	struct job *job = known->open->tail.was_read && rest_of_page(known->size_min, size).end
	                          ? job_get(client, node, JOB_DROP, NULL)
	                          : NULL;

	if (job)
		job->excludes_writes = true;
	return job;
}
