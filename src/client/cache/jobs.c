/* Telling the kernel what to drop. That can wait for a lock whose holder waits for one of our
 * replies, so it is done by workers. A node has at most one drop and one probe waiting, and any
 * number of changes to it cost one visit. */
#include <stdlib.h>
#include <unistd.h>

#include "client/cache/internal.h"

#define NEW_INODE_MAX_NS NS_PER_S
#define LOOK_EVERY_US 100

void cache_set_kernel(struct client *client, const struct kernel_ops *ops, void *owner,
                      struct workers *workers)
{
	cache_lock(client);
	client->cache->workers = workers;
	if (ops) {
		client->cache->kernel = ops;
		client->cache->owner = owner;
	}
	cache_unlock(client);
}

/* An inode that we count lookups of is missing only while a caller has yet to wake and make it from
 * our reply, or while the news that it was forgotten is on its way. */
static void drop_in_kernel(struct client *client, struct node *node, struct extent pages)
{
	uint64_t deadline_ns = now_ns(client) + NEW_INODE_MAX_NS;

	while (!client->cache->kernel->drop(client->cache->owner, node, pages) &&
	       now_ns(client) < deadline_ns && !client->closing) {
		node_lock(client, node);

		bool is_expected = node->lookups;

		node_unlock(client, node);
		if (!is_expected)
			break;
		usleep(LOOK_EVERY_US);
	}
}

/* With the node's lock held. Pages that are read from now on are recorded afresh. */
static void begin_drop(struct node *node, struct job *job)
{
	struct cached *known = &node->cached;

	known->jobs->floor = known->open && S_ISREG(node->type) ? size_due(node) : 0;
	if (known->jobs->floor > known->padded_from)
		job->pages = extent_union(job->pages,
		                          (struct extent){known->padded_from, ALL_BYTES.end});
	if (job->pages.start <= known->padded_from && job->pages.end == ALL_BYTES.end) {
		known->jobs->padded_from = known->padded_from;
		known->padded_from = NO_PADDING;
	}
	known->pages = extent_without(known->pages, job->pages);
	if (known->open)
		known->open->reads = extent_without(known->open->reads, job->pages);
}

/* With the node's lock held, which it lets go of meanwhile. Returns what raise_lock() does. */
static bool drop_pages(struct client *client, struct node *node, const struct job *job)
{
	struct extent inner = raise_inner_pages(node, job->pages);
	struct extent rest = extent_without(job->pages, inner);

	if (inner.end) {
		node_unlock(client, node);
		drop_in_kernel(client, node, inner);
		node_lock(client, node);
	}

	bool is_reachable = raise_lock(client, node, rest);

	node_unlock(client, node);
	if (rest.end || (job->drops_attributes && !inner.end))
		drop_in_kernel(client, node, rest);
	node_lock(client, node);
	return is_reachable;
}

/* Returns false if a reply with a smaller size has crossed the drop, as a probe's may, so that the
 * kernel's size could not be raised. */
static bool run_drop(struct client *client, struct node *node, struct job *job)
{
	uint64_t stamp = ++client->cache->clock;
	bool stored;

	node_lock(client, node);
	begin_drop(node, job);

	uint64_t size = node->cached.jobs->floor;
	bool may_be_undone = late_replies_exist(client, node);

	node->cached.size_may_go_back = false;
	node->cached.may_be_truncating &= may_be_undone;

	/* A late truncation can zero a page that was read after the first drop. */
	struct extent again = node->cached.may_be_truncating ? job->pages : NO_BYTES;
	bool is_reachable = drop_pages(client, node, job);

	node_unlock(client, node);
	if (may_be_undone)
		late_replies_await(client, node, true);
	if (may_be_undone && (job->drops_attributes || again.end))
		drop_in_kernel(client, node, again);
	node_lock(client, node);
	node->cached.jobs->padded_from = NO_PADDING;
	tail_note_awake(node, stamp);
	if (!job->pages.start && job->pages.end == ALL_BYTES.end)
		twins_prune(client, node, stamp);
	node_unlock(client, node);
	size_unpin(client, node);
	size_raise(client, node, NO_NAME, &stored);
	node_lock(client, node);

	if (tail_begins_before(node, node->cached.size_min))
		tail_drop(client, node);
	raise_unlock(node, is_reachable);

	bool has_size = !node->cached.open || node->cached.size_min >= MIN(size, size_due(node));

	if (!has_size)
		job->pages = NO_BYTES;
	node_unlock(client, node);
	return has_size;
}

