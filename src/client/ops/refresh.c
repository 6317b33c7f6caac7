#include "client/ops/refresh.h"

#include <sys/stat.h>

#include "client/call/order.h"
#include "client/ops/holds.h"

#define REFRESHES_MAX 32

static bool refreshed(struct call *call)
{
	struct attributes *attributes = &call->reply.entry.attributes;
	bool is_sound = !call->error && (attributes->mode & S_IFMT) == call->node->type;

	client_lock(call->lane->client);
	cache_refreshed(call->lane, call->node, is_sound ? attributes : NULL, call->asked);
	client_unlock(call->lane->client);
	return true;
}

void refresh_node(struct call *call, struct node *node, struct file *file)
{
	call_set_node(call, OP_GETATTR, node);
	if (file)
		call_set_file(call, OP_GETATTR, file);
	call->finish = refreshed;
	client_lock(call->lane->client);
	call_set_place(call);
	/* A part of another call waits for no turn. */
	if (!call->parent)
		order_join(call, node, ALL_BYTES, NO_BYTES);
	client_unlock(call->lane->client);
	call_start(call);
}

static struct file *get_unopened_file(struct call *call)
{
	struct client *client = call->lane->client;
	const struct file_request *request = &call->request;
	struct node *node =
		request->op == OP_RENAME   ? cache_object_at(client, call->node2, request->name2)
		: request->op == OP_UNLINK ? cache_object_at(client, call->node, request->name)
					   : call->node;

	if (node && node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (!file->ticket_length && (!file->was_sent || file->recovering))
				return file_get(file);
	return NULL;
}

static void file_was_opened(struct call *refresh)
{
	call_dispatch(refresh->parent);
}

bool open_files_first(struct call *call)
{
	struct client_lane *lane = call->lane;

	if (lane->client->cache_mode != CACHE_LOOSE)
		return true;
	client_lock(lane->client);

	struct file *file = get_unopened_file(call);

	client_unlock(lane->client);
	if (!file)
		return true;
	call->state = CALL_AWAITING_PARTS;
	refresh_node(call_new_child(call, OP_GETATTR, file_was_opened), file->node, file);
	file_put(lane, file);
	return false;
}

static void refresh_done(struct call *call)
{
	struct client *client = call->lane->client;

	client->refreshes--;
	loop_post(call->lane->loop, &client->upkeep);
}

static struct file *get_live_file(struct client *client, struct node *node)
{
	struct file *found = NULL;

	client_lock(client);
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (!found && !file->dead && (file->ticket_length || file->recovering))
				found = file_get(file);
	client_unlock(client);
	return found;
}

static bool start_next(struct client *client)
{
	client_lock(client);

	struct node *node = cache_take_refresh(client);

	if (node)
		node_get(node);
	client_unlock(client);
	if (!node)
		return false;
	files_open_at_server(&client->lanes[0], node);

	struct file *file = get_live_file(client, node);
	struct call *call = call_new(&client->lanes[0], refresh_done, NULL);

	client->refreshes++;
	call->is_ours = true;
	refresh_node(call, node, file);
	file_put(&client->lanes[0], file);
	client_put_node(client, node);
	return true;
}

static void keep_up(struct post *post)
{
	struct client *client = container_of(post, struct client, upkeep);
	struct loop *loop = client->lanes[0].loop;

	client_lock(client);

	uint64_t due_ns = cache_do_what_is_due(client);

	client_unlock(client);

	uint64_t holds_due_ns = holds_do_what_is_due(client);

	due_ns = MIN(due_ns, holds_due_ns);
	if (due_ns == UINT64_MAX)
		timer_stop(loop, &client->upkeep_timer);
	else
		timer_start(loop, &client->upkeep_timer, due_ns - MIN(due_ns, loop_now_ns(loop)));
	while (!client->closing && !client->is_pausing && client->refreshes < REFRESHES_MAX &&
	       start_next(client))
		;
}

static void upkeep_is_due(struct timer *timer)
{
	keep_up(&container_of(timer, struct client, upkeep_timer)->upkeep);
}

void refresh_init(struct client *client)
{
	client->upkeep.run = keep_up;
	client->upkeep_timer.fire = upkeep_is_due;
}
