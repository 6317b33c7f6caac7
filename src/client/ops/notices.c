#include "client/ops/notices.h"

#include "client/ops/lock.h"
#include "util/log.h"

#define RETRY_NS NS_PER_S
/* While the kernel is slow to drop something, we ask for more notices this often. */
#define OVERDUE_NS (10 * NS_PER_MS)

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
			for (struct node *node = NULL;
			     (node = node_find_next(client, notice.ino, node));)
				lock_wake_waiters(client, node);
	}
	note_rights(client, reply->flags & RIGHTS_ALL);
	if (reader.failed || (reply->flags & NOTICES_MISSED)) {
		client->notice_overflows++;
		cache_all_changed(client);
	}
	cache_heard(client, reply->last_notice);
}

static void heard(struct call *call);

/* The request is put off until the kernel has dropped what we have heard of, so that it can say
 * so. */
static void ask(struct client *client, bool is_overdue)
{
	struct requester from = {
		.lane = &client->lanes[0], .done = heard, .call = &client->notices_call};

	if (client->notices_call || client->closing || client->is_pausing ||
	    client->cache_mode == CACHE_STATIC)
		return;

	uint64_t last = cache_last_heard(client), dropped = cache_last_dropped(client, is_overdue);

	if (dropped != last && !is_overdue) {
		if (!timer_is_running(&client->notices_timer))
			timer_start(from.lane->loop, &client->notices_timer, OVERDUE_NS);
		return;
	}

	struct call *call = call_new(&from, &plain_call, OP_RECALLS);

	timer_stop(from.lane->loop, &client->notices_timer);
	call->request.last_notice = last;
	call->request.dropped = dropped;
	call_start(call);
}

static void heard(struct call *call)
{
	struct client *client = call->lane->client;

	client->notices_call = NULL;
	if (client->closing)
		return;
	if (call->error && !call->is_cancelled) {
		cache_all_changed(client);
		client->notices_retry_ns = loop_now_ns(call->lane->loop) + RETRY_NS;
		timer_start(call->lane->loop, &client->notices_timer, RETRY_NS);
		return;
	}
	/* An upgrade waits for the kernel to drop what we have heard, so the rest is left for
	 * later. */
	if (!call->error && !client->is_pausing)
		apply(client, &call->reply);
	ask(client, false);
}

static void recalls_are_done(struct post *post)
{
	struct client *client = container_of(post, struct client, recalls_done);

	if (loop_now_ns(client->lanes[0].loop) >= client->notices_retry_ns)
		ask(client, false);
}

static void recalls_are_overdue(struct timer *timer)
{
	ask(container_of(timer, struct client, notices_timer), true);
}

void notices_init(struct client *client)
{
	client->recalls_done.run = recalls_are_done;
	client->notices_timer.fire = recalls_are_overdue;
}

void notices_start_again(struct client *client)
{
	cache_heard(client, 0);
	if (client->notices_call)
		call_cancel(client->notices_call);
}
