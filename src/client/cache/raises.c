/* Raising the kernel's size of a mappable file, or dropping its last page, beside a write past the
 * end.
 *
 * Such a write reads the size, and later zeroes the page from there to its own offset
 * (fuse_perform_write()). If the size rose in between, it zeroes another machine's bytes, and their
 * write-back would look like stores. It then copies its own bytes and unlocks the page
 * (fuse_fill_write_pages()), where a drop's write-back would zero them before we have them. The
 * write has the inode's lock throughout. So both are done while a call that we keep waiting has
 * that.
 *
 * If the lock stays taken, we go on without it. Then what the raise added is at risk until any call
 * shows that the lock has changed hands, and is a tail if a write comes first. */
#include <unistd.h>

#include "client/cache/internal.h"
#include "util/loop/thread.h"

/* Nothing says who has the lock, and it may be a seek that waits for this very size. */
#define STUCK_NS (500 * NS_PER_US)
#define LOCK_MAX_NS NS_PER_S
#define LOOK_EVERY_NS (250 * NS_PER_US)

static bool has_inode_lock(const struct node *node)
{
	const struct job_queue *queue = &node->cached.jobs->queues[JOB_DROP];
	const struct job *jobs[] = {queue->current, list_first(&queue->jobs, struct job, link)};

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		if (jobs[i])
			list_for_each(wait, &jobs[i]->waits, struct cache_wait, link)
				if (wait->has_inode_lock)
					return true;
	return false;
}

void raise_note_answer(struct client *client, struct node *node, uint32_t tid)
{
	if (!node->cached.open || !node_is_mappable(node))
		return;

	struct raise *raise = &node->cached.open->raise;
	size_t at = 0;

	while (at < ARRAY_SIZE(raise->answers) - 1 && raise->answers[at].tid != tid)
		at++;
	memmove(raise->answers + 1, raise->answers, at * sizeof(*raise->answers));
	raise->answers[0] = (struct answered){tid, !raise->tid};
	raise->answered_ns = now_ns(client);
}

bool cache_await_raise(struct cache_wait *wait, struct node *node, uint32_t tid)
{
	struct client *client = wait->lane->client;
	/* It waits once, or a stream of drops would keep the lock from programs. */
	bool has_waited = wait->has_inode_lock;

	wait->has_inode_lock = true;
	node_lock(client, node);

	struct raise *raise = node->cached.open ? &node->cached.open->raise : NULL;
	bool waits = raise && raise->wants_lock && !has_waited &&
	             job_await(client, node->cached.jobs->queues[JOB_DROP].current, wait, 0);

	if (raise && !waits && !raise->tid)
		raise->at_risk = NO_BYTES;
	if (!waits)
		raise_note_answer(client, node, tid);
	node_unlock(client, node);
	return waits;
}

/* A thread that we have answered keeps the lock until it gets a CPU. */
static bool have_all_run(struct client *client, const struct raise *raise, uint64_t *runtimes_ns)
{
	bool have = true;

	for (size_t i = 0; i < ARRAY_SIZE(raise->answers); i++)
		if (raise->answers[i].tid)
			have &= client->cache->kernel->has_run(raise->answers[i].tid, false,
			                                       &runtimes_ns[i]);
	return have;
}

static enum locking await_lock(struct client *client, struct node *node)
{
	struct cache *cache = client->cache;
	enum locking state = LOCKING_UNDER_WAY;
	struct raise seen = {0};
	uint64_t runtimes_ns[ARRAY_SIZE(seen.answers)] = {0}, began_ns = now_ns(client);
	bool has_started = false, is_stuck = false;
	pthread_cond_t lock_came = PTHREAD_COND_INITIALIZER;

	node->cached.jobs->lock_came = &lock_came;
	while (node->cached.open && !has_inode_lock(node) && state != LOCKING_FAILED &&
	       now_ns(client) < began_ns + LOCK_MAX_NS && !client->closing) {
		if (node->cached.open->raise.answered_ns != seen.answered_ns)
			memset(runtimes_ns, 0, sizeof(runtimes_ns));
		else if (is_stuck)
			break;
		seen = node->cached.open->raise;
		node_unlock(client, node);
		is_stuck = now_ns(client) > MAX(began_ns, seen.answered_ns) + STUCK_NS &&
		           have_all_run(client, &seen, runtimes_ns);
		if (is_stuck) /* The holder's request may be waiting to be read. */
			await_lanes(client);
		state = cache->kernel->lock(cache->owner, node, &has_started);
		is_stuck &= state == LOCKING_BLOCKED;
		node_lock(client, node);
		if (!is_stuck && !has_inode_lock(node))
			condition_wait_until(&lock_came, &node_shard(client, node->ino)->lock,
			                     monotonic_ns() + LOOK_EVERY_NS);
	}
	node->cached.jobs->lock_came = NULL;
	pthread_cond_destroy(&lock_came);
	return state;
}

