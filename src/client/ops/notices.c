/* Hearing of changes. One request always stands at the server, naming the last notice that we have,
 * so a reply that is lost with its path is simply sent again. */
#include "client/ops/lock.h"
#include "client/state/state.h"

#define RETRY_NS NS_PER_S

static void apply_to_node(struct client *client, struct node *node, const struct notice *notice)
{
	if (notice->kind == NOTICE_UNLOCKED) {
		lock_wake_waiters(node);
		return;
	}
	if (notice->kind == NOTICE_NAME) {
		cache_name_changed(client, node, notice->name);
		return;
	}
	if (notice->name.length)
		node = node_at(client, node, notice->name);
	if (node)
		cache_node_changed(client, node,
		                   notice->kind == NOTICE_CONTENTS ? INVALIDATE_PAGES
		                                                   : INVALIDATE_ATTRIBUTES);
}

static void apply(struct client *client, const struct file_reply *reply)
{
	struct reader reader = reader_of(reply->data.at, reply->data.length);
	struct notice notice;

	while (notice_read(&reader, &notice)) {
		client->cache.notices++;
		if (notice.kind != NOTICE_UNLOCKED)
			cache_stamp(client, notice.ino, notice.name);
		if (notice.kind == NOTICE_NAME)
			cache_stamp(client, notice.ino, (struct span){0});
		node_for_each(node, client, notice.ino)
			apply_to_node(client, node, &notice);
	}
	if (reader.failed || (reply->flags & NOTICES_MISSED)) {
		client->cache.overflows++;
		cache_all_changed(client);
	}
	cache_heard(client, reply->offset);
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
	call->request.offset = client->cache.heard; /* which only this lane changes */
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
