/* Telling the kernel what to drop.
 *
 * A node is in each queue at most once, so they are bounded by the nodes, and any number of changes
 * to one node cost one visit. One thread at a time works on an inode, and one on a directory's
 * names, so whatever waits for a kernel lock holds up only its own object. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/internal.h"

struct delay {
	struct list link;
	struct node *node; /* referenced */
	uint64_t due_ns;
	unsigned parts;
};

static const uint64_t delays_ns[DELAY_COUNT] = {WAKE_NS, LATE_WAKE_NS,
                                                GRANT_LONG_MS *NS_PER_MS + LATE_WAKE_NS};

void invalidations_wake(struct client *client)
{
	struct cache *cache = client->cache;

	if (cache->is_woken || !cache->kernel)
		return;
	cache->is_woken = true;
	cache->kernel->wake(cache->owner);
}

static struct queued *queued_new(struct node *node, struct queued *next)
{
	return xmemdup(&(struct queued){next, node_get(node)}, sizeof(struct queued));
}

/* Gives the caller the node's reference, or NULL. */
static struct node *pop(struct queued **first)
{
	struct queued *item = *first;

	if (!item)
		return NULL;

	struct node *node = item->node;

	*first = item->next;
	free(item);
	return node;
}

static void enqueue(struct client *client, struct node *node, enum work_kind kind)
{
	struct cache *cache = client->cache;
	struct queued *item = queued_new(node, NULL);

	if (cache->queues[kind].first)
		cache->queues[kind].last->next = item;
	else
		cache->queues[kind].first = item;
	cache->queues[kind].last = item;
	invalidations_wake(client);
}

static void schedule_inode(struct client *client, struct node *node)
{
	struct cached *known = cached(node);

	if (!known->due[WORK_INODE] || known->is_queued || known->is_invalidating ||
	    known->size_queries)
		return;
	known->is_queued = true;
	enqueue(client, node, WORK_INODE);
}

static void await_expiry(struct client *client, struct node *node)
{
	struct cached *directory = cached(node->parent);

	directory->waiting_names = queued_new(node, directory->waiting_names);
	if (!directory->child_expiring)
		enqueue(client, node->parent, WORK_NAME);
	directory->child_expiring = true;
}

static void schedule_name(struct client *client, struct node *node, unsigned parts)
{
	struct cached *known = cached(node);
	unsigned was_due = known->due[WORK_NAME];

	if (!node->parent)
		return;
	if ((parts & INVALIDATE_PATH) && known->has_links_below) {
		parts |= INVALIDATE_LINKS;
		client->cache->links_stamp = ++client->cache->clock;
	}
	known->lost_names += !!(parts & ~was_due & INVALIDATE_PATH);
	client->cache->lost_links += !!(parts & ~was_due & INVALIDATE_LINKS);
	known->due[WORK_NAME] |= parts;
	if (!was_due)
		await_expiry(client, node);
}

void name_lost_until(struct client *client, struct node *node, uint64_t until_ns)
{
	struct cached *known = cached(node);
	struct cache *cache = client->cache;

	if (!cache_name_is_granted(client, node))
		return;
	known->name_until_ns = MIN(known->name_until_ns, until_ns);
	known->lost_until_ns = MAX(known->lost_until_ns, until_ns);
	if (known->has_links_below)
		cache->links_lost_until_ns = MAX(cache->links_lost_until_ns, until_ns);
}

void invalidate(struct client *client, struct node *node, unsigned parts)
{
	struct cached *known = cached(node);

	if (!client->cache->kernel)
		return;
	if ((parts & INVALIDATE_NAME) && node->parent && cache_name_is_granted(client, node)) {
		if (names_expire(client))
			schedule_name(client, node, parts & (INVALIDATE_NAME | INVALIDATE_PATH));
		else if (parts & INVALIDATE_PATH)
			name_lost_until(client, node, known->name_until_ns);
	}
	/* What nobody has open loses its pages at the next open. */
	if ((parts & INVALIDATE_PAGES) && known->open && known->has_pages) {
		known->open->pages = ALL_BYTES;
		parts |= INVALIDATE_DUE;
	}
	if (known->shown_until_ns <= now_ns(client))
		parts &= ~INVALIDATE_ATTRIBUTES;
	known->due[WORK_INODE] |= parts & (INVALIDATE_ATTRIBUTES | INVALIDATE_DUE);
	schedule_inode(client, node);
}

