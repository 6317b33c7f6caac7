#include "client/state/held.h"

#include <stdlib.h>

#define for_each_held(item, activity) list_for_each(item, &(activity)->held, struct held, link)

static bool overlap(const struct lock *a, const struct lock *b)
{
	return a->start <= b->end && b->start <= a->end;
}

static bool is_owned(const struct held *held, uint64_t owner, bool is_flock)
{
	return held->lock.owner == owner && held->is_flock == is_flock;
}

static struct held *add(struct activity *activity, const struct held *model)
{
	struct held *held = xmemdup(model, sizeof(*model));

	list_prepend(&activity->held, &held->link);
	return held;
}

static void drop(struct held *held)
{
	list_remove(&held->link);
	free(held);
}

static void cut_out(struct activity *activity, const struct lock *lock, bool is_flock)
{
	for_each_held(held, activity) {
		if (!is_owned(held, lock->owner, is_flock) || !overlap(&held->lock, lock))
			continue;
		if (held->lock.end > lock->end)
			add(activity, held)->lock.start = lock->end + 1;
		if (held->lock.start < lock->start)
			held->lock.end = lock->start - 1;
		else
			drop(held);
	}
}

void held_apply(struct activity *activity, const struct lock *lock, struct file *file,
                bool is_flock)
{
	struct held merged = {.lock = *lock, .file = file, .is_flock = is_flock};

	cut_out(activity, lock, is_flock);
	if (lock->type == LOCK_TYPE_NONE)
		return;
	for_each_held(held, activity) {
		if (!is_owned(held, lock->owner, is_flock) || held->lock.type != lock->type ||
		    held->file != file || held->is_doubtful)
			continue;
		if (held->lock.end + 1 == lock->start || lock->end + 1 == held->lock.start) {
			merged.lock.start = MIN(merged.lock.start, held->lock.start);
			merged.lock.end = MAX(merged.lock.end, held->lock.end);
			drop(held);
		}
	}
	add(activity, &merged);
}

void held_add_doubt(struct activity *activity, const struct lock *lock, struct file *file,
                    bool is_flock)
{
	add(activity,
	    &(struct held){.lock = *lock, .file = file, .is_flock = is_flock, .is_doubtful = true});
}

void held_drop_file(struct activity *activity, const struct file *file)
{
	for_each_held(held, activity)
		if (held->file == file)
			drop(held);
}

bool held_by(const struct activity *activity, uint64_t owner, bool is_flock)
{
	for_each_held(held, activity)
		if (is_owned(held, owner, is_flock))
			return true;
	return false;
}

const struct held *held_conflict(const struct activity *activity, const struct lock *lock,
                                 bool is_flock)
{
	for_each_held(held, activity)
		if (held->is_flock == is_flock && held->lock.owner != lock->owner &&
		    !held->is_doubtful && overlap(&held->lock, lock) &&
		    (held->lock.type == LOCK_TYPE_WRITE || lock->type == LOCK_TYPE_WRITE))
			return held;
	return NULL;
}

const struct held *held_through(const struct activity *activity, const struct file *file)
{
	for_each_held(held, activity)
		if (held->file == file)
			return held;
	return NULL;
}

struct lock held_widest_unlock(const struct activity *activity, const struct held *held)
{
	const struct lock *lock = &held->lock;

	for_each_held(other, activity)
		if (is_owned(other, lock->owner, held->is_flock) && other->file != held->file)
			return (struct lock){
				.owner = lock->owner, .start = lock->start, .end = lock->end};
	return (struct lock){.owner = lock->owner, .end = LOCK_END_OF_FILE};
}

struct held *held_copy(const struct activity *activity, const struct file *file, size_t *count)
{
	struct held *copies = NULL;

	*count = 0;
	for_each_held(held, activity) {
		if (held->file != file)
			continue;
		copies = xrealloc(copies, (*count + 1) * sizeof(*copies));
		copies[(*count)++] = *held;
	}
	return copies;
}