/* Only a read can bring a page for a mapping to change. */
static bool may_need_lock(const struct node *node)
{
	return node->cached.open && node_is_mappable(node) && node->cached.open->tail.was_read;
}

/* Where the kernel's size may end. It is empty if that is surely at the end of a page. */
static struct extent last_pages(const struct node *node)
{
	uint64_t page = (uint64_t)getpagesize();

	return (struct extent){node->cached.size_min / page * page,
	                       roundup(node->cached.size_max, page)};
}

struct extent raise_inner_pages(const struct node *node, struct extent pages)
{
	return may_need_lock(node)
	               ? extent_common(pages, (struct extent){0, last_pages(node).start})
	               : NO_BYTES;
}

static bool needs_lock(const struct node *node, struct extent pages)
{
	return node->cached.jobs->floor > node->cached.size_min ||
	       extent_common(pages, last_pages(node)).end ||
	       tail_begins_before(node, ALL_BYTES.end);
}

bool raise_lock(struct client *client, struct node *node, struct extent pages)
{
	struct cache *cache = client->cache;
	struct open_node *open = node->cached.open;

	if (!may_need_lock(node))
		return true;
	open->raise.wants_lock = needs_lock(node, pages);
	if (open->raise.wants_lock)
		return await_lock(client, node) != LOCKING_FAILED;
	if (!open->raise.at_risk.end)
		return true;
	node_unlock(client, node);

	enum locking state = cache->kernel->lock(cache->owner, node, &(bool){false});

	node_lock(client, node);
	return state != LOCKING_FAILED;
}

void raise_unlock(struct node *node, bool is_reachable)
{
	struct open_node *open = node->cached.open;

	if (!open)
		return;
	if (!is_reachable || has_inode_lock(node))
		open->raise.at_risk = NO_BYTES;
	open->raise.wants_lock = false;
}

void raise_begins(struct node *node, uint64_t size)
{
	struct open_node *open = node->cached.open;
	struct extent added =
		extent_without((struct extent){0, size}, (struct extent){0, node->cached.size_max});

	/* Without a job, it is the raise of a first open, so no program has a descriptor yet. */
	if (!open || !node->cached.jobs->queues[JOB_DROP].current)
		return;
	open->raise.tid = (uint32_t)gettid();
	open->raise.at_risk = extent_union(open->raise.at_risk, added);
	for (size_t i = 0; i < ARRAY_SIZE(open->raise.answers); i++)
		open->raise.answers[i].follows_raise = false;
}

void raise_ends(struct node *node)
{
	if (node->cached.open)
		node->cached.open->raise.tid = 0;
}

/* The raising thread sets the size before it waits for a page, which may be this read's. */
bool raise_is_imminent(struct client *client, const struct node *node, uint64_t end)
{
	uint32_t tid = node->cached.open->raise.tid;

	return tid && node_is_mappable(node) && end > node->cached.size_min &&
	       !client->cache->kernel->awaits_page(tid);
}

void raise_note_read(struct client *client, struct node *node)
{
	const struct raise *raise = &node->cached.open->raise;

	if (raise->at_risk.end && !raise->wants_lock && node_is_mappable(node))
		job_get(client, node, JOB_DROP, NULL);
}

static bool was_answered_since(const struct raise *raise, uint32_t tid)
{
	for (size_t i = 0; tid && i < ARRAY_SIZE(raise->answers); i++)
		if (raise->answers[i].tid == tid)
			return raise->answers[i].follows_raise;
	return false;
}

/* A thread that has had an answer or read the page since the raise began its write after that. */
struct extent raise_note_write(struct node *node, uint32_t tid, uint64_t offset)
{
	struct open_node *open = node->cached.open;
	struct extent gap = extent_common(open->raise.at_risk, (struct extent){0, offset});

	/* Writes hold the inode's lock, so only the first can have begun before the raise. */
	if (!open->raise.tid)
		open->raise.at_risk = NO_BYTES;
	return others_have_read(open, tid, gap) && !was_answered_since(&open->raise, tid)
	               ? gap
	               : NO_BYTES;
}

/* The next write finds this size, at least. */
void raise_note_growth(struct node *node, uint64_t size)
{
	struct open_node *open = node->cached.open;

	if (open)
		open->raise.at_risk = extent_without(open->raise.at_risk, (struct extent){0, size});
}
