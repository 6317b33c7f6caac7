#include "fuse/coherence/invalidator.h"

#include <stdio.h>
#include <stdlib.h>

#include "fuse/negotiate.h"

/* A program stores a name's grant when it wakes with our reply, which can be after we have expired
 * that name. So a name that was granted lately is expired again after each of these delays. */
static const uint64_t repeat_delays_ns[] = {30 * NS_PER_MS, NS_PER_S};
#define ROUNDS ARRAY_SIZE(repeat_delays_ns)
/* Past this many, new names wait for the oldest to be repeated, early. */
#define REPEATS_MAX 8192

struct repeat {
	struct list link;
	uint64_t due_ns;
	fuse_ino_t parent;
	char name[];
};

struct invalidator {
	struct mount *mount;
	pthread_t stale_thread, job_thread;
	/* Held from deciding to drop pages until they are dropped, so that no lull begins between.
	 */
	pthread_mutex_t dropping, gate;

	pthread_mutex_t lock;
	pthread_cond_t roused, has_job;
	struct list jobs;
	bool has_stale, stopping;

	/* The stale thread's own. */
	struct list repeats[ROUNDS];
	size_t repeat_count;
};

static void drop_pages(struct mount *mount, const struct node *node, uint64_t offset)
{
	fuse_lowlevel_notify_inval_inode(mount->session, node_to_id(mount, node), (off_t)offset, 0);
}

void invalidate_attributes(struct mount *mount, const struct node *node)
{
	drop_pages(mount, node, NO_PAGES);
}

/* Invalidating a name instead would break getcwd and detach mounts below it. */
static void expire_name(struct mount *mount, fuse_ino_t parent, const char *name)
{
	fuse_lowlevel_notify_expire_entry(mount->session, parent, name, strlen(name),
	                                  FUSE_LL_EXPIRE_ONLY);
}

static void schedule(struct invalidator *invalidator, struct repeat *repeat, size_t round)
{
	if (round == ROUNDS) {
		invalidator->repeat_count--;
		free(repeat);
		return;
	}
	repeat->due_ns = monotonic_ns() + repeat_delays_ns[round];
	list_append(&invalidator->repeats[round], &repeat->link);
}

/* Returns when the next is due. */
static uint64_t run_repeats(struct invalidator *invalidator)
{
	uint64_t now_ns = monotonic_ns(), next_ns = UINT64_MAX;

	for (size_t round = 0; round < ROUNDS; round++) {
		list_for_each(repeat, &invalidator->repeats[round], struct repeat, link) {
			if (repeat->due_ns > now_ns && invalidator->repeat_count < REPEATS_MAX) {
				next_ns = MIN(next_ns, repeat->due_ns);
				break;
			}
			list_remove(&repeat->link);
			expire_name(invalidator->mount, repeat->parent, repeat->name);
			schedule(invalidator, repeat, round + 1);
		}
	}
	return next_ns;
}

/* Going through the gate makes the two threads take turns, however busy one is. */
static void begin_dropping(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->gate);
	pthread_mutex_lock(&invalidator->dropping);
	pthread_mutex_unlock(&invalidator->gate);
}

static void expire_stale_name(struct invalidator *invalidator, const struct stale *stale)
{
	fuse_ino_t parent = node_to_id(invalidator->mount, stale->parent);

	expire_name(invalidator->mount, parent, stale->name);
	if (!stale->name_is_new)
		return;

	size_t size = strlen(stale->name) + 1;
	struct repeat *repeat = xmalloc(sizeof(*repeat) + size);

	repeat->parent = parent;
	memcpy(repeat->name, stale->name, size);
	invalidator->repeat_count++;
	schedule(invalidator, repeat, 0);
}

/* Returns when to call it again. */
static uint64_t drop_next_stale(struct invalidator *invalidator)
{
	struct mount *mount = invalidator->mount;
	uint64_t again_ns = UINT64_MAX;
	struct stale stale;

	begin_dropping(invalidator);

	bool took = client_take_stale(mount->client, &stale, &again_ns);

	if (took && (stale.parts & (STALE_ATTRIBUTES | STALE_PAGES))) {
		retries_begin_invalidating(&mount->retries, stale.node);
		drop_pages(mount, stale.node, stale.parts & STALE_PAGES ? 0 : NO_PAGES);
		retries_end_invalidating(&mount->retries);
	}
	pthread_mutex_unlock(&invalidator->dropping);
	if (!took)
		return again_ns;
	if (stale.parts & STALE_NAME)
		expire_stale_name(invalidator, &stale);
	client_return_stale(mount->client, &stale);
	return 0;
}

/* Returns false when it is time to stop. */
static bool await_stale(struct invalidator *invalidator, uint64_t until_ns)
{
	pthread_mutex_lock(&invalidator->lock);
	while (!invalidator->has_stale && !invalidator->stopping &&
	       condition_wait_until(&invalidator->roused, &invalidator->lock, until_ns))
		;

	bool stopping = invalidator->stopping;

	invalidator->has_stale = false;
	pthread_mutex_unlock(&invalidator->lock);
	return !stopping;
}

