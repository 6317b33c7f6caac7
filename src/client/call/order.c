#include "client/call/order.h"

#include "client/cache/pages.h"

static bool is_held_up(const struct turn *turn)
{
	list_for_each(earlier, &turn->node->activity->order, struct turn, link) {
		if (earlier == turn)
			break;
		if (extents_overlap(earlier->claims, turn->awaits))
			return true;
		/* At the server it would only wait for that one, and keep a slot from it. */
		if (turn->after && earlier->is_blocked && earlier->claims.end == turn->after)
			return true;
	}
	return false;
}

static void count(const struct turn *turn, int step)
{
	turn->node->activity->write_count += turn->writer ? (unsigned)step : 0;
	turn->node->activity->lock_call_count +=
		turn->claims.start == ALL_LOCKS.start ? (unsigned)step : 0;
}

void order_join(struct turn *turn, struct node *node, struct extent awaits, struct extent claims)
{
	/* Most calls claim nothing, and find nothing to wait for. */
	if (!claims.end && (!node->activity || list_is_empty(&node->activity->order)))
		return;
	turn->node = node_get(node);
	turn->awaits = awaits;
	turn->claims = claims;
	list_append(&activity_get(node)->order, &turn->link);
	count(turn, 1);
}

void order_join_write(struct turn *turn, struct file *file, struct extent extent)
{
	uint64_t size = pages_server_size(file->node);
	struct extent awaits = extent;

	turn->extends = extent.end > size;
	list_for_each(earlier, &file->node->activity->order, struct turn, link) {
		if (!turn->extends)
			break;
		if (!earlier->writer || earlier->claims.end <= size ||
		    earlier->claims.end > extent.start)
			continue;
		/* The server orders the writes of one open file. */
		if (earlier->writer == file)
			turn->after = MAX(turn->after, earlier->claims.end);
		else if (earlier->may_be_behind)
			awaits.start = MIN(awaits.start, earlier->claims.start);
	}
	order_join(turn, file->node, awaits, extent);
}

static void unblock(struct turn *turn)
{
	turn->is_blocked = false;
	turn->node->activity->blocked_count--;
}

void order_leave(struct turn *turn)
{
	struct node *node = turn->node;

	if (!node)
		return;

	struct client *client = turn->lane->client;

	node_lock(client, node);
	list_remove(&turn->link);
	count(turn, -1);
	list_for_each(later, &node->activity->order, struct turn, link) {
		if (!node->activity->blocked_count || !turn->claims.end)
			break;
		if (later->is_blocked &&
		    (later->after || extents_overlap(later->awaits, turn->claims)) &&
		    !is_held_up(later)) {
			unblock(later);
			loop_post(later->lane->loop, &later->came);
		}
	}
	activity_put(node);
	turn->node = NULL;
	node_unlock(client, node);
	node_put(client, node);
}

bool order_must_wait(struct turn *turn)
{
	if (!turn->node)
		return false;
	node_lock(turn->lane->client, turn->node);

	bool must_wait = turn->is_blocked = is_held_up(turn);

	if (must_wait) {
		turn->node->activity->blocked_count++;
		list_for_each(other, &turn->node->activity->order, struct turn, link)
			if (other->is_deferred)
				loop_post(other->lane->loop, &other->lane->deferred_awaited);
	}
	node_unlock(turn->lane->client, turn->node);
	return must_wait;
}

bool order_stop_waiting(struct turn *turn)
{
	if (!turn->node)
		return false;
	node_lock(turn->lane->client, turn->node);

	bool was_blocked = turn->is_blocked;

	if (was_blocked)
		unblock(turn);
	node_unlock(turn->lane->client, turn->node);
	return was_blocked;
}
