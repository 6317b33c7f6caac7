#include "client/ops/lock.h"

#include <stdio.h>
#include <sys/stat.h>

#include "client/call/order.h"
#include "client/ops/refresh.h"
#include "client/state/held.h"

/* A program on the server releases its lock without a notice, so waiters also ask now and then. */
#define RETRY_FIRST_NS (5 * NS_PER_MS)
#define RETRY_MAX_NS (200 * NS_PER_MS)
/* The user tells us of a file's last close only after close() has returned. */
#define CLOSING_WAIT_NS (100 * NS_PER_MS)
#define DEADLOCK_STEPS_MAX 10 /* as in Linux */

static bool is_flock(const struct call *call)
{
	return call->request.flags & LOCK_FLOCK;
}

static void try_lock(struct call *call)
{
	struct client *client = call->lane->client;

	timer_stop(call->lane->loop, &call->timer);
	call->recoveries = 0;
	client_lock(client);
	order_join(call, call->file->node, EVERYTHING, ALL_LOCKS);
	client_unlock(client);
	call_take_turn(call);
}

void lock_wake_waiters(struct node *node)
{
	if (!node->activity)
		return;
	node->activity->lock_wakes++;
	for (struct call *call;
	     (call = list_pop(&node->activity->lock_waiters, struct call, wait_link));)
		call_resume(call, try_lock);
}

static void stop_waiting(struct call *call)
{
	client_lock(call->lane->client);

	bool was_waiting = list_is_linked(&call->wait_link); /* or else it has been woken */

	list_remove(&call->wait_link);
	client_unlock(call->lane->client);
	if (was_waiting)
		try_lock(call);
}

static void retry_due(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	if (call->lane->client->is_pausing)
		timer_start(call->lane->loop, timer, RETRY_MAX_NS);
	else
		stop_waiting(call);
}

/* With the client's lock held. */
static void wait_for_release(struct call *call)
{
	struct activity *activity = call->file->node->activity;

	order_leave_locked(call);
	call->state = CALL_AWAITING_LOCK;
	call->stop_waiting = stop_waiting;
	call->retry_ns = MIN(MAX(call->retry_ns * 2, RETRY_FIRST_NS), RETRY_MAX_NS);
	call->timer.fire = retry_due;
	timer_start(call->lane->loop, &call->timer,
	            call->reply.status == STATUS_QUEUED ? RETRY_MAX_NS : call->retry_ns);
	/* The notice of a release can overtake the refusal that asked for it. */
	if (activity->lock_wakes != call->lock_wakes)
		call_resume(call, try_lock);
	else
		list_append(&activity->lock_waiters, &call->wait_link);
}

/* Settles here what the server need not be asked. */
static bool lock_at_turn(struct call *call)
{
	struct client *client = call->lane->client;
	const struct lock *lock = &call->request.lock;
	bool unlocks = lock->type == LOCK_TYPE_NONE;

	client_lock(client);

	struct activity *activity = call->file->node->activity;
	const struct held *conflict =
		unlocks ? NULL : held_conflict(activity, lock, is_flock(call));
	bool needless = unlocks && !held_by(activity, lock->owner, is_flock(call));

	call->lock_wakes = activity->lock_wakes;
	call->holder_is_closing = conflict && conflict->file->closed;
	/* The server may release it and restart before we hear, and then it must not be reclaimed.
	 */
	if (unlocks && !needless && !call->file->dead) {
		held_apply(activity, lock, call->file, is_flock(call));
		held_add_doubt(activity, lock, call->file, is_flock(call));
	}
	client_unlock(client);

	/* A refused flock gives up the one that it was converting, which only the server can do. */
	if (needless || (conflict && !(is_flock(call) && call->converts))) {
		call_end(call, needless ? 0 : -EAGAIN);
		return false;
	}
	return true;
}

static bool may_wait(const struct call *call)
{
	if (call->request.flags & LOCK_WAITING)
		return true;
	return call->holder_is_closing &&
	       loop_now_ns(call->lane->loop) < call->started_ns + CLOSING_WAIT_NS;
}

static const struct held *blocker_of(const struct call *call)
{
	return held_conflict(call->file->node->activity, &call->request.lock, false);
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
	list_for_each(waiter, &client->lock_waits, struct call, lock_wait_link)
		if (waiter->request.lock.owner == owner)
			return waiter;
	return NULL;
}

/* With the client's lock held: whether `waiter` waits for `call`'s owner, through others perhaps.
 */
static bool waits_for(const struct call *waiter, const struct call *call, unsigned steps)
{
	const struct held *held = waiter && steps ? blocker_of(waiter) : NULL;

	return held &&
	       (held->lock.owner == call->request.lock.owner ||
	        waits_for(wait_of(call->lane->client, held->lock.owner), call, steps - 1)) &&
	       is_only_thread(waiter);
}

static bool would_deadlock(const struct call *call)
{
	return !is_flock(call) && (call->request.flags & LOCK_WAITING) &&
	       waits_for(call, call, DEADLOCK_STEPS_MAX);
}

static void record(struct call *call)
{
	struct file *file = call->file;
	struct activity *activity = file->node->activity;
	struct lock lock = call->request.lock;

	if (call->error == -EAGAIN && call->converts) {
		lock.type = LOCK_TYPE_NONE;
		call->converts = false;
	} else if (call->error) {
		if (call->unsure && lock.type != LOCK_TYPE_NONE && !file->dead)
			held_add_doubt(activity, &lock, file, is_flock(call));
		return;
	}
	held_apply(activity, &lock, file, is_flock(call));
	if (lock.type != LOCK_TYPE_WRITE)
		lock_wake_waiters(file->node);
	if (lock.type != LOCK_TYPE_NONE)
		file->closed = false;
}