static void *serve_stale(void *context)
{
	struct invalidator *invalidator = context;

	for (uint64_t until_ns = 0; await_stale(invalidator, until_ns);) {
		uint64_t stale_ns = drop_next_stale(invalidator);
		uint64_t repeat_ns = run_repeats(invalidator);

		until_ns = MIN(stale_ns, repeat_ns);
	}
	return NULL;
}

static void job_returned(struct post *post)
{
	struct job *job = container_of(post, struct job, post);

	job->after_drop(job);
}

/* Returns NULL when it is time to stop, and no job is left. */
static struct job *await_job(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->lock);
	while (list_is_empty(&invalidator->jobs) && !invalidator->stopping)
		pthread_cond_wait(&invalidator->has_job, &invalidator->lock);

	struct job *job = list_pop(&invalidator->jobs, struct job, invalidator_link);

	pthread_mutex_unlock(&invalidator->lock);
	return job;
}

static void *serve_jobs(void *context)
{
	struct invalidator *invalidator = context;

	for (struct job *job; (job = await_job(invalidator));) {
		begin_dropping(invalidator);
		if (job->begins_lull)
			client_begin_lull(invalidator->mount->client, job->node);
		drop_pages(invalidator->mount, job->node, job->drop_offset);
		pthread_mutex_unlock(&invalidator->dropping);
		loop_post(job->station->loop, &job->post);
	}
	return NULL;
}

static void rouse(void *context)
{
	struct invalidator *invalidator = context;

	pthread_mutex_lock(&invalidator->lock);
	invalidator->has_stale = true;
	pthread_cond_signal(&invalidator->roused);
	pthread_mutex_unlock(&invalidator->lock);
}

void invalidator_drop_pages(struct job *job, uint64_t offset, void (*after)(struct job *))
{
	struct invalidator *invalidator = job->station->mount->invalidator;

	job->drop_offset = offset;
	job->after_drop = after;
	job->post.run = job_returned;
	loop_expect_work(job->station->loop);
	pthread_mutex_lock(&invalidator->lock);

	bool stopping = invalidator->stopping;

	if (!stopping) {
		list_append(&invalidator->jobs, &job->invalidator_link);
		pthread_cond_signal(&invalidator->has_job);
	}
	pthread_mutex_unlock(&invalidator->lock);
	if (stopping)
		after(job);
}

static void stop_job_thread(struct invalidator *invalidator)
{
	pthread_mutex_lock(&invalidator->lock);
	invalidator->stopping = true;
	pthread_cond_signal(&invalidator->has_job);
	pthread_mutex_unlock(&invalidator->lock);
	pthread_join(invalidator->job_thread, NULL);
}

static int start_threads(struct invalidator *invalidator)
{
	int error = thread_start(&invalidator->job_thread, "page-dropper", serve_jobs, invalidator);

	if (error)
		return error;
	error = thread_start(&invalidator->stale_thread, "invalidator", serve_stale, invalidator);
	if (error)
		stop_job_thread(invalidator);
	return error;
}

int invalidator_new(struct mount *mount, struct invalidator **out)
{
	struct invalidator *invalidator = xcalloc(1, sizeof(*invalidator));

	invalidator->mount = mount;
	pthread_mutex_init(&invalidator->lock, NULL);
	pthread_mutex_init(&invalidator->dropping, NULL);
	pthread_mutex_init(&invalidator->gate, NULL);
	pthread_cond_init(&invalidator->roused, NULL);
	pthread_cond_init(&invalidator->has_job, NULL);
	list_init(&invalidator->jobs);
	for (size_t round = 0; round < ROUNDS; round++)
		list_init(&invalidator->repeats[round]);

	int error = start_threads(invalidator);

	if (error) {
		invalidator_free(invalidator);
		return error;
	}
	client_report_stale(mount->client, rouse, invalidator, kernel_expires_names(mount));
	*out = invalidator;
	return 0;
}

void invalidator_stop(struct invalidator *invalidator)
{
	stop_job_thread(invalidator);
	rouse(invalidator);
	pthread_join(invalidator->stale_thread, NULL);
}

void invalidator_free(struct invalidator *invalidator)
{
	for (size_t round = 0; round < ROUNDS; round++)
		list_for_each(repeat, &invalidator->repeats[round], struct repeat, link)
			free(repeat);
	pthread_cond_destroy(&invalidator->has_job);
	pthread_cond_destroy(&invalidator->roused);
	pthread_mutex_destroy(&invalidator->gate);
	pthread_mutex_destroy(&invalidator->dropping);
	pthread_mutex_destroy(&invalidator->lock);
	free(invalidator);
}
