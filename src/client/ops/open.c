#include "client/ops/open.h"

#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/cache/pages.h"
#include "client/ops/attributes.h"
#include "client/ops/io.h"
#include "client/ops/lock.h"

#define OWN_FLAGS (OPEN_DIRECT | OPEN_MAY_BYPASS | OPEN_BY_KERNEL)

static bool truncates(const struct call *call)
{
	return (call->request.flags & OPEN_TRUNCATE) && !(call->reply.flags & CREATED);
}

static struct call *new_open(const struct requester *from, const struct call_type *type, enum op op,
                             struct node *node, uint32_t flags)
{
	struct call *call = call_new(from, type, op);
	struct open_call *open = call_opened(call);

	call_set_node(call, node);
	open->file = file_new(call->lane->client, &call->request.caller, flags);
	open->file->direct = flags & OPEN_DIRECT;
	open->may_bypass = !open->file->direct && (flags & OPEN_MAY_BYPASS);
	call->request.file = open->file->id;
	call->request.flags = flags & ~OWN_FLAGS;
	call->is_barrier = true;
	return call;
}

/* Returns whether the call has opened the file. */
static bool take_reply(struct call *call)
{
	struct file *file = call_opened(call)->file;

	if (!call->error && !S_ISREG(call->reply.entry.attributes.mode)) {
		call->error = -EIO;
		call->is_unsure = true;
	}
	file->was_sent = !call->error || call->is_unsure;
	if (call->error)
		return false;
	/* A kept reply may come from before a restart. The first use of the file finds that out. */
	file->epoch = call->lane->epoch;
	file->is_buffered = call->reply.entry.attributes.flags & ATTRIBUTE_BUFFERED;
	file->near_full = call->reply.signs & SIGN_NEAR_FULL;
	file_store_ticket(file, call->reply.ticket);
	return true;
}

static bool should_bypass(struct call *call, struct node *node)
{
	struct client *client = call->lane->client;
	const struct file *file = call_opened(call)->file;

	if (!(file->access & OPEN_WRITE))
		return call->request.op == OP_OPEN && pages_is_changing(client, node, &call->reply);
	node_lock(client, node);

	/* The kernel cuts a write that goes round its cache where the program's pages end. */
	bool bypasses = file->is_buffered && !node_is_mappable(node);

	node_unlock(client, node);
	return bypasses;
}

static void attach(struct client *client, struct file *file, struct node *node)
{
	client_lock(client);
	file_attach(client, file, node);
	client_unlock(client);
}

static void open_node(struct call *call, struct node *node)
{
	struct client *client = call->lane->client;
	struct open_call *open = call_opened(call);

	open->file->direct |= open->may_bypass && should_bypass(call, node);
	attach(client, open->file, node);
	if (truncates(call)) {
		cache_store_attributes(client, node, &call->reply.entry.attributes, call->asked,
		                       FROM_OUR_TRUNCATION);
		node_lock(client, node);
		node->unsynced = node->lost_writes = false;
		node_unlock(client, node);
	}
	if (open->had_set_id)
		cache_node_changed(client, node, NOTICE_ATTRIBUTES);

	unsigned outcome =
		pages_file_opened(client, open->file, &call->request, &call->reply, call->asked);

	open->keeps_pages = outcome & OPENED_KEEPS_PAGES;
	open->awaits_drops = outcome & OPENED_MUST_WAIT;
}

static bool opened(struct call *call)
{
	struct client *client = call->lane->client;

	if (call_opened(call)->file->node || !take_reply(call))
		return true;
	if (truncates(call)) {
		node_lock(client, call->node);
		call_opened(call)->had_set_id = pages_has_set_id(call->node);
		node_unlock(client, call->node);
	} else {
		cache_store_attributes(client, call->node, &call->reply.entry.attributes,
		                       call->asked, FROM_QUERY);
	}
	open_node(call, call->node);
	return true;
}

