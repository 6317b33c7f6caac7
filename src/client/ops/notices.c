#include "client/ops/notices.h"

#include "client/ops/lock.h"
#include "util/log.h"

#define RETRY_NS NS_PER_S

static void note_rights(struct client *client, uint32_t rights)
{
	uint32_t changed = (client->attach_flags ^ rights) & RIGHTS_ALL;

	client->attach_flags ^= changed;
	if ((changed & RIGHTS_ALL_SQUASH) && client->cache_mode != CACHE_STATIC &&
	    client->kernel_skips_checks == !(rights & RIGHTS_ALL_SQUASH))
		log_warning(
			"the server has turned all_squash %s: %s until this is mounted again",
			client->kernel_skips_checks ? "off" : "on",
			client->kernel_skips_checks
				? "nothing is cached, and anyone can open its FIFOs and sockets,"
				: "users may be refused the files that they make");
	if (changed & RIGHTS_READ_ONLY)
		cache_follow(client, FOLLOW_RIGHTS);
}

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
	note_rights(client, reply->flags & RIGHTS_ALL);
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