void invalidate_pages(struct client *client, struct node *node, struct extent pages)
{
	cached(node)->open->pages = extent_union(cached(node)->open->pages, pages);
	cached(node)->pages_are_urgent = true;
	invalidate(client, node, INVALIDATE_DUE);
}

static void delay(struct client *client, struct node *node, unsigned parts, enum delay_kind which)
{
	struct delay *delay = xmalloc(sizeof(*delay));

	*delay = (struct delay){.node = node_get(node),
	                        .due_ns = now_ns(client) + delays_ns[which],
	                        .parts = parts};
	list_append(&client->cache->delays[which], &delay->link);
	upkeep_by(client, delay->due_ns);
}

void hold_placeholder(struct client *client, struct node *node)
{
	client->cache->placeholders++;
	delay(client, node, 0, DELAY_GRANT);
}

void note_forced_reply(struct client *client, struct node *node, uint64_t size)
{
	struct cached *known = cached(node);
	bool is_recent = known->inode_forced_ns &&
	                 known->inode_forced_ns + 2 * LATE_WAKE_NS > now_ns(client);

	known->size_may_be_undone &= is_recent;
	known->forced_size = is_recent ? MIN(known->forced_size, size) : size;
	known->inode_forced_ns = now_ns(client);
}

/* Returns whether a reply was given so lately that the kernel may yet act on it. */
static bool repeat_if_overtaking(struct client *client, struct node *node, unsigned part,
                                 uint64_t forced_ns)
{
	if (!forced_ns || forced_ns + LATE_WAKE_NS <= now_ns(client))
		return false;
	delay(client, node, part, DELAY_WAKE);
	delay(client, node, part, DELAY_LATE_WAKE);
	return true;
}

uint64_t delays_run(struct client *client)
{
	uint64_t now = now_ns(client), next_ns = UINT64_MAX;

	for (size_t which = 0; which < ARRAY_SIZE(delays_ns); which++) {
		list_for_each(delay, &client->cache->delays[which], struct delay, link) {
			if (delay->due_ns > now) {
				next_ns = MIN(next_ns, delay->due_ns);
				break;
			}
			if (delay->parts & INVALIDATE_NAME)
				schedule_name(client, delay->node, INVALIDATE_AGAIN);
			if (delay->parts & INVALIDATE_ATTRIBUTES)
				cached(delay->node)->due[WORK_INODE] |= INVALIDATE_AGAIN;
			schedule_inode(client, delay->node);
			client->cache->placeholders -= which == DELAY_GRANT;
			list_remove(&delay->link);
			node_put(client, delay->node);
			free(delay);
		}
	}
	return next_ns;
}

void invalidations_free(struct client *client)
{
	struct cache *cache = client->cache;

	for (size_t which = 0; which < ARRAY_SIZE(delays_ns); which++)
		list_for_each(delay, &cache->delays[which], struct delay, link)
			free(delay);
	for (struct node *directory; (directory = pop(&cache->queues[WORK_NAME].first));)
		while (pop(&cached(directory)->waiting_names))
			;
	while (pop(&cache->queues[WORK_INODE].first))
		;
}

/* These share the stamps of changes, under a number that no object has. */
static void note_invalidation(struct client *client, const struct node *node)
{
	cache_stamp(client, ~node->ino, NO_NAME);
}

bool was_invalidated(struct client *client, const struct node *node, uint64_t since)
{
	return cache_raced(client, (struct asked){.stamp = since}, ~node->ino, NO_NAME);
}

void invalidate_attributes_now(struct client *client, struct node *node)
{
	struct cache *cache = client->cache;
	struct cached *known = cached(node);

	if (!cache->kernel)
		return;
	if (known->size_queries || cache->dropping) {
		known->due[WORK_INODE] |= INVALIDATE_ATTRIBUTES;
		schedule_inode(client, node);
		return;
	}
	cache->kernel->drop_attributes(cache->owner, node);
	known->has_shrunk = false;
	known->shown_until_ns = 0;
	note_invalidation(client, node);
	repeat_if_overtaking(client, node, INVALIDATE_ATTRIBUTES, known->inode_forced_ns);
}

