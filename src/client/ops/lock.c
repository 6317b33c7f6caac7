/* A waiter that has been refused is one of the node's askers, which try again at each release. When
 * enough ask for the very same lock, the rest queue behind them, and cost nothing until one leaves.
 */
#include "client/ops/lock.h"

#include <stdio.h>
#include <sys/stat.h>

#include "client/ops/attributes.h"
#include "client/ops/io.h"
#include "client/ops/refresh.h"
#include "client/state/held.h"

/* A program on the server releases its lock without a notice, so askers also try now and then. */
#define RETRY_FIRST_NS (5 * NS_PER_MS)
#define RETRY_MAX_NS (200 * NS_PER_MS)
/* The kernel tells us of a file's last close only after close() has returned. */
#define CLOSING_WAIT_NS (100 * NS_PER_MS)
#define DEADLOCK_STEPS_MAX 10 /* as in Linux */
/* The server knows only of these, so only these keep their turn among other mounts' waiters. */
#define SAME_ASKERS_MAX 8

struct lock_call {
	struct call call;
	bool is_release; /* of whatever its file has */
	bool is_needless, converts, holder_is_closing, is_granted, has_awaited_drops;
	uint64_t retry_ns, wakes;
	struct list deadlock_link; /* in client->lock_waits */

	/* Guarded by the node's lock. */
	struct list waiter_link; /* in the node's askers, or in its queue */
	bool is_queued, is_asleep;
};

static struct lock_call *lock_of(struct call *call)
{
	return container_of(call, struct lock_call, call);
}

static bool is_flock(const struct call *call)
{
	return call->request.flags & LOCK_FLOCK;
}

static struct activity *activity_of(const struct call *call)
{
	return call->file->node->activity;
}

static const struct held *conflict_of(const struct call *call)
{
	return held_conflict(activity_of(call), &call->request.lock, is_flock(call));
}

static void try_lock(struct call *call)
{
	timer_stop(call->lane->loop, &call->timer);
	call->recoveries = 0;
	if (!call->turn.node)
		call_join(call, call->file->node, EVERYTHING, ALL_LOCKS);
	call_take_turn(call);
}

static void was_woken(struct post *post)
{
	try_lock(container_of(post, struct call, woken));
}

/* The next five need the node's lock. */

/* It takes its turn here, so that waiters keep their order whichever lane runs first. */
static void wake(struct lock_call *waiter)
{
	struct call *call = &waiter->call;

	if (!waiter->is_asleep)
		return;
	waiter->is_asleep = false;
	order_join(&call->turn, call->file->node, EVERYTHING, ALL_LOCKS);
	loop_post(call->lane->loop, &call->woken);
}

static bool want_the_same(const struct lock_call *a, const struct lock_call *b)
{
	const struct lock *first = &a->call.request.lock, *second = &b->call.request.lock;

	return is_flock(&a->call) == is_flock(&b->call) && first->type == second->type &&
	       first->start == second->start && first->end == second->end;
}

static void wake_askers(struct activity *activity)
{
	activity->lock_wakes++;
	list_for_each(asker, &activity->lock_askers, struct lock_call, waiter_link)
		if (!conflict_of(&asker->call))
			wake(asker);
}

/* One whose owner has a lock here asks for itself, since the others may be waiting for that. */
static bool must_queue(const struct lock_call *lock)
{
	const struct call *call = &lock->call;
	unsigned ahead = 0;

	if (!(call->request.flags & LOCK_WAITING) || list_is_linked(&lock->waiter_link) ||
	    held_by(activity_of(call), call->request.lock.owner, is_flock(call)))
		return false;
	list_for_each(asker, &activity_of(call)->lock_askers, struct lock_call, waiter_link)
		ahead += want_the_same(asker, lock);
	return ahead >= SAME_ASKERS_MAX;
}

static void stop_waiting(struct lock_call *lock)
{
	struct activity *activity = activity_of(&lock->call);
	bool was_asker = list_is_linked(&lock->waiter_link) && !lock->is_queued;

	list_remove(&lock->waiter_link);
	list_for_each(next, &activity->lock_queue, struct lock_call, waiter_link) {
		if (!was_asker)
			break;
		if (want_the_same(next, lock)) {
			list_remove(&next->waiter_link);
			list_append(&activity->lock_askers, &next->waiter_link);
			next->is_queued = was_asker = false;
			wake(next);
		}
	}
}

