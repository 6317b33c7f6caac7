/* The kernel's idea of a file's size.
 *
 * Seeks, mappings and reads use that size even when the kernel has just ignored our answer about
 * it, as it does whenever two cross. So we keep bounds on it, and set it directly before we give an
 * answer that depends on it. */
#include <unistd.h>

#include "client/cache/internal.h"

uint64_t size_due(const struct node *node)
{
	uint64_t size = node->cached.attributes.size;

	return node->activity && node->activity->write_count
	               ? MAX(size, node->activity->answered_end)
	               : size;
}

uint64_t size_limit(const struct node *node)
{
	const struct cached *known = &node->cached;

	/* The next open drops such pages before anything can read them. */
	if (!known->open || !S_ISREG(node->type))
		return NO_PADDING;
	return MIN(known->padded_from, known->jobs ? known->jobs->padded_from : NO_PADDING);
}

/* The kernel takes the size that comes with a chmod or a link whatever it crosses, and zeroes pages
 * in place if that is not the size that it has. So such a reply has that size, which stays pinned
 * until the thread has run. */
static bool pin_is_in_the_way(const struct node *node)
{
	const struct cached *known = &node->cached;

	return known->size_pin &&
	       (known->size_min != size_due(node) || known->size_max != size_due(node));
}

void size_unpin(struct client *client, struct node *node)
{
	struct cached *known = &node->cached;

	node_lock(client, node);

	uint8_t pin = pin_is_in_the_way(node) ? known->size_pin : 0;

	node_unlock(client, node);
	if (!pin)
		return;
	late_replies_await(client, node, false);
	node_lock(client, node);
	if (known->size_pin == pin)
		known->size_pin = 0;
	node_unlock(client, node);
}

/* The kernel zeroes the end of its new last page in place, under whoever is copying it or has it in
 * a pipe. So a size stays at the end of a page until the page has been dropped, or is being read
 * afresh. */
uint64_t size_to_show(const struct node *node)
{
	const struct cached *known = &node->cached;
	uint64_t due = size_due(node);
	bool is_in_use = known->open && due < known->size_max && jobs_drop_of(node, due) &&
	                 !extent_has(known->open->locked, due);

	if (known->open && known->size_pin && known->size_min == known->size_max)
		return known->size_max;
	return is_in_use ? MIN(roundup(due, (uint64_t)getpagesize()), known->size_max) : due;
}

void size_may_become(struct node *node, uint64_t size)
{
	struct cached *known = &node->cached;

	known->size_min = MIN(known->size_min, size);
	known->size_max = MAX(known->size_max, size);
	if (known->jobs) {
		known->jobs->floor = MIN(known->jobs->floor, size);
		known->jobs->ceiling = MAX(known->jobs->ceiling, size);
	}
}

void size_note_padding(struct node *node, uint64_t from)
{
	struct cached *known = &node->cached;

	known->padded_from = MIN(known->padded_from, from);
	known->size_min = MIN(known->size_min, from);
	if (known->jobs)
		known->jobs->floor = MIN(known->jobs->floor, from);
}

static uint64_t size_to_reach(const struct node *node)
{
	return MIN(node->cached.jobs->floor, size_due(node));
}

void size_raise(struct client *client, struct node *node, struct span contents, bool *stored)
{
	const struct kernel_ops *kernel = client->cache->kernel;
	struct cached *known = &node->cached;
	uint32_t tid = (uint32_t)gettid();

	node_lock(client, node);
	/* A mapping may bring the page back, change it and have it written back at any moment. */
	do
		tail_drop(client, node);
	while (node_is_mappable(node) && size_to_reach(node) > known->size_min &&
	       tail_begins_before(node, size_to_reach(node)) && !client->closing);

	uint64_t size = size_to_reach(node);
	bool raises = size > known->size_min && !known->size_pin;

	if (raises) {
		raise_begins(node, size);
		known->size_max = MAX(known->size_max, size);
		known->jobs->ceiling = MAX(known->jobs->ceiling, size);
		/* To a job that lowers the size, this thread is like one that has yet to wake. */
		late_reply_note(client, node, tid);
	}
	node_unlock(client, node);
	*stored = contents.length && contents.length == size &&
	          kernel->store(client->cache->owner, node, contents);
	if (!raises)
		return;
	if (!*stored)
		kernel->extend(client->cache->owner, node, size);
	cache_thread_is_back(client, tid);
	node_lock(client, node);
	raise_ends(node);
	tail_drop(client, node);
	known->size_min = MAX(known->size_min, MIN(size, known->jobs->floor));
	known->is_on_offer = true;
	node_unlock(client, node);
}