bool cache_size_asked(struct node *node, uint64_t end)
{
	struct cached *known = cached(node);
	bool is_owed = known->size_is_owed && end > known->attributes.size;

	/* Later requests do not count, or a stream of them would put it off for ever. */
	if (!is_owed && (!known->open || known->due[WORK_INODE]))
		return false;
	known->size_queries++;
	return true;
}

void cache_size_answered(struct client *client, struct node *node)
{
	cached(node)->size_queries--;
	schedule_inode(client, node);
}

bool cache_wait(struct client *client, struct cache_wait *wait)
{
	if (wait->node &&
	    (!client->cache->kernel || (wait->for_extension && !cached(wait->node)->is_extending)))
		return false;
	wait->invalidation_began = !wait->node || wait->for_extension;
	list_append(&client->cache->waits, &wait->link);
	if (!wait->invalidation_began) {
		cached(wait->node)->is_awaited = true;
		invalidate(client, wait->node, INVALIDATE_DUE);
	}
	return true;
}

void waits_end(struct client *client, const struct node *node)
{
	list_for_each(wait, &client->cache->waits, struct cache_wait, link) {
		if (!client->cache->kernel || (wait->node == node && wait->invalidation_began)) {
			list_remove(&wait->link);
			loop_post(wait->loop, wait->post);
		}
	}
}

void client_set_kernel(struct client *client, const struct kernel_ops *ops, void *owner)
{
	client_lock(client);
	client->cache->kernel = ops;
	client->cache->owner = owner;
	waits_end(client, NULL);
	client_unlock(client);
}

/* Lets go of the lock meanwhile. Returns whether the kernel has the contents. */
static bool tell_kernel(struct client *client, struct node *node, bool drops, struct extent pages,
                        uint64_t size, struct span contents)
{
	const struct kernel_ops *kernel = client->cache->kernel;
	struct cached *known = cached(node);
	void *owner = client->cache->owner;
	bool may_wait = pages.end || (size && known->open && known->open->count > 1);

	known->is_invalidating = true;
	known->size_max = MAX(known->size_max, size);
	client->cache->dropping += may_wait;
	client_unlock(client);
	if (drops)
		kernel->drop_pages(owner, node, pages);
	client_lock(client);
	size = MIN(size, size_due(node));
	known->is_extending = size;
	client_unlock(client);

	bool stored = contents.length && kernel->store(owner, node, contents);

	if (size && !stored)
		kernel->extend(owner, node, size);
	client_lock(client);
	known->is_invalidating = false;
	if (known->is_extending)
		waits_end(client, node);
	known->is_extending = false;
	client->cache->dropping -= may_wait;
	known->size_max = MAX(known->size_max, size);
	known->size_may_be_undone |= size > known->forced_size;
	known->size_min = MAX(known->size_min, MIN(size, size_due(node)));
	/* The file has become shorter meanwhile. */
	if (known->open && size > known->open->size_due) {
		known->has_shrunk = true;
		cache_owe_size(client, node);
	}
	if (drops || size)
		note_invalidation(client, node);
	return stored;
}

bool invalidate_size_now(struct client *client, struct node *node, struct span contents)
{
	uint64_t size = cache_size_must_wait(node) ? size_due(node) : 0;

	if (!client->cache->kernel || (!size && !contents.length))
		return false;

	bool stored = tell_kernel(client, node, false, NO_BYTES, size, contents);

	if (size)
		repeat_if_overtaking(client, node, INVALIDATE_ATTRIBUTES,
		                     cached(node)->inode_forced_ns);
	schedule_inode(client, node);
	return stored;
}

/* Returns whether any call waits for the node. */
static bool take_waits(struct client *client, struct node *node)
{
	if (!cached(node)->is_awaited)
		return false;
	cached(node)->is_awaited = false;
	list_for_each(wait, &client->cache->waits, struct cache_wait, link)
		wait->invalidation_began |= wait->node == node;
	return true;
}

