#include "client/ops/locate.h"

#include <sys/stat.h>

#include "client/ops/exchange.h"

static bool found(struct call *call)
{
	if (call->request.op == OP_GETATTR)
		call->reply.entry.handle = call->request.node;
	if (call->error == -EOPNOTSUPP)
		call->error = -ESTALE;
	if (call->error)
		return true;
	client_lock(call->lane->client);
	call->found = cache_store_object(call->lane, &call->reply.entry, call->asked);
	if (cache_size_must_wait(call->found))
		call->awaited = call->found;
	client_unlock(call->lane->client);
	return true;
}

/* The server may keep a removed file for a moment, but no handle may bring it back. */
static bool found_if_named(struct call *call)
{
	if (!call->error && !call->reply.entry.attributes.nlink)
		call->error = -ESTALE;
	return found(call);
}

void client_find_number(struct call *call, uint64_t number)
{
	struct client *client = call->lane->client;

	call->request.op = OP_GETATTR;
	call->node = client_get_node(client, number);
	call->finish = found_if_named;
	client_lock(client);

	struct span handle =
		call->node ? node_handle(call->node) : forgotten_find(&client->forgotten, number);

	if (handle.length)
		call->request.node =
			span_of(memcpy(call->name2, handle.at, handle.length), handle.length);
	client_unlock(client);
	if (handle.length)
		call_start(call);
	else
		call_end(call, -ESTALE);
}

void client_find_parent(struct call *call, struct node *directory)
{
	call_set_node(call, OP_LOCATE, directory);
	call_set_node2(call, call->lane->client->root);
	call->request.length = INLINE_DATA_MAX;
	call->finish = found;
	call_start(call);
}

static struct node *get_if_moved(struct client *client, uint64_t ino)
{
	node_for_each(node, client, ino)
		for (const struct node *above = node; above && S_ISDIR(node->type);
		     above = above->parent)
			if (above->may_have_moved ||
			    (above != client->root && !cache_name_is_granted(client, above)))
				return node_get(node);
	return NULL;
}

char *client_locate_if_moved(struct client *client, uint64_t ino)
{
	client_lock(client);

	struct node *node = get_if_moved(client, ino);

	client_unlock(client);
	if (!node)
		return NULL;

	struct file_request request = {
		.op = OP_LOCATE, .node = node_handle(node), .node2 = node_handle(client->root)};
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;
	bool is_found = !client_exchange(client, &request, &reply, buffer) && !reply.status;

	client_put_node(client, node);
	return is_found ? xasprintf("%.*s", (int)reply.data.length, reply.data.at) : NULL;
}