static void size_is_known(struct call *refresh)
{
	struct call *call = refresh->parent;

	client_lock(call->lane->client);
	cache_lock_taken(call->lane->client, call->file->node,
	                 !refresh->error &&
	                         (refresh->reply.entry.attributes.flags & ATTRIBUTE_STABLE));
	client_unlock(call->lane->client);
	call->awaited = call->file->node;
	call->finish = NULL;
	call_end(call, 0);
}

/* A lock is also a promise about data: its taker sees what its last holder wrote. */
static void catch_up_with_holder(struct call *call)
{
	struct call *refresh = call_new_child(call, OP_GETATTR, size_is_known);

	/* A writer would lose the pages when it unlocks anyway. */
	refresh->wants_stable =
		call->request.lock.type == LOCK_TYPE_READ || !(call->file->access & OPEN_WRITE);
	call->state = CALL_AWAITING_PARTS;
	refresh_node(refresh, call->file->node, call->file);
}

static bool locked(struct call *call)
{
	struct client *client = call->lane->client;
	const struct lock *lock = &call->request.lock;

	if (call->error == -EAGAIN && call->cancelled)
		call->error = -EINTR;
	if (call->error == -EAGAIN && client->closing)
		call->error = -EIO;

	client_lock(client);
	if (call->error == -EAGAIN && would_deadlock(call))
		call->error = -EDEADLK;

	bool waits = call->error == -EAGAIN && may_wait(call);

	list_remove(&call->lock_wait_link);
	if (waits && !is_flock(call) && (call->request.flags & LOCK_WAITING))
		list_append(&client->lock_waits, &call->lock_wait_link);

	/* A grant from before a restart is worth nothing: the lock was not among those reclaimed.
	 */
	bool is_void = !call->error && lock->type != LOCK_TYPE_NONE &&
	               !file_stayed_open(client, call->file, call->file_opens);

	if (is_void)
		held_add_doubt(call->file->node->activity, lock, call->file, is_flock(call));
	else
		record(call);
	if (waits)
		wait_for_release(call);
	client_unlock(client);

	bool catches_up =
		!call->error && lock->type != LOCK_TYPE_NONE && client->cache_mode != CACHE_STATIC;

	if (is_void)
		call_dispatch(call);
	else if (catches_up)
		catch_up_with_holder(call);
	return !waits && !is_void && !catches_up;
}

static bool may_have_mapped_writes(const struct file *file, uint64_t owner)
{
	list_for_each(held, &file->node->activity->held, struct held, link)
		if (held->lock.owner == owner && held->lock.type == LOCK_TYPE_WRITE)
			return node_may_be_mapped_for_writing(file->node);
	return false;
}

void client_lock_range(struct call *call, struct file *file, const struct lock *lock,
                       uint32_t flags)
{
	struct client *client = call->lane->client;

	call_set_file(call, OP_LOCK, file);
	call->request.lock = *lock;
	call->request.flags = flags;
	call->prepare = lock_at_turn;
	call->finish = locked;
	client_lock(client);
	call->converts = is_flock(call) && lock->type != LOCK_TYPE_NONE &&
	                 held_by(file->node->activity, lock->owner, true);

	/* Dropping the pages is the only way to have the kernel write those that a mapping changed.
	 * Closing a descriptor has done that already. */
	bool writes_back = !call->parent && lock->type != LOCK_TYPE_WRITE &&
	                   may_have_mapped_writes(file, lock->owner);

	if (writes_back)
		cache_write_back_mappings(client, file->node);
	writes_back = writes_back && call_wait(call, file->node, 0, try_lock);
	client_unlock(client);
	if (!writes_back)
		try_lock(call);
}

static bool test_at_turn(struct call *call)
{
	client_lock(call->lane->client);

	const struct held *conflict =
		held_conflict(call->file->node->activity, &call->request.lock, false);

	if (conflict)
		call->reply.lock = conflict->lock;
	client_unlock(call->lane->client);
	if (conflict)
		call_end(call, 0);
	return !conflict;
}

void client_test_lock(struct call *call, struct file *file, const struct lock *lock)
{
	call_set_file(call, OP_TEST_LOCK, file);
	call->request.lock = *lock;
	call->prepare = test_at_turn;
	client_lock(call->lane->client);
	order_join(call, file->node, ALL_LOCKS, NO_BYTES);
	client_unlock(call->lane->client);
	call_start(call);
}

/* Unlocks the next of what the file holds. That is chosen at the call's turn, because the user may
 * already have given the closed file's owner id to another, whose locks must stay. */
static bool release_at_turn(struct call *call)
{
	client_lock(call->lane->client);

	struct activity *activity = call->file->node->activity;
	const struct held *held = held_through(activity, call->file);

	if (held) {
		call->request.lock = held_widest_unlock(activity, held);
		call->request.flags = held->is_flock ? LOCK_FLOCK : 0;
	}
	client_unlock(call->lane->client);
	if (held)
		return lock_at_turn(call);
	call->finish = NULL;
	call_end(call, 0);
	return false;
}

static bool released(struct call *call)
{
	if (!locked(call))
		return false;
	if (call->error)
		return true;
	call_dispatch(call);
	return false;
}

void lock_release_file(struct client_lane *lane, struct file *file)
{
	client_lock(lane->client);

	struct activity *activity = file->node->activity;
	/* A lock that its killed taker never heard of may still be on its way. */
	bool may_hold = activity->lock_call_count || held_through(activity, file);

	file->closed = true;
	client_unlock(lane->client);
	if (!may_hold)
		return;

	struct call *call = call_new(lane, NULL, NULL);

	call_set_file(call, OP_LOCK, file);
	call->no_timeout = true;
	call->prepare = release_at_turn;
	call->finish = released;
	try_lock(call);
}