static void work_on_inode(struct client *client, struct node *node)
{
	struct cached *known = cached(node);
	struct open_node *open = known->open;
	unsigned parts = known->due[WORK_INODE];
	bool was_urgent = known->pages_are_urgent, is_awaited = take_waits(client, node);

	/* A reply that was overtaken may have set the size too, or have filled in a listing. */
	if (parts & INVALIDATE_AGAIN) {
		known->size_min = MIN(known->size_min, known->forced_size);
		known->contents_until_ns = 0;
		if (open && S_ISDIR(node->type))
			open->pages = ALL_BYTES;
	}

	if (open && open->size_is_awaited) {
		open->size_is_awaited = false;
		doubt_recent_size(client, node);
	}

	struct extent pages = open ? open->pages : NO_BYTES;
	uint64_t size = cache_size_must_wait(node) ? size_due(node) : 0;

	known->due[WORK_INODE] = 0;
	known->pages_are_urgent = false;
	/* The page that held the old end goes first, or its zeros would be read as the file's. */
	if (size && known->has_pages)
		pages = extent_union(pages, (struct extent){known->size_min, ALL_BYTES.end});
	if (open)
		open->pages = NO_BYTES;
	known->has_pages &= pages.start || pages.end != ALL_BYTES.end;

	bool drops = pages.end || (parts & (INVALIDATE_ATTRIBUTES | INVALIDATE_AGAIN));

	known->has_shrunk &= !drops;
	/* A repeat is not repeated, so it may leave a later grant in place. */
	if (parts & INVALIDATE_ATTRIBUTES)
		known->shown_until_ns = 0;
	if (drops || size)
		tell_kernel(client, node, drops, pages, size, NO_NAME);
	if (parts != INVALIDATE_AGAIN && (pages.end || size || (parts & INVALIDATE_ATTRIBUTES)))
		repeat_if_overtaking(client, node, INVALIDATE_ATTRIBUTES, known->inode_forced_ns);
	/* Whoever has waited for this gets the answer only now. */
	if (was_urgent && known->size_max > known->attributes.size)
		cache_owe_size(client, node);
	if (is_awaited)
		waits_end(client, node);
	schedule_inode(client, node);
}

static void take_inode(struct client *client, struct node *node)
{
	struct cached *known = cached(node);
	bool is_urgent = known->pages_are_urgent ||
	                 (known->is_awaited && (known->has_shrunk || cache_size_must_wait(node) ||
	                                        (known->open && known->open->size_is_awaited)));

	known->is_queued = false;
	if (known->is_invalidating || known->size_queries) {
		/* Whichever holds it up queues it again. */
	} else if (known->quiet_until_ns <= now_ns(client) || is_urgent) {
		work_on_inode(client, node);
	} else {
		delay(client, node, 0, DELAY_WAKE);
		if (take_waits(client, node))
			waits_end(client, node);
	}
	node_put(client, node);
}

static void work_on_name(struct client *client, struct node *node)
{
	struct cache *cache = client->cache;
	const struct kernel_ops *kernel = cache->kernel;
	struct cached *known = cached(node);
	unsigned parts = known->due[WORK_NAME];
	struct node *parent = node->parent;
	char name[FILE_NAME_MAX + 1];
	void *owner = cache->owner;

	known->due[WORK_NAME] = 0;
	if (parent && kernel) {
		snprintf(name, sizeof(name), "%s", node->name);
		known->name_expiring = parts & INVALIDATE_NAME;
		client_unlock(client);
		kernel->expire_name(owner, parent, name);
		client_lock(client);
	}

	bool repeats = (parts & INVALIDATE_NAME) &&
	               repeat_if_overtaking(client, node, INVALIDATE_NAME, known->name_forced_ns);
	uint64_t until_ns = now_ns(client) + (repeats ? 2 * WAKE_NS : WAKE_NS);

	/* No walk goes on from a missing name. */
	if (known->name_expiring)
		known->name_until_ns = MIN(known->name_until_ns,
		                           stands_for_missing(node) ? now_ns(client) : until_ns);
	known->name_expiring = false;
	if (parts & INVALIDATE_PATH) {
		known->lost_names--;
		known->lost_until_ns = until_ns;
	}
	if (parts & INVALIDATE_LINKS) {
		cache->lost_links--;
		if (!parent || !cached(parent)->links_are_excused)
			cache->links_lost_until_ns = MAX(cache->links_lost_until_ns, until_ns);
	}
}

