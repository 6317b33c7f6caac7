#include "client/ops/locate.h"

#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/ops/exchange.h"

static bool found(struct call *call)
{
	if (!call->error)
		container_of(call, struct entry_call, call)->node = names_store_entry(
			call->lane->client, NULL, NO_NAME, &call->reply.entry, call->asked, NULL);
	return true;
}

/* The server may keep a removed file for a moment, but no handle may bring it back. */
static bool found_if_named(struct call *call)
{
	call->reply.entry.handle = call->request.node;
	if (!call->error && !call->reply.entry.attributes.nlink)
		call->error = -ESTALE;
	return found(call);
}

void client_find_number(const struct requester *from, uint64_t number)
{
	static const struct call_type type = {.size = sizeof(struct entry_call),
	                                      .finish = found_if_named,
	                                      .conclude = entry_conclude,
	                                      .fini = entry_fini};
	struct call *call = call_new(from, &type, OP_GETATTR);
	struct client *client = call->lane->client;

	call->is_on_path = false;
	call->node = node_find(client, number);
	names_lock(client);

	struct span handle =
		call->node ? node_handle(call->node) : forgotten_find(&client->forgotten, number);

	if (handle.length)
		call->request.node = span_of(memcpy(call->buffers->name2, handle.at, handle.length),
		                             handle.length);
	names_unlock(client);
	if (handle.length)
		call_start(call);
	else
		call_end(call, -ESTALE);
}

void client_find_parent(const struct requester *from, struct node *directory)
{
	static const struct call_type type = {.size = sizeof(struct entry_call),
	                                      .finish = found,
	                                      .conclude = entry_conclude,
	                                      .fini = entry_fini};
	struct call *call = call_new(from, &type, OP_LOCATE);

	call_set_node(call, directory);
	call_set_node2(call, call->lane->client->root);
	call->request.length = INLINE_DATA_MAX;
	call_start(call);
}

static bool may_have_moved(struct client *client, const struct node *node)
{
	bool may_have = false;

	names_lock(client);
	for (const struct node *above = node; above && S_ISDIR(node->type);
	     above = above->dentry.parent)
		may_have |= above->may_have_moved ||
		            (above != client->root && !names_is_granted(client, above));
	names_unlock(client);
	return may_have;
}

char *client_locate_if_moved(struct client *client, uint64_t ino)
{
	struct node *node = NULL;

	while ((node = node_find_next(client, ino, node)) && !may_have_moved(client, node))
		;
	if (!node)
		return NULL;

	struct file_request request = {
		.op = OP_LOCATE, .node = node_handle(node), .node2 = node_handle(client->root)};
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;
	bool is_found = !client_exchange(client, &request, &reply, buffer) && !reply.status;

	node_put(client, node);
	return is_found ? xasprintf("%.*s", (int)reply.data.length, reply.data.at) : NULL;
}