void lock_wake_waiters(struct client *client, struct node *node)
{
	node_lock(client, node);
	if (node->activity)
		wake_askers(node->activity);
	node_unlock(client, node);
}

static void wake_now(struct call *call)
{
	node_lock(call->lane->client, call->file->node);
	wake(lock_of(call));
	node_unlock(call->lane->client, call->file->node);
}

static void retry_due(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	node_lock(call->lane->client, call->file->node);

	/* In the middle of a release, it would go ahead of the waiters that this is about to wake.
	 */
	bool is_releasing = false;

	list_for_each(turn, &activity_of(call)->order, struct turn, link)
		is_releasing |=
			turn->claims.start == ALL_LOCKS.start &&
			container_of(turn, struct call, turn)->request.lock.type == LOCK_TYPE_NONE;
	node_unlock(call->lane->client, call->file->node);
	if (call->lane->client->is_pausing || is_releasing)
		timer_start(call->lane->loop, timer, is_releasing ? RETRY_FIRST_NS : RETRY_MAX_NS);
	else
		wake_now(call);
}

static void sleep_until_release(struct lock_call *lock)
{
	struct call *call = &lock->call;
	struct activity *activity = activity_of(call);

	call->state = CALL_ASLEEP;
	call->timer.fire = retry_due;
	call->woken.run = was_woken;
	lock->retry_ns = MIN(MAX(lock->retry_ns * 2, RETRY_FIRST_NS), RETRY_MAX_NS);
	node_lock(call->lane->client, call->file->node);
	if (!list_is_linked(&lock->waiter_link)) {
		lock->is_queued = must_queue(lock);
		list_append(lock->is_queued ? &activity->lock_queue : &activity->lock_askers,
		            &lock->waiter_link);
	}
	node_unlock(call->lane->client, call->file->node);
	order_leave(&call->turn);
	node_lock(call->lane->client, call->file->node);
	lock->is_asleep = true;
	if (!lock->is_queued)
		timer_start(call->lane->loop, &call->timer,
		            call->reply.status == STATUS_QUEUED ? RETRY_MAX_NS : lock->retry_ns);
	/* The notice of a release can overtake the refusal that asked for it. */
	if (!lock->is_queued && activity->lock_wakes != lock->wakes)
		wake(lock);
	node_unlock(call->lane->client, call->file->node);
}

/* A release unlocks the next of what its file has. That is chosen at the call's turn, because the
 * kernel may already have given the closed file's owner id to another, whose locks must stay. */
static bool choose_release(struct call *call)
{
	const struct held *held = held_through(activity_of(call), call->file);

	if (held) {
		call->request.lock = held_widest_unlock(activity_of(call), held);
		call->request.flags = held->is_flock ? LOCK_FLOCK : 0;
	}
	return lock_of(call)->is_release = held;
}

/* Settles here what the server need not be asked. */
static bool lock_at_turn(struct call *call)
{
	struct lock_call *state = lock_of(call);
	struct activity *activity = activity_of(call);
	const struct lock *lock = &call->request.lock;

	node_lock(call->lane->client, call->file->node);

	bool has_work = !state->is_release || choose_release(call);
	bool unlocks = lock->type == LOCK_TYPE_NONE;
	const struct held *conflict = unlocks ? NULL : conflict_of(call);
	bool is_needless =
		!has_work || (unlocks && !held_by(activity, lock->owner, is_flock(call)));
	/* A refused flock gives up the one that it was converting, which only the server can do. */
	bool is_refused = (conflict && !state->converts) || must_queue(state);

	state->wakes = activity->lock_wakes;
	state->holder_is_closing = conflict && conflict->file->closed;
	state->is_needless = is_needless;
	/* The server may release it and restart before we hear, and then it must not be reclaimed.
	 */
	if (unlocks && !is_needless && !call->file->dead) {
		held_apply(activity, lock, call->file, is_flock(call));
		held_add_doubt(activity, lock, call->file, is_flock(call));
	}
	node_unlock(call->lane->client, call->file->node);
	if (is_needless || is_refused)
		call_end(call, is_needless ? 0 : -EAGAIN);
	return !is_needless && !is_refused;
}