static void take_names(struct client *client, struct node *parent)
{
	struct cached *directory = cached(parent);

	for (struct node *node; (node = pop(&directory->waiting_names));) {
		directory->link_expiring = cached(node)->due[WORK_NAME] & INVALIDATE_LINKS;
		if (node->parent && node->parent != parent)
			await_expiry(client, node);
		else
			work_on_name(client, node);
		node_put(client, node);
	}
	directory->child_expiring = directory->link_expiring = directory->links_are_excused = false;
	node_put(client, parent);
}

static bool has_work(const struct cache *cache)
{
	return cache->queues[WORK_INODE].first || cache->queues[WORK_NAME].first;
}

void client_invalidate(struct client *client)
{
	struct cache *cache = client->cache;

	client_lock(client);
	if (cache->is_held) {
		cache->is_woken = false;
		client_unlock(client);
		return;
	}
	cache->invalidators++;
	if (cache->kernel && !has_work(cache) && !client->is_pausing)
		sweep_continue(client);

	/* In turns, so that neither kind starves the other. */
	enum work_kind kind = cache->names_turn ? WORK_NAME : WORK_INODE;

	if (!cache->queues[kind].first)
		kind = kind == WORK_NAME ? WORK_INODE : WORK_NAME;
	cache->names_turn = kind == WORK_INODE;

	struct node *node = cache->kernel ? pop(&cache->queues[kind].first) : NULL;

	/* Another thread goes on with the rest, in case this one has to wait. */
	cache->is_woken = false;
	if (has_work(cache) || (cache->sweep_passes_left && !client->is_pausing))
		invalidations_wake(client);
	if (node)
		(kind == WORK_NAME ? take_names : take_inode)(client, node);
	if (!--cache->invalidators && cache->is_held)
		pthread_cond_broadcast(&client->changed);
	client_unlock(client);
}

bool cache_hold_invalidations(struct client *client, uint64_t deadline_ns)
{
	client->cache->is_held = true;
	while (client->cache->invalidators &&
	       condition_wait_until(&client->changed, &client->lock, deadline_ns))
		;
	return !client->cache->invalidators;
}

void cache_release_invalidations(struct client *client)
{
	client->cache->is_held = false;
	invalidations_wake(client);
}

static void save_queue(struct archive *archive, const struct queued *item, enum work_kind kind)
{
	for (; item; item = item->next) {
		archive_put(archive, item->node->id);
		archive_put(archive, kind);
		archive_put(archive, cached(item->node)->due[kind]);
	}
}

static void load_work(struct archive *archive, struct client *client, struct node *node)
{
	bool is_name = archive_get(archive) == WORK_NAME;
	unsigned parts = (unsigned)archive_get(archive);

	if (is_name) {
		schedule_name(client, node, parts);
	} else {
		cached(node)->due[WORK_INODE] |= parts;
		schedule_inode(client, node);
	}
}

static void carry_delays(struct archive *archive, struct client *client, enum delay_kind which)
{
	struct list *delays = &client->cache->delays[which], *at = delays->next;

	for (size_t count = archive_count(archive, list_length(delays)); count; count--) {
		struct delay *delay = archive->is_loading ? xcalloc(1, sizeof(*delay))
		                                          : container_of(at, struct delay, link);

		if (archive->is_loading) {
			list_append(delays, &delay->link);
			client->cache->placeholders += which == DELAY_GRANT;
		}
		at = delay->link.next;
		if (!node_carry_reference(archive, client, &delay->node))
			return;
		archive_time(archive, &delay->due_ns);
		ARCHIVE(archive, delay->parts);
		/* Work that is being put off is in no queue. */
		ARCHIVE(archive, cached(delay->node)->due[WORK_INODE]);
	}
}

void invalidations_carry(struct archive *archive, struct client *client)
{
	struct cache *cache = client->cache;

	if (archive->is_loading) {
		for (uint64_t id; (id = archive_get(archive));) {
			struct node *node =
				ids_find(&client->node_ids, id, offsetof(struct node, id));

			if (archive_expect(archive, node))
				load_work(archive, client, node);
		}
	} else {
		save_queue(archive, cache->queues[WORK_INODE].first, WORK_INODE);
		for (const struct queued *at = cache->queues[WORK_NAME].first; at; at = at->next)
			save_queue(archive, cached(at->node)->waiting_names, WORK_NAME);
		archive_put(archive, 0);
	}
	for (enum delay_kind which = 0; which < DELAY_COUNT; which++)
		carry_delays(archive, client, which);
}
