#include "server/notify/queue.h"

#include <stdlib.h>

#define QUEUED_MAX 2048
#define PAUSE_MIN_NS (2 * NS_PER_MS)
#define PAUSE_MAX_NS (40 * NS_PER_MS)
#define PAUSE_PER_SESSION_NS (600 * NS_PER_US)

struct queued_notice {
	struct list link;
	struct hash_link unsent_link;
	uint64_t number, ino;
	uint8_t kind, name_length;
	bool sent;
	char name[];
};

struct queue_wait {
	struct list link;
	uint64_t number;
	struct countdown *countdown;
};

struct notice_queue *notice_queue_new(void)
{
	struct notice_queue *queue = xmalloc(sizeof(*queue));

	*queue = (struct notice_queue){.references = 1, .is_behind = true};
	pthread_mutex_init(&queue->mutex, NULL);
	list_init(&queue->notices);
	list_init(&queue->waits);
	/* Far from any number that the client has from an earlier queue. */
	random_bytes(&queue->last, sizeof(queue->last));
	queue->first = queue->acknowledged = queue->overdue = queue->last = (queue->last >> 2) + 1;
	return queue;
}

struct notice_queue *notice_queue_get(struct notice_queue *queue)
{
	atomic_fetch_add_explicit(&queue->references, 1, memory_order_relaxed);
	return queue;
}

static void discard_through(struct notice_queue *queue, uint64_t number)
{
	list_for_each(queued, &queue->notices, struct queued_notice, link) {
		if (queued->number > number)
			break;
		if (!queued->sent)
			hash_remove(&queue->unsent, &queued->unsent_link);
		list_remove(&queued->link);
		queue->count--;
		free(queued);
	}
}

void notice_queue_put(struct notice_queue *queue)
{
	if (atomic_fetch_sub(&queue->references, 1) != 1)
		return;
	discard_through(queue, UINT64_MAX);
	hash_fini(&queue->unsent);
	pthread_mutex_destroy(&queue->mutex);
	free(queue);
}

static void wake_reader(struct notice_queue *queue)
{
	struct notice_queue_reader *reader = queue->reader;

	queue->reader = NULL;
	queue->is_pausing = false;
	if (reader)
		loop_post(reader->loop, &reader->wake);
}

static bool is_hurried(const struct notice_queue *queue)
{
	return queue->closed || queue->is_awaited || queue->count > QUEUED_MAX / 16;
}

static void miss(struct notice_queue *queue)
{
	discard_through(queue, UINT64_MAX);
	queue->last_loss = queue->last_unawaited_loss = queue->missed = ++queue->last;
}

static struct notice notice_of(const struct queued_notice *queued)
{
	return (struct notice){queued->kind, queued->ino,
	                       span_of(queued->name, queued->name_length)};
}

/* The number of the notice that says this. */
static uint64_t enqueue(struct notice_queue *queue, const struct notice *notice)
{
	uint64_t hash =
		hash_bytes(notice->ino, notice->name.at, notice->name.length) + notice->kind;

	hash_for_each(queued, &queue->unsent, hash, struct queued_notice, unsent_link)
		if (queued->kind == notice->kind && queued->ino == notice->ino &&
		    span_equal(notice_of(queued).name, notice->name))
			return queued->number;
	if (queue->count == QUEUED_MAX)
		miss(queue);

	struct queued_notice *queued = xmalloc(sizeof(*queued) + notice->name.length);

	*queued = (struct queued_notice){.number = ++queue->last,
	                                 .ino = notice->ino,
	                                 .kind = notice->kind,
	                                 .name_length = (uint8_t)notice->name.length};
	if (queued->name_length)
		memcpy(queued->name, notice->name.at, queued->name_length);
	list_append(&queue->notices, &queued->link);
	hash_insert(&queue->unsent, &queued->unsent_link, hash);
	queue->count++;
	return queued->number;
}

uint64_t notice_queue_post(struct notice_queue *queue, const struct notice *notice,
                           enum name_loss loss)
{
	pthread_mutex_lock(&queue->mutex);

	uint64_t number = queue->closed ? 0 : enqueue(queue, notice);

	if (loss != LOSS_NONE)
		queue->last_loss = MAX(queue->last_loss, number);
	if (loss == LOSS_UNAWAITED || (loss == LOSS_AWAITED && queue->is_behind))
		queue->last_unawaited_loss = MAX(queue->last_unawaited_loss, number);
	queue->is_awaited |= notice->kind == NOTICE_UNLOCKED;
	if (!queue->is_pausing || is_hurried(queue))
		wake_reader(queue);
	pthread_mutex_unlock(&queue->mutex);
	return number;
}

uint64_t notice_queue_post_missed(struct notice_queue *queue)
{
	pthread_mutex_lock(&queue->mutex);
	miss(queue);

	uint64_t number = queue->missed;

	wake_reader(queue);
	pthread_mutex_unlock(&queue->mutex);
	return number;
}

static void count_down(struct countdown *countdown)
{
	if (atomic_fetch_sub(&countdown->left, 1) == 1)
		loop_post(countdown->loop, &countdown->done);
}

