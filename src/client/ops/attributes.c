#include "client/ops/attributes.h"

#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/cache/pages.h"
#include "client/cache/retries.h"
#include "client/ops/refresh.h"

/* Past this, a kernel that keeps ignoring us gets an answer that is safe but may be short. */
#define SIZE_PATIENCE_NS (10 * NS_PER_S)

struct getattr_call {
	struct call call;
	bool needs_size;
	bool is_answered; /* by us, so there is nothing to store */
	bool is_removed;
};

static uint64_t end_of_patience(const struct call *call)
{
	return MAX(call->asked.at_ns, call->started_ns) + SIZE_PATIENCE_NS;
}

bool attributes_await_size(struct call *call, struct node *node)
{
	return cache_await_size(call_wait_to_conclude(call), node,
	                        call->reply.entry.attributes.size, end_of_patience(call));
}

bool attributes_conclude(struct call *call, struct node *node, enum showing how)
{
	return !cache_show_or_await(call_wait_to_conclude(call), node, how, call->tid,
	                            &call->reply.entry.attributes, end_of_patience(call));
}

static bool store(struct call *call, enum attributes_from from)
{
	const struct attributes *attributes = &call->reply.entry.attributes;

	if (!call->error && (attributes->mode & S_IFMT) != call->node->type)
		call->error = -EIO;
	if (!call->error)
		cache_store_attributes(call->lane->client, call->node, attributes, call->asked,
		                       from);
	return true;
}

/* A node that the server no longer has, but that programs can use without our knowing, is still
 * there for fstat, which gets no retry. */
static bool outlives_removal(struct client *client, struct node *node)
{
	bool is_open = pages_open_count(client, node);

	names_lock(client);

	bool outlives = S_ISDIR(node->type)
	                        ? is_open || (!node->dentry.parent && node != client->root)
	                        : !S_ISREG(node->type) && !names_is_granted(client, node);

	names_unlock(client);
	return outlives;
}

static bool got_attributes(struct call *call)
{
	struct getattr_call *getattr = container_of(call, struct getattr_call, call);

	if (getattr->is_answered)
		return true;
	getattr->is_removed =
		call->error == -ESTALE && outlives_removal(call->lane->client, call->node);
	if (!getattr->is_removed)
		return store(call, FROM_QUERY);
	call->reply.entry.attributes = cache_attributes(call->lane->client, call->node);
	call->reply.entry.attributes.nlink = 0;
	call->error = 0;
	return true;
}

static bool conclude_getattr(struct call *call)
{
	struct getattr_call *getattr = container_of(call, struct getattr_call, call);

	if (getattr->is_removed)
		return true;
	if (cache_await_rights(call_wait_to_conclude(call), call->node, end_of_patience(call)) ||
	    (getattr->needs_size && attributes_await_size(call, call->node)))
		return false;
	return attributes_conclude(call, call->node, SHOW_GUARDED);
}

/* A name that we could not expire in time still leads here, so the walk must be made again. But
 * fstat gets no retry, and nothing tells it from stat. */
static bool came_by_lost_name(struct call *call)
{
	struct client *client = call->lane->client;

	return call->node->loss.is_overdue && call->tid && !pages_open_count(client, call->node) &&
	       !retries_are_expected(client, call->tid);
}

void client_getattr(const struct requester *from, struct node *node, bool needs_size)
{
	static const struct call_type type = {.size = sizeof(struct getattr_call),
	                                      .finish = got_attributes,
	                                      .conclude = conclude_getattr};
	struct call *call = call_new(from, &type, OP_GETATTR);
	struct getattr_call *getattr = container_of(call, struct getattr_call, call);
	struct client *client = call->lane->client;
	int error = retries_take_error(client, call->tid, call->request.caller.uid, node);

	call_set_node(call, node);
	if (!error && came_by_lost_name(call))
		error = -ESTALE;
	getattr->needs_size = needs_size;
	getattr->is_answered = error || cache_take_offer(client, node);
	if (getattr->is_answered) {
		call->reply.entry.attributes = cache_attributes(client, node);
		call_end(call, error);
		return;
	}
	call_set_dentry(call);
	call_join(call, node, ALL_BYTES, NO_BYTES);
	call_start(call);
}