static void run_expiry(struct client *client, struct node *directory, struct job *job)
{
	const struct kernel_ops *kernel = client->cache->kernel;
	bool may_be_undone = false;

	if (job->lost) {
		node_lock(client, job->lost);
		may_be_undone = late_replies_exist(client, job->lost);
		node_unlock(client, job->lost);
	}
	kernel->expire_name(client->cache->owner, directory, job->name);
	if (may_be_undone) {
		late_replies_await(client, job->lost, false);
		kernel->expire_name(client->cache->owner, directory, job->name);
	}
}

static void end_job(struct client *client, struct job *job)
{
	cache_lock(client);
	recall_end(client, &job->recall);
	cache_unlock(client);
	if (job->lost || job->losses[0]) {
		names_lock(client);
		for (size_t i = 0; i < ARRAY_SIZE(job->losses); i++)
			if (job->losses[i])
				loss_end(client, job->losses[i], now_ns(client));
		node_put_locked(client, job->lost);
		names_unlock(client);
	}
	free(job);
}

static void free_jobs_if_idle(struct node *node)
{
	for (enum job_kind kind = 0; kind < JOB_KIND_COUNT; kind++)
		if (node->cached.jobs->queues[kind].node)
			return;
	free(node->cached.jobs);
	node->cached.jobs = NULL;
}

static void run_queue(struct work *work)
{
	struct job_queue *queue = container_of(work, struct job_queue, work);
	struct client *client = queue->client;
	struct node *node = queue->node;

	node_lock(client, node);

	enum job_kind kind = (enum job_kind)(queue - node->cached.jobs->queues);

	for (struct job *job; (job = queue->current = list_pop(&queue->jobs, struct job, link));) {
		bool is_futile = false;

		node_unlock(client, node);
		if (kind == JOB_DROP)
			while (!run_drop(client, node, job) && !client->closing)
				continue;
		else if (kind == JOB_PROBE)
			is_futile = !size_probe(client, node);
		else if (kind == JOB_LINKS)
			links_release(client, node);
		else
			run_expiry(client, node, job);
		node_lock(client, node);
		queue->current = NULL;
		list_for_each(wait, &job->waits, struct cache_wait, link)
			wait->is_futile |= is_futile;

		waits_end(&job->waits);
		node_unlock(client, node);
		end_job(client, job);
		client->cache->job_count--;
		node_lock(client, node);
	}
	queue->node = NULL;
	free_jobs_if_idle(node);
	node_unlock(client, node);
	node_put(client, node);
	client->cache->job_count--;
}

static struct job_queue *queue_of(struct client *client, struct node *node, enum job_kind kind)
{
	struct node_jobs *jobs = node->cached.jobs;

	if (!jobs) {
		jobs = node->cached.jobs = xcalloc(1, sizeof(*jobs));
		jobs->padded_from = NO_PADDING;
		for (enum job_kind each = 0; each < JOB_KIND_COUNT; each++) {
			jobs->queues[each] = (struct job_queue){
				.work = {.run = run_queue,
			                 .slow = each == JOB_PROBE || each == JOB_LINKS},
				.client = client};
			list_init(&jobs->queues[each].jobs);
		}
	}
	return &jobs->queues[kind];
}

/* A running queue counts as a job, so that the count is 0 only when no worker uses a node. */
static void claim_queue(struct client *client, struct job_queue *queue, struct node *node)
{
	queue->node = node_get(node);
	client->cache->job_count++;
}

struct job *job_get(struct client *client, struct node *node, enum job_kind kind, const char *name)
{
	struct cache *cache = client->cache;
	struct job *job = NULL;