/* Nothing tells us which are OFD locks, which another thread may be about to release. */
static bool is_only_thread(const struct call *call)
{
	char path[32];
	struct stat threads;

	snprintf(path, sizeof(path), "/proc/%u/task", call->tid);
	return !stat(path, &threads) && threads.st_nlink == 3;
}

static const struct call *wait_of(struct client *client, uint64_t owner)
{
	list_for_each(waiter, &client->lock_waits, struct lock_call, deadlock_link)
		if (waiter->call.request.lock.owner == owner)
			return &waiter->call;
	return NULL;
}

/* With the client's lock held: whether `waiter` waits for `call`'s owner, through others perhaps.
 */
static bool waits_for(const struct call *waiter, const struct call *call, unsigned steps)
{
	struct client *client = call->lane->client;

	if (!waiter || !steps)
		return false;
	node_lock(client, waiter->file->node);

	const struct held *held = conflict_of(waiter);
	uint64_t blocker = held ? held->lock.owner : 0;

	node_unlock(client, waiter->file->node);
	return held &&
	       (blocker == call->request.lock.owner ||
	        waits_for(wait_of(client, blocker), call, steps - 1)) &&
	       is_only_thread(waiter);
}

/* Returns whether the call waits, after a refusal or otherwise. */
static bool decide_to_wait(struct lock_call *lock)
{
	struct call *call = &lock->call;
	struct client *client = call->lane->client;

	if (call->error == -STATUS_QUEUED)
		call->error = -EAGAIN;
	if (call->error == -EAGAIN && (call->is_cancelled || client->closing))
		call->error = call->is_cancelled ? -EINTR : -EIO;
	if (!(call->request.flags & LOCK_WAITING))
		return call->error == -EAGAIN && lock->holder_is_closing &&
		       loop_now_ns(call->lane->loop) < call->started_ns + CLOSING_WAIT_NS;
	if (!is_flock(call)) {
		client_lock(client);
		list_remove(&lock->deadlock_link);
		if (call->error == -EAGAIN && waits_for(call, call, DEADLOCK_STEPS_MAX))
			call->error = -EDEADLK;
		if (call->error == -EAGAIN)
			list_append(&client->lock_waits, &lock->deadlock_link);
		client_unlock(client);
	}
	return call->error == -EAGAIN;
}

/* With the node's lock held. */
static void record(struct call *call)
{
	struct file *file = call->file;
	struct lock lock = call->request.lock;

	if (call->error == -EAGAIN && lock_of(call)->converts) {
		lock.type = LOCK_TYPE_NONE;
		lock_of(call)->converts = false;
	} else if (call->error) {
		if (call->is_unsure && lock.type != LOCK_TYPE_NONE && !file->dead)
			held_add_doubt(activity_of(call), &lock, file, is_flock(call));
		return;
	}
	held_apply(activity_of(call), &lock, file, is_flock(call));
	if (lock.type != LOCK_TYPE_WRITE)
		wake_askers(activity_of(call));
	if (lock.type != LOCK_TYPE_NONE)
		file->closed = false;
}

/* A lock is also a promise about data: its taker sees what its last holder wrote. */
static void caught_up(struct call *refresh)
{
	struct call *call = refresh->parent;
	const struct attributes *attributes = &refresh->reply.entry.attributes;

	pages_lock_taken(call->lane->client, call->file->node,
	                 !refresh->error && (attributes->flags & ATTRIBUTE_STABLE));
	call->reply.entry.attributes =
		refresh->error ? cache_attributes(call->lane->client, call->file->node)
			       : *attributes;
	lock_of(call)->is_granted = true;
	call_end(call, 0);
}