static bool truncates(const struct call *call)
{
	return call->request.change.bits & CHANGE_SIZE;
}

/* With `is_certain`, only those count of which no descriptor has been closed. */
static bool has_open_file(struct client *client, struct node *node, bool is_certain)
{
	bool is_open = false;

	node_lock(client, node);
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			is_open |= is_certain ? !file->closed : !file->is_released;
	node_unlock(client, node);
	return is_open || (S_ISDIR(node->type) && !is_certain && pages_open_count(client, node));
}

static bool prepare_setattr(struct call *call)
{
	return open_files_first(call, call->node);
}

static bool set_attributes(struct call *call)
{
	struct client *client = call->lane->client;
	struct node *node = call->node;

	/* The kernel names the descriptor only of a truncation, and gives fchmod no retry. So
	 * nothing else is refused while the node is open. A release has come by now, if one was on
	 * its way. */
	if (call->error == -ESTALE && call->check.is_wanted && !truncates(call) &&
	    has_open_file(client, node, false)) {
		call->check.is_wanted = false;
		call_dispatch(call);
		return false;
	}
	if (!call->error && truncates(call) && !call->reply.entry.attributes.size) {
		node_lock(client, node);
		node->unsynced = node->lost_writes = false;
		node_unlock(client, node);
	}
	return store(call, truncates(call) ? FROM_OUR_TRUNCATION : FROM_OUR_CHANGE);
}

/* A truncation cannot wait for pages to be dropped, since it stops the kernel writing them back. */
static bool conclude_setattr(struct call *call)
{
	struct attributes *attributes = &call->reply.entry.attributes;

	if (!truncates(call))
		return attributes_conclude(call, call->node, SHOW_FORCED);
	/* Another may have written since, and the kernel would zero a page from that size on. */
	attributes->size = MIN(attributes->size, call->request.change.size);
	cache_show(call->lane->client, call->node, SHOW_TRUNCATION, call->tid, attributes);
	return true;
}

void client_setattr(const struct requester *from, struct node *node, struct file *file,
                    const struct change *change)
{
	static const struct call_type type = {.size = sizeof(struct call),
	                                      .prepare = prepare_setattr,
	                                      .finish = set_attributes,
	                                      .conclude = conclude_setattr};
	struct call *call = call_new(from, &type, OP_SETATTR);

	call_set_node(call, node);
	if (file)
		call_set_file(call, file);
	call->request.change = *change;
	call->wait.has_inode_lock = true;
	call->is_barrier = true;
	call_set_dentry(call);
	if (truncates(call) ? !file
	                    : (S_ISREG(node->type) || S_ISDIR(node->type)) && call->node2 &&
	                              !has_open_file(call->lane->client, node, true))
		call_check_path(call);
	call_join(call, node, ALL_BYTES, truncates(call) ? ALL_BYTES : NO_BYTES);
	call_start(call);
}

static bool read_link(struct call *call)
{
	struct span target = call->reply.data;

	if (!call->error && (!target.length || target.length > SYMLINK_TARGET_MAX ||
	                     memchr(target.at, '\0', target.length)))
		call->error = -EIO;
	cache_accessed(call->lane->client, call->node);
	return true;
}

void client_readlink(const struct requester *from, struct node *node)
{
	static const struct call_type type = {.size = sizeof(struct call), .finish = read_link};
	struct call *call = call_new(from, &type, OP_READLINK);

	call_set_node(call, node);
	call_start(call);
}

void client_query(const struct requester *from, enum op op, struct node *node, uint32_t flags)
{
	struct call *call = call_new(from, &plain_call, op);

	call_set_node(call, node);
	call->request.flags = flags;
	call_start(call);
}
