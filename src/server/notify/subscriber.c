#include "server/notify/subscriber.h"

#include <stdlib.h>

void subscribers_init(struct subscribers *subscribers)
{
	subscribers->count = 0;
	pthread_rwlock_init(&subscribers->lock, NULL);
	list_init(&subscribers->all);
}

void subscribers_fini(struct subscribers *subscribers)
{
	pthread_rwlock_destroy(&subscribers->lock);
}

void subscribers_add(struct subscribers *subscribers, struct subscriber *subscriber)
{
	pthread_rwlock_wrlock(&subscribers->lock);
	subscribers->count++;
	list_append(&subscribers->all, &subscriber->link);
	pthread_rwlock_unlock(&subscribers->lock);
}

void subscribers_remove(struct subscribers *subscribers, struct subscriber *subscriber)
{
	pthread_rwlock_wrlock(&subscribers->lock);
	subscribers->count--;
	list_remove(&subscriber->link);
	pthread_rwlock_unlock(&subscribers->lock);
}

bool subscribers_visit(struct subscribers *subscribers,
                       bool (*visit)(struct subscriber *subscriber, void *context), void *context)
{
	bool stopped = false;

	pthread_rwlock_rdlock(&subscribers->lock);
	list_for_each(subscriber, &subscribers->all, struct subscriber, link)
		stopped = stopped || visit(subscriber, context);
	pthread_rwlock_unlock(&subscribers->lock);
	return stopped;
}

void subscriber_init(struct subscriber *subscriber, struct export *export)
{
	*subscriber = (struct subscriber){.export = export, .queue = notice_queue_new()};
	pthread_mutex_init(&subscriber->mutex, NULL);
	list_init(&subscriber->subscriptions);
}

void subscriber_fini(struct subscriber *subscriber)
{
	for (unsigned i = 0; i < subscriber->recall_count; i++)
		notice_queue_put(subscriber->recalls[i].queue);
	free(subscriber->recalls);
	pthread_mutex_destroy(&subscriber->mutex);
	notice_queue_close(subscriber->queue);
	notice_queue_put(subscriber->queue);
}

/* With the mutex held. */
static void forget_finished_recalls(struct subscriber *subscriber)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < subscriber->recall_count; i++) {
		struct recall recall = subscriber->recalls[i];

		if (notice_queue_is_worth_a_wait(recall.queue, recall.number))
			subscriber->recalls[kept++] = recall;
		else
			notice_queue_put(recall.queue);
	}
	subscriber->recall_count = kept;
}

void actor_await(struct actor *actor, struct notice_queue *queue, uint64_t number)
{
	struct subscriber *subscriber = actor->subscriber;
	unsigned at = 0;

	if (!actor->sends_barriers || !notice_queue_is_worth_a_wait(queue, number))
		return;
	actor->needs_barrier = true;
	pthread_mutex_lock(&subscriber->mutex);
	while (at < subscriber->recall_count && subscriber->recalls[at].queue != queue)
		at++;
	if (at == subscriber->recall_count) {
		forget_finished_recalls(subscriber);
		at = subscriber->recall_count++;
		subscriber->recalls =
			xrealloc(subscriber->recalls, (at + 1) * sizeof(struct recall));
		subscriber->recalls[at] = (struct recall){notice_queue_get(queue), 0};
	}
	subscriber->recalls[at].number = MAX(subscriber->recalls[at].number, number);
	pthread_mutex_unlock(&subscriber->mutex);
}

uint64_t actor_recall(struct actor *actor, struct notice_queue *queue, const struct notice *notice,
                      bool loses_name)
{
	enum name_loss loss = actor->sends_barriers ? LOSS_AWAITED : LOSS_UNAWAITED;
	uint64_t number = notice_queue_post(queue, notice, loses_name ? loss : LOSS_NONE);

	actor_await(actor, queue, number);
	return number;
}

struct recall *subscriber_copy_recalls(struct subscriber *subscriber, unsigned *count)
{
	pthread_mutex_lock(&subscriber->mutex);
	forget_finished_recalls(subscriber);
	*count = subscriber->recall_count;

	struct recall *copy = *count ? xmemdup(subscriber->recalls, *count * sizeof(*copy)) : NULL;

	for (unsigned i = 0; i < *count; i++)
		notice_queue_get(copy[i].queue);
	pthread_mutex_unlock(&subscriber->mutex);
	return copy;
}