	if (node->cached.jobs && !name)
		job = list_first(&node->cached.jobs->queues[kind].jobs, struct job, link);
	if (job)
		return job;
	cache_lock(client);
	if (cache->workers) {
		struct job_queue *queue = queue_of(client, node, kind);

		job = xcalloc(1, sizeof(*job) + (name ? strlen(name) + 1 : 0));
		job->node = node;
		job->recall.expiry = name ? job : NULL;
		if (name)
			memcpy(job->name, name, strlen(name));
		list_init(&job->waits);
		list_append(&queue->jobs, &job->link);
		cache->job_count++;
		if (!queue->node) {
			claim_queue(client, queue, node);
			workers_submit(cache->workers, &queue->work);
		}
	}
	cache_unlock(client);
	return job;
}

void jobs_drop(struct client *client, struct node *node, struct extent pages)
{
	struct cached *known = &node->cached;
	bool has_attributes = known->shown_until_ns > now_ns(client);

	if (pages.end && known->open && known->open->listing == LISTING_GRANTED)
		known->open->listing = LISTING_OLD;
	if (!extents_overlap(known->pages, pages))
		pages = NO_BYTES;

	struct job *job =
		has_attributes || pages.end ? job_get(client, node, JOB_DROP, NULL) : NULL;

	known->shown_until_ns = 0;
	if (job) {
		job->drops_attributes |= has_attributes;
		job->pages = extent_union(job->pages, pages);
	}
}

void job_is_recall(struct client *client, struct job *job)
{
	if (!job)
		return;
	cache_lock(client);
	recall_begin(client, &job->recall);
	cache_unlock(client);
}

/* The one that ends last, or NULL. */
static struct job *last_drop(const struct node *node)
{
	const struct job_queue *queue =
		node->cached.jobs ? &node->cached.jobs->queues[JOB_DROP] : NULL;
	struct job *next = queue ? list_first(&queue->jobs, struct job, link) : NULL;

	return next || !queue ? next : queue->current;
}

struct job *jobs_drop_of(const struct node *node, uint64_t offset)
{
	struct job *last = last_drop(node);
	const struct job *current = last ? node->cached.jobs->queues[JOB_DROP].current : NULL;

	return (last && extent_has(last->pages, offset)) ||
	                       (current && extent_has(current->pages, offset))
	               ? last
	               : NULL;
}

void jobs_are_recalls(struct client *client, struct node *node)
{
	job_is_recall(client, last_drop(node));
}

bool jobs_are_dropping(const struct node *node)
{
	return node->cached.jobs && node->cached.jobs->queues[JOB_DROP].node;
}

bool job_await(struct client *client, struct job *job, struct cache_wait *wait, uint64_t timeout_ns)
{
	if (!job)
		return false;
	wait_begin(wait, &job->waits, &node_shard(client, job->node->ino)->lock, timeout_ns);
	if (wait->has_inode_lock && job->node->cached.jobs->lock_came)
		pthread_cond_signal(job->node->cached.jobs->lock_came);
	return true;
}

bool cache_await_drops(struct cache_wait *wait, struct node *node, uint64_t timeout_ns)
{
	struct client *client = wait->lane->client;

	node_lock(client, node);

	struct job *job = last_drop(node);

	if (!job && jobs_are_dropping(node))
		job = job_get(client, node, JOB_DROP, NULL);

	bool waits = job_await(client, job, wait, timeout_ns);

	node_unlock(client, node);
	return waits;
}

void jobs_begin_inline(struct client *client, struct node *node)
{
	claim_queue(client, queue_of(client, node, JOB_DROP), node);
	node->cached.jobs->floor = size_due(node);
}

void jobs_end_inline(struct client *client, struct node *node)
{
	node_lock(client, node);

	struct job_queue *queue = &node->cached.jobs->queues[JOB_DROP];

	cache_lock(client);

	bool hands_on = !list_is_empty(&queue->jobs) && client->cache->workers;

	if (hands_on)
		workers_submit(client->cache->workers, &queue->work);
	cache_unlock(client);
	if (!hands_on) {
		for (struct job *job; (job = list_pop(&queue->jobs, struct job, link));) {
			waits_end(&job->waits);
			end_job(client, job);
			client->cache->job_count--;
		}
		queue->node = NULL;
		free_jobs_if_idle(node);
		node->references--; /* The caller has another. */
		client->cache->job_count--;
	}
	node_unlock(client, node);
}
