#include "client/ops/xattrs.h"

#include "client/cache/xattrs.h"
#include "client/ops/refresh.h"

static bool got_xattr(struct call *call)
{
	client_lock(call->lane->client);
	xattrs_store(call->lane->client, call->node, &call->request, call->error, &call->reply,
	             call->asked);
	client_unlock(call->lane->client);
	return true;
}

static void get(struct call *call, size_t size)
{
	struct client *client = call->lane->client;
	struct span *data = &call->reply.data;
	int error;

	call->request.length = MIN(size, XATTR_VALUE_MAX);
	client_lock(client);

	bool is_known = xattrs_find(client, call->node, &call->request, &error, &call->reply);

	if (data->length)
		data->at = call->held_data = xmemdup(data->at, data->length);
	client_unlock(client);
	if (is_known) {
		call_end(call, error);
		return;
	}
	call->finish = got_xattr;
	call_start(call);
}

void client_getxattr(struct call *call, struct node *node, const char *name, size_t size)
{
	call_set_node(call, OP_GETXATTR, node);
	if (call_set_name(call, name))
		get(call, size);
}

void client_listxattr(struct call *call, struct node *node, size_t size)
{
	call_set_node(call, OP_LISTXATTR, node);
	get(call, size);
}

static bool changed_xattr(struct call *call)
{
	client_lock(call->lane->client);
	cache_we_changed(call->lane->client, call->node);
	client_unlock(call->lane->client);
	return true;
}

static void change(struct call *call, enum op op, struct node *node, const char *name)
{
	call_set_node(call, op, node);
	if (!call_set_name(call, name))
		return;
	call->prepare = open_files_first;
	call->finish = changed_xattr;
	call_start_after_writes(call, node);
}

void client_setxattr(struct call *call, struct node *node, const char *name, struct span value,
                     uint32_t flags)
{
	call->request.data = value;
	call->request.flags = flags;
	if (value.length > XATTR_VALUE_MAX)
		call_end(call, -E2BIG);
	else
		change(call, OP_SETXATTR, node, name);
}

void client_removexattr(struct call *call, struct node *node, const char *name)
{
	change(call, OP_REMOVEXATTR, node, name);
}