/* The program may use the kernel's pages and size at once, with no question to us. */
static bool conclude_open(struct call *call)
{
	struct open_call *open = call_opened(call);
	struct node *node = open->file->node;
	bool awaits_drops = open->awaits_drops;

	if (!open->file->was_sent)
		return true;
	open->awaits_drops = false;
	if (awaits_drops && cache_await_drops(call_wait_to_conclude(call), node, 0))
		return false;
	if (!truncates(call) && attributes_await_size(call, node))
		return false;
	if (open->entry.node && !entry_conclude(call))
		return false;
	if (truncates(call))
		cache_show(call->lane->client, node, SHOW_EMPTYING, call->tid,
		           &(struct attributes){0});
	return true;
}

static void open_fini(struct call *call)
{
	struct file *file = call_opened(call)->file;

	/* Once the kernel has it, another lane may have freed it. */
	if (call->is_delivered)
		return;
	if (file->node)
		client_release(call->lane, file);
	else
		file_put(call->lane, file);
	entry_fini(call);
}

static bool describe_cached(struct call *call)
{
	pages_describe(call->lane->client, call->node, &call->request);
	return true;
}

static void start_open(struct cache_wait *wait)
{
	struct call *call = call_of_wait(wait);

	call_set_dentry(call);
	call_join(call, call->node, ALL_BYTES,
	          call->request.flags & OPEN_TRUNCATE ? ALL_BYTES : NO_BYTES);
	call_start(call);
}

void client_open(const struct requester *from, struct node *node, uint32_t flags)
{
	static const struct call_type type = {.size = sizeof(struct open_call),
	                                      .prepare = describe_cached,
	                                      .finish = opened,
	                                      .conclude = conclude_open,
	                                      .fini = open_fini};
	struct call *call = new_open(from, &type, OP_OPEN, node, flags);
	struct client *client = call->lane->client;
	/* The server keeps others from writing a program that it knows to be running. */
	bool asks = (flags & (OPEN_WRITE | OPEN_TRUNCATE)) ||
	            ((flags & OPEN_EXECUTE) && client->cache_mode != CACHE_STATIC);

	if (!(flags & OPEN_BY_KERNEL))
		call_check_path(call);
	if (!asks && pages_open_unasked(client, node, call->request.caller.uid)) {
		attach(client, call_opened(call)->file,
		       node); /* The server opens it at its first use. */
		call_opened(call)->keeps_pages = true;
		call_end(call, 0);
		return;
	}
	/* Unlike fuse_do_setattr(), fuse_open() does not hold write-backs off while it truncates,
	 * so an earlier store through a mapping could land afterwards. */
	if (!(flags & OPEN_TRUNCATE) || !client_write_back_pages(call_wait(call, start_open), node))
		start_open(&call->wait);
}

static bool created(struct call *call)
{
	struct entry_call *entry = &call_opened(call)->entry;

	if (!take_reply(call))
		return true;
	if (call->request.op == OP_CREATE)
		entry_store_new(call);
	else
		entry->node = names_store_entry(call->lane->client, NULL, NO_NAME,
		                                &call->reply.entry, call->asked, NULL);
	entry->is_forced = !(call->reply.flags & CREATED);
	open_node(call, entry->node);
	return true;
}

void client_create(const struct requester *from, struct node *parent, const char *name,
                   uint32_t flags, uint32_t mode, uint32_t umask)
{
	static const struct call_type type = {.size = sizeof(struct open_call),
	                                      .finish = created,
	                                      .conclude = conclude_open,
	                                      .fini = open_fini};
	struct call *call = new_open(from, &type, name ? OP_CREATE : OP_TMPFILE, parent, flags);

	if (name && !call_set_name(call, name))
		return;
	call->request.mode = mode;
	call->request.umask = umask;
	if (name)
		call_check_path(call);
	call_start(call);
}

void client_release(struct client_lane *lane, struct file *file)
{
	lock_release_file(lane, file);
	file_put(lane, file);
}
