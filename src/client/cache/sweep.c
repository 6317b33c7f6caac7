/* Dropping everything, after notices were lost or the server has restarted.
 *
 * Millions of nodes take seconds. So what is open goes first, then directories and links, and then
 * files. The kernel must ask about a swept directory to pass through it, which moves the files of
 * that directory to the front. The mount is behind until all have gone. */
#include <unistd.h>

#include "client/cache/internal.h"

#define NODES_PER_STEP 4096
#define JOBS_MAX 512 /* past which the sweep pauses, so that notices need not queue behind it */

enum pass {
	PASS_OPEN,
	PASS_PATHS,
	PASS_IN_USE,
	PASS_ALL,
};

static bool belongs_to(const struct node *node, enum pass pass)
{
	if (pass == PASS_IN_USE)
		return node->dentry.parent && node->dentry.parent->is_in_use;
	return pass != PASS_PATHS || !S_ISREG(node->type);
}

/* With the names' lock held. */
static void sweep_node(struct client *client, struct node *node, enum pass pass)
{
	node_lock(client, node);

	uint16_t sweep = (uint16_t)client->cache->sweep;
	bool is_due = node->cached.sweep != sweep && (pass != PASS_OPEN || node->cached.open);

	if (is_due) {
		node->cached.sweep = sweep;
		node_outdate(client, node, NOTICE_CONTENTS);
	}
	node_unlock(client, node);
	if (is_due) {
		node->is_in_use = false;
		dentry_expire(client, &node->dentry, EXPIRY_PRECAUTION);
	}
}

static bool should_stop(const struct client *client, unsigned sweep)
{
	return client->closing || client->is_pausing || client->cache->sweep != sweep;
}

/* Goes on from *index, and returns false at the end. */
static bool take_step(struct client *client, enum pass pass, uint32_t *index)
{
	unsigned jobs_max = client->cache->job_count + JOBS_MAX / 2;

	names_lock(client);

	uint32_t end = MIN(*index + NODES_PER_STEP, client->node_ids.count);

	while (*index < end && client->cache->job_count < jobs_max) {
		struct node *node = node_by_index(client, ++*index);

		if (node && belongs_to(node, pass))
			sweep_node(client, node, pass);
	}

	bool has_more = *index < client->node_ids.count;

	names_unlock(client);
	if (client->cache->job_count > JOBS_MAX)
		usleep(1000);
	return has_more;
}

static void run_pass(struct client *client, enum pass pass, unsigned sweep)
{
	uint32_t index = 0, hurried = 0;

	while (!should_stop(client, sweep) && take_step(client, pass, &index))
		for (int i = 0; pass == PASS_ALL && i < 16; i++)
			if ((hurried || atomic_exchange(&client->cache->sweep_has_news, false)) &&
			    !take_step(client, PASS_IN_USE, &hurried))
				hurried = 0;
}

/* Not for ever, since a job can be stuck behind a call that waits for a disk. */
static void await_jobs(struct client *client, unsigned sweep)
{
	for (int ms = 0; ms < 100 && client->cache->job_count && !should_stop(client, sweep); ms++)
		usleep(1000);
}

static void sweep_once(struct client *client, unsigned sweep)
{
	run_pass(client, PASS_OPEN, sweep);
	names_lock(client);
	aliases_expire(client);
	names_unlock(client);
	run_pass(client, PASS_PATHS, sweep);
	await_jobs(client, sweep);
	names_lock(client);
	cache_lock(client);
	if (!should_stop(client, sweep) && client->cache->paths_are_unswept) {
		client->cache->paths_are_unswept = false;
		loss_end(client, &client->cache->links, now_ns(client));
	}
	cache_unlock(client);
	names_unlock(client);
	run_pass(client, PASS_ALL, sweep);
	await_jobs(client, sweep);
}

static void run_sweeps(struct work *work)
{
	struct cache *cache = container_of(work, struct cache, sweeper);
	struct client *client = cache->client;

	cache_lock(client);
	while (cache->needs_sweep && !client->closing && !client->is_pausing) {
		unsigned sweep = cache->sweep;

		cache_unlock(client);
		sweep_once(client, sweep);
		cache_lock(client);
		if (!should_stop(client, sweep) && !cache->paths_are_unswept) {
			cache->needs_sweep = false;
			recall_end(client, &cache->sweep_recall);
		}
	}
	cache->is_sweeping = false;
	cache_unlock(client);
}

static void start_sweeper(struct client *client)
{
	struct cache *cache = client->cache;

	cache_lock(client);
	if (cache->needs_sweep && !cache->is_sweeping && cache->workers) {
		cache->is_sweeping = true;
		cache->sweeper = (struct work){.run = run_sweeps, .slow = true};
		workers_submit(cache->workers, &cache->sweeper);
	}
	cache_unlock(client);
}

void cache_all_changed(struct client *client)
{
	struct cache *cache = client->cache;

	cache->all_changed = ++cache->clock;
	if (client->cache_mode == CACHE_STATIC || !cache->kernel)
		return;
	names_lock(client);
	cache_lock(client);
	if (!cache->paths_are_unswept)
		loss_begin(client, &cache->links, 0);
	cache->paths_are_unswept = cache->needs_sweep = true;
	cache->sweep++;
	recall_begin(client, &cache->sweep_recall);
	cache_unlock(client);
	names_unlock(client);
	start_sweeper(client);
}

void sweep_note_use(struct client *client, struct node *directory)
{
	if (S_ISDIR(directory->type) && !directory->is_in_use && client->cache->sweep) {
		directory->is_in_use = true;
		client->cache->sweep_has_news = true;
	}
}
