#include "client/ops/notices.h"

#include "client/ops/lock.h"

#define RETRY_NS NS_PER_S

static void apply(struct client *client, const struct file_reply *reply)
{
	struct reader reader = reader_of(reply->data.at, reply->data.length);
	struct notice notice;

	while (notice_read(&reader, &notice)) {
		client->notices++;
		if (notice.kind != NOTICE_UNLOCKED)
			cache_notice(client, &notice);
		else
			node_for_each(node, client, notice.ino)
				lock_wake_waiters(node);
	}
	if (reader.failed || (reply->flags & NOTICES_MISSED)) {
		client->notice_overflows++;
		cache_all_changed(client);
	}
	cache_heard(client, reply->last_notice);
}

static void retry(struct timer *timer)
{
	notices_start(container_of(timer, struct client, notices_retry));
}

static void heard(struct call *call)
{
	struct client *client = call->lane->client;

	client->notices_call = NULL;
	if (client->closing)
		return;
	client_lock(client);
	if (!call->error)
		apply(client, &call->reply);
	else if (!call->cancelled)
		cache_all_changed(client);
	client_unlock(client);

	if (call->error && !call->cancelled) {
		client->notices_retry.fire = retry;
		timer_start(call->lane->loop, &client->notices_retry, RETRY_NS);
	} else {
		notices_start(client);
	}
}

void notices_start(struct client *client)
{
	if (client->closing || client->cache_mode == CACHE_STATIC)
		return;

	struct call *call = call_new(&client->lanes[0], heard, NULL);

	client->notices_call = call;
	call->request.op = OP_NOTICES;
	call->request.last_notice = cache_last_heard(client); /* which only this lane changes */
	call_start(call);
}

void notices_start_again(struct client *client)
{
	client_lock(client);
	cache_heard(client, 0);
	client_unlock(client);
	if (client->notices_call)
		call_cancel(client->notices_call);
}