static bool locked(struct call *call)
{
	struct lock_call *state = lock_of(call);
	struct client *client = call->lane->client;
	const struct lock *lock = &call->request.lock;

	if (state->is_granted || state->is_needless)
		return true;

	bool waits = decide_to_wait(state), has_lock = !call->error && lock->type != LOCK_TYPE_NONE;

	node_lock(client, call->file->node);

	/* A grant from before a restart is worth nothing: the lock was not among those reclaimed.
	 */
	bool is_void = has_lock && !file_stayed_open(client, call->file, call->file_opens);

	if (is_void)
		held_add_doubt(activity_of(call), lock, call->file, is_flock(call));
	else
		record(call);
	if (!waits && !is_void)
		stop_waiting(state);
	node_unlock(client, call->file->node);
	if (waits)
		sleep_until_release(state);
	else if (is_void || (state->is_release && !call->error))
		call_dispatch(call);
	else if (has_lock && client->cache_mode != CACHE_STATIC)
		/* A writer would lose the pages when it unlocks anyway. */
		refresh_file(call, call->file,
		             lock->type == LOCK_TYPE_READ || !(call->file->access & OPEN_WRITE),
		             caught_up);
	else
		return true;
	return false;
}

static bool conclude_lock(struct call *call)
{
	struct lock_call *lock = lock_of(call);
	bool awaits_drops = !lock->has_awaited_drops;

	if (!lock->is_granted)
		return true;
	lock->has_awaited_drops = true;
	return !(awaits_drops &&
	         cache_await_drops(call_wait_to_conclude(call), call->file->node, 0)) &&
	       !attributes_await_size(call, call->file->node);
}

static const struct call_type lock_type = {.size = sizeof(struct lock_call),
                                           .prepare = lock_at_turn,
                                           .finish = locked,
                                           .conclude = conclude_lock,
                                           .cancel = wake_now,
                                           .own_status = STATUS_QUEUED,
                                           .outlives_cancel = true};

static void pages_are_written(struct cache_wait *wait)
{
	try_lock(call_of_wait(wait));
}

void client_lock_range(const struct requester *from, struct file *file, const struct lock *lock,
                       uint32_t flags)
{
	struct call *call = call_new(from, &lock_type, OP_LOCK);
	bool gives_up_writing = false;

	call_set_file(call, file);
	call->request.lock = *lock;
	call->request.flags = flags & ~LOCK_AT_CLOSE;
	node_lock(call->lane->client, file->node);
	lock_of(call)->converts = is_flock(call) && lock->type != LOCK_TYPE_NONE &&
	                          held_by(activity_of(call), lock->owner, true);
	list_for_each(held, &activity_of(call)->held, struct held, link)
		gives_up_writing |= held->lock.owner == lock->owner &&
		                    held->lock.type == LOCK_TYPE_WRITE &&
		                    lock->type != LOCK_TYPE_WRITE;
	node_unlock(call->lane->client, file->node);
	call->is_barrier = gives_up_writing || lock->type == LOCK_TYPE_NONE;
	if (!gives_up_writing || (flags & LOCK_AT_CLOSE) ||
	    !client_write_back_pages(call_wait(call, pages_are_written), file->node))
		try_lock(call);
}

static bool test_at_turn(struct call *call)
{
	node_lock(call->lane->client, call->file->node);

	const struct held *conflict = conflict_of(call);

	if (conflict)
		call->reply.lock = conflict->lock;
	node_unlock(call->lane->client, call->file->node);
	if (conflict)
		call_end(call, 0);
	return !conflict;
}

void client_test_lock(const struct requester *from, struct file *file, const struct lock *lock)
{
	static const struct call_type type = {.size = sizeof(struct call), .prepare = test_at_turn};
	struct call *call = call_new(from, &type, OP_TEST_LOCK);

	call_set_file(call, file);
	call->request.lock = *lock;
	call_join(call, file->node, ALL_LOCKS, NO_BYTES);
	call_start(call);
}

void lock_release_file(struct client_lane *lane, struct file *file)
{
	node_lock(lane->client, file->node);

	struct activity *activity = file->node->activity;
	/* A lock that its killed taker never heard of may still be on its way. */
	bool may_have_locks = activity->lock_call_count || held_through(activity, file);

	file->closed = file->is_released = true;
	node_unlock(lane->client, file->node);
	if (!may_have_locks)
		return;

	struct call *call = call_new(&(struct requester){.lane = lane}, &lock_type, OP_LOCK);

	call_set_file(call, file);
	call->no_timeout = lock_of(call)->is_release = true;
	try_lock(call);
}
