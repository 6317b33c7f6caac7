#include "client/ops/xattrs.h"

#include "client/cache/xattrs.h"
#include "client/ops/refresh.h"

static bool is_capability(const struct call *call)
{
	return span_equal(call->request.name, span_of_text(CAPABILITY_XATTR));
}

/* With the client's lock held. */
static void note_capability(struct call *call)
{
	struct span list = call->reply.data;

	if (is_capability(call))
		call->node->has_capability = !call->error && call->request.op != OP_REMOVEXATTR;
	else if (call->request.op == OP_LISTXATTR && !call->error && list.length)
		call->node->has_capability =
			memmem(list.at, list.length, CAPABILITY_XATTR, sizeof(CAPABILITY_XATTR));
}

/* The kernel asks about a file's capabilities before each write, in order to remove them, and it
 * cannot be told from a program that asks. The server's own kernel removes them anyway. */
static bool is_being_written(struct call *call)
{
	bool has_writer = false;

	if (call->node->activity)
		list_for_each(file, &call->node->activity->files, struct file, node_link)
			has_writer |= (file->access & OPEN_WRITE) && !file->is_released;
	return has_writer;
}

/* Returns true if it has ended the call. */
static bool answer_about_capability(struct call *call)
{
	bool removes = call->request.op == OP_REMOVEXATTR, is_answered;

	if (!is_capability(call))
		return false;
	if (!(call->lane->features & FEATURE_SYSTEM_TOOLS)) {
		call_end(call, -ENODATA);
		return true;
	}
	client_lock(call->lane->client);
	is_answered = is_being_written(call) &&
	              (removes ? call->request.caller.uid != 0 : !call->node->has_capability);
	call->node->has_capability &= !is_answered;
	client_unlock(call->lane->client);
	if (is_answered)
		call_end(call, removes ? 0 : -ENODATA);
	return is_answered;
}

static bool got_xattr(struct call *call)
{
	client_lock(call->lane->client);
	note_capability(call);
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
	if (call_set_name(call, name) && !answer_about_capability(call))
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
	note_capability(call);
	cache_we_changed(call->lane->client, call->node);
	/* The kernel does not expect a new ctime of this one. */
	if (call->request.op == OP_SETFLAGS) {
		cache_node_changed(call->lane->client, call->node, INVALIDATE_ATTRIBUTES);
		call->awaited = call->node;
	}
	client_unlock(call->lane->client);
	return true;
}

static void change(struct call *call, enum op op, struct node *node, const char *name)
{
	call_set_node(call, op, node);
	if (!call_set_name(call, name) || (op == OP_REMOVEXATTR && answer_about_capability(call)))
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
	/* Root of a user namespace is nobody special to the server, and image tools forgive this
	 * error. */
	else if (!strcmp(name, CAPABILITY_XATTR) &&
	         (call->request.caller.uid || !(call->lane->features & FEATURE_SYSTEM_TOOLS)))
		call_end(call, -EOPNOTSUPP);
	else
		change(call, OP_SETXATTR, node, name);
}

void client_removexattr(struct call *call, struct node *node, const char *name)
{
	change(call, OP_REMOVEXATTR, node, name);
}

void client_get_flags(struct call *call, struct node *node)
{
	call_set_node(call, OP_GETFLAGS, node);
	call_start(call);
}

void client_set_flags(struct call *call, struct node *node, uint32_t flags, uint32_t mask,
                      uint64_t project)
{
	call_set_node(call, OP_SETFLAGS, node);
	call->request.flags = flags;
	call->request.mask = mask;
	call->request.project = project;
	call->prepare = open_files_first;
	call->finish = changed_xattr;
	call_start_after_writes(call, node);
}