static void end_waits(struct notice_queue *queue)
{
	list_for_each(wait, &queue->waits, struct queue_wait, link) {
		if (notice_queue_is_worth_a_wait(queue, wait->number))
			continue;
		list_remove(&wait->link);
		count_down(wait->countdown);
		free(wait);
	}
}

static void fall_behind(struct notice_queue *queue)
{
	queue->is_behind = true;
	queue->overdue = queue->last;
	if (queue->last_loss > queue->dropped)
		queue->last_unawaited_loss = queue->last_loss;
	end_waits(queue);
}

static void hurry(struct notice_queue *queue)
{
	queue->is_awaited = true;
	if (queue->is_pausing)
		wake_reader(queue);
}

bool notice_queue_wait(struct notice_queue *queue, uint64_t have, uint64_t dropped,
                       bool may_be_awaited, struct notice_queue_reader *reader)
{
	pthread_mutex_lock(&queue->mutex);
	if (have >= queue->acknowledged && have <= queue->last) {
		queue->acknowledged = have;
		discard_through(queue, have);
		queue->dropped = MAX(queue->dropped, MIN(dropped, have));
		if (may_be_awaited && !queue->closed && queue->dropped >= queue->overdue)
			queue->is_behind = false;
		end_waits(queue);
	} else if (have) {
		miss(queue);
	}

	bool waits = have == queue->last && dropped == have && !queue->closed;

	/* A client that is still dropping needs its poll back, to say when it has finished. */
	queue->is_awaited |= dropped != have || !list_is_empty(&queue->waits);
	if (waits) {
		wake_reader(queue);
		queue->reader = reader;
	}
	pthread_mutex_unlock(&queue->mutex);
	return waits;
}

uint64_t notice_queue_unawaited_loss(struct notice_queue *queue, uint64_t have)
{
	pthread_mutex_lock(&queue->mutex);

	/* A number from an earlier queue says nothing of this one. */
	uint64_t needed = MAX(queue->last_unawaited_loss, queue->first);
	bool has_it = have >= needed && have <= queue->last;

	if (!has_it)
		hurry(queue);
	pthread_mutex_unlock(&queue->mutex);
	return has_it ? 0 : needed;
}

void notice_queue_await(struct notice_queue *queue, uint64_t number, struct countdown *countdown)
{
	struct queue_wait *wait = xmalloc(sizeof(*wait));

	*wait = (struct queue_wait){.number = number, .countdown = countdown};
	pthread_mutex_lock(&queue->mutex);
	list_append(&queue->waits, &wait->link);
	if (number > queue->acknowledged)
		hurry(queue);
	end_waits(queue);
	pthread_mutex_unlock(&queue->mutex);
}

bool notice_queue_give_up(struct notice_queue *queue, uint64_t number)
{
	pthread_mutex_lock(&queue->mutex);

	bool is_late = notice_queue_is_worth_a_wait(queue, number);

	if (is_late)
		fall_behind(queue);
	pthread_mutex_unlock(&queue->mutex);
	return is_late;
}

void notice_queue_collect(struct notice_queue *queue, bool answers_recalls, struct writer *writer,
                          struct file_reply *reply)
{
	pthread_mutex_lock(&queue->mutex);
	queue->collected_ns = monotonic_ns();
	queue->is_awaited = false;
	reply->last_notice = MAX(queue->acknowledged, queue->missed);
	reply->flags = queue->missed > queue->acknowledged ? NOTICES_MISSED : 0;
	list_for_each(queued, &queue->notices, struct queued_notice, link) {
		struct notice notice = notice_of(queued);

		if (notice.kind == NOTICE_RESIZED && !answers_recalls)
			notice.kind = NOTICE_CONTENTS;
		if (notice.kind == NOTICE_RIGHTS && !answers_recalls)
			notice.kind = NOTICE_ATTRIBUTES;

		if (!notice_write(writer, &notice))
			break;
		if (!queued->sent)
			hash_remove(&queue->unsent, &queued->unsent_link);
		queued->sent = true;
		reply->last_notice = queued->number;
	}
	pthread_mutex_unlock(&queue->mutex);
}

uint64_t notice_queue_pause(struct notice_queue *queue, struct notice_queue_reader *reader,
                            unsigned sessions)
{
	uint64_t pause_ns = MIN(MAX(sessions * PAUSE_PER_SESSION_NS, PAUSE_MIN_NS), PAUSE_MAX_NS);

	pthread_mutex_lock(&queue->mutex);
	pause_ns -= MIN(monotonic_ns() - queue->collected_ns, pause_ns);
	if (queue->reader || is_hurried(queue))
		pause_ns = 0;
	if (pause_ns) {
		queue->reader = reader;
		queue->is_pausing = true;
	}
	pthread_mutex_unlock(&queue->mutex);
	return pause_ns;
}

void notice_queue_end_pause(struct notice_queue *queue, const struct notice_queue_reader *reader)
{
	pthread_mutex_lock(&queue->mutex);
	if (queue->reader == reader)
		wake_reader(queue);
	pthread_mutex_unlock(&queue->mutex);
}

void notice_queue_close(struct notice_queue *queue)
{
	pthread_mutex_lock(&queue->mutex);
	queue->closed = true;
	fall_behind(queue);
	wake_reader(queue);
	pthread_mutex_unlock(&queue->mutex);
}
