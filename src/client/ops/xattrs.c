#include "client/ops/xattrs.h"

#include "client/cache/xattrs.h"
#include "client/ops/refresh.h"

static bool is_capability(const struct call *call)
{
	return span_equal(call->request.name, span_of_text(CAPABILITY_XATTR));
}

static void note_capability(struct call *call)
{
	struct span list = call->reply.data;

	node_lock(call->lane->client, call->node);

	if (is_capability(call))
		call->node->has_capability = !call->error && call->request.op != OP_REMOVEXATTR;
	else if (call->request.op == OP_LISTXATTR && !call->error && list.length)
		call->node->has_capability =
			memmem(list.at, list.length, CAPABILITY_XATTR, sizeof(CAPABILITY_XATTR));
	node_unlock(call->lane->client, call->node);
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

struct xattr_call {
	struct call call;
	bool is_answered; /* by us, so there is nothing to store */
};

static void answer(struct call *call, int error)
{
	container_of(call, struct xattr_call, call)->is_answered = true;
	call_end(call, error);
}

static bool was_answered(struct call *call)
{
	return container_of(call, struct xattr_call, call)->is_answered;
}

/* Returns true if it has ended the call. */
static bool answer_about_capability(struct call *call)
{
	bool removes = call->request.op == OP_REMOVEXATTR, is_answered;

	if (!is_capability(call))
		return false;
	node_lock(call->lane->client, call->node);
	is_answered = is_being_written(call) &&
	              (removes ? call->request.caller.uid != 0 : !call->node->has_capability);
	call->node->has_capability &= !is_answered;
	node_unlock(call->lane->client, call->node);
	if (is_answered)
		answer(call, removes ? 0 : -ENODATA);
	return is_answered;
}

static bool got_xattr(struct call *call)
{
	if (was_answered(call) || call->error == -ENAMETOOLONG)
		return true;
	note_capability(call);
	xattrs_store(call->lane->client, call->node, &call->request, call->error, &call->reply,
	             call->asked);
	return true;
}

/* With `name` NULL, it lists them. */
static void get(const struct requester *from, struct node *node, const char *name, size_t size)
{
	static const struct call_type type = {.size = sizeof(struct xattr_call),
	                                      .finish = got_xattr};
	struct call *call = call_new(from, &type, name ? OP_GETXATTR : OP_LISTXATTR);
	int error;

	call_set_node(call, node);
	call->request.length = MIN(size, XATTR_VALUE_MAX);
	if (name && (!call_set_name(call, name) || answer_about_capability(call)))
		return;
	if (xattrs_find(call->lane->client, node, &call->request, &error, &call->reply)) {
		call->own_data = (void *)call->reply.data.at;
		answer(call, error);
	} else {
		call_start(call);
	}
}

void client_getxattr(const struct requester *from, struct node *node, const char *name, size_t size)
{
	get(from, node, name, size);
}

void client_listxattr(const struct requester *from, struct node *node, size_t size)
{
	get(from, node, NULL, size);
}

static bool prepare_change(struct call *call)
{
	return open_files_first(call, call->node);
}

static bool changed(struct call *call)
{
	if (was_answered(call))
		return true;
	note_capability(call);
	cache_we_changed(call->lane->client, call->node);
	/* The kernel does not expect a new ctime of this one. */
	if (call->request.op == OP_SETFLAGS)
		cache_node_changed(call->lane->client, call->node, NOTICE_ATTRIBUTES);
	return true;
}

static bool conclude_change(struct call *call)
{
	bool awaits_drops = call->request.op == OP_SETFLAGS && !call->wait.done;

	return !awaits_drops || !cache_await_drops(call_wait_to_conclude(call), call->node, 0);
}

static struct call *new_change(const struct requester *from, enum op op, struct node *node)
{
	static const struct call_type type = {.size = sizeof(struct xattr_call),
	                                      .prepare = prepare_change,
	                                      .finish = changed,
	                                      .conclude = conclude_change};
	struct call *call = call_new(from, &type, op);

	call_set_node(call, node);
	call->is_barrier = true;
	return call;
}

static void start_change(struct call *call)
{
	call_join(call, call->node, ALL_BYTES, NO_BYTES);
	call_start(call);
}

void client_setxattr(const struct requester *from, struct node *node, const char *name,
                     struct span value, uint32_t flags)
{
	struct call *call = new_change(from, OP_SETXATTR, node);

	call->request.data = value;
	call->request.flags = flags;
	if (value.length > XATTR_VALUE_MAX)
		answer(call, -E2BIG);
	/* Root of a user namespace is nobody special to the server, and image tools forgive this
	 * error. */
	else if (!strcmp(name, CAPABILITY_XATTR) && call->request.caller.uid)
		answer(call, -EOPNOTSUPP);
	else if (call_set_name(call, name))
		start_change(call);
}

void client_removexattr(const struct requester *from, struct node *node, const char *name)
{
	struct call *call = new_change(from, OP_REMOVEXATTR, node);

	if (call_set_name(call, name) && !answer_about_capability(call))
		start_change(call);
}

void client_set_flags(const struct requester *from, struct node *node, uint32_t flags,
                      uint32_t mask, uint64_t project)
{
	struct call *call = new_change(from, OP_SETFLAGS, node);

	call->request.flags = flags;
	call->request.mask = mask;
	call->request.project = project;
	start_change(call);
}