bool size_probe(struct client *client, struct node *node)
{
	struct cached *known = &node->cached;

	size_unpin(client, node);
	node_lock(client, node);

	struct node_jobs *jobs = known->jobs;
	struct attributes before = attributes_of(node);
	bool is_needed = size_to_show(node) < known->size_max || known->rights_are_old;

	jobs->ceiling = size_to_show(node);
	node_unlock(client, node);
	if (!is_needed)
		return true;
	late_replies_await(client, node, false);

	int error = client->cache->kernel->probe(client->cache->owner, node, &jobs->ceiling);

	node_lock(client, node);
	known->rights_are_old &= error == -ETIMEDOUT || rights_differ(node, &before) ||
	                         known->attributes.nlink > before.nlink;
	if (!error)
		known->size_max = MIN(known->size_max, jobs->ceiling);
	known->size_min = MIN(known->size_min, known->size_max);
	known->is_on_offer = true;
	node_unlock(client, node);
	return !error || error == -ETIMEDOUT;
}

void cache_answer_probe(struct client *client, struct node *node, bool is_lookup, uint32_t tid,
                        struct attributes *attributes)
{
	node_lock(client, node);
	if (is_lookup && !node->lookups++)
		node_get(node);
	/* The kernel ignores a lookup's attributes if it has the inode, so its size stays. */
	if (is_lookup && node->cached.open) {
		*attributes = attributes_of(node);
		attributes->mode |= node->type;
		attributes->size = node->cached.size_min;
	} else {
		attributes_show(client, node, is_lookup ? SHOW_GUARDED : SHOW_PROBE, tid,
		                attributes);
	}
	node_unlock(client, node);
}

/* With the node's lock held. */
static bool await_size(struct cache_wait *wait, struct node *node, uint64_t size, bool is_exact,
                       uint64_t deadline_ns)
{
	struct client *client = wait->lane->client;
	struct cached *known = &node->cached;
	uint64_t now = loop_now_ns(wait->lane->loop), due = size_due(node);
	struct job *job = NULL;

	if (!S_ISREG(node->type) || !known->open || now >= deadline_ns)
		return false;
	if (due < known->size_max && jobs_drop_of(node, due))
		job = jobs_drop_of(node, due);
	else if (is_exact && known->size_max > MAX(size, due) && !wait->is_futile)
		job = job_get(client, node, JOB_PROBE, NULL);
	else if (MIN(size, due) > MIN(known->size_min, size_limit(node)) || pin_is_in_the_way(node))
		job = job_get(client, node, JOB_DROP, NULL);

	return job_await(client, job, wait, deadline_ns - now);
}

bool cache_await_size(struct cache_wait *wait, struct node *node, uint64_t size,
                      uint64_t deadline_ns)
{
	node_lock(wait->lane->client, node);

	bool waits = await_size(wait, node, size, true, deadline_ns);

	node_unlock(wait->lane->client, node);
	return waits;
}

bool cache_show_or_await(struct cache_wait *wait, struct node *node, enum showing how, uint32_t tid,
                         struct attributes *attributes, uint64_t deadline_ns)
{
	struct client *client = wait->lane->client;

	node_lock(client, node);

	bool waits = await_size(wait, node, size_due(node), how == SHOW_FORCED, deadline_ns) ||
	             links_await(wait, node, deadline_ns);

	if (!waits)
		attributes_show(client, node, how, tid, attributes);
	node_unlock(client, node);
	return waits;
}

bool cache_await_rights(struct cache_wait *wait, struct node *node, uint64_t deadline_ns)
{
	struct client *client = wait->lane->client;
	uint64_t now = loop_now_ns(wait->lane->loop);

	node_lock(client, node);

	bool waits =
		node->cached.rights_are_old && now < deadline_ns &&
		job_await(client, job_get(client, node, JOB_PROBE, NULL), wait, deadline_ns - now);

	node_unlock(client, node);
	return waits;
}

bool cache_await_probe(struct cache_wait *wait, struct node *node, uint64_t timeout_ns)
{
	struct client *client = wait->lane->client;

	node_lock(client, node);

	bool waits = job_await(client, job_get(client, node, JOB_PROBE, NULL), wait, timeout_ns);

	node_unlock(client, node);
	return waits;
}
