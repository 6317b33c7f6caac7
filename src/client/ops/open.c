#include "client/ops/open.h"

#include <sys/stat.h>

#include "client/call/order.h"
#include "client/ops/lock.h"
#include "client/ops/names.h"

static void new_file(struct call *call, uint32_t flags)
{
	call->opened = file_new(call->lane->client, &call->request.caller, flags);
	call->opened->direct = flags & OPEN_DIRECT;
	call->opened->bypasses = !call->opened->direct && (flags & OPEN_MAY_BYPASS);
	call->request.file = call->opened->id;
}

/* Returns the file if the call opened it, and otherwise disposes of it. */
static struct file *take_opened(struct call *call)
{
	struct file *file = call->opened;

	if (!call->error && !S_ISREG(call->reply.entry.attributes.mode)) {
		call->error = -EIO;
		call->unsure = true;
	}
	file->was_sent = !call->error || call->unsure;
	if (call->error) {
		call->opened = NULL;
		file_put(call->lane, file);
		return NULL;
	}
	/* A kept reply may come from before a restart. The first use of the file finds that out. */
	file->epoch = call->lane->epoch;
	file_store_ticket(file, call->reply.ticket);
	return file;
}

static void attach(struct call *call, struct node *node)
{
	call->opened->is_buffered = call->reply.entry.attributes.flags & ATTRIBUTE_BUFFERED;
	/* The kernel cuts a write that goes round its cache where the program's pages end. */
	call->opened->bypasses &=
		call->opened->is_buffered && !node_may_be_mapped_for_writing(node);
	call->opened->direct |= call->opened->bypasses;
	file_attach(call->lane->client, call->opened, node);
	call->opened->near_full = call->reply.near_full;
	cache_opened(call->lane, node);
}

static bool opened(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = take_opened(call);
	struct node *node = call->node;

	if (!file)
		return true;
	client_lock(client);
	if (call->request.flags & OPEN_TRUNCATE)
		node->unsynced = node->lost_writes = false;
	attach(call, node);
	if (cache_file_opened(call->lane, file, &call->request, &call->reply, call->asked,
	                      &call->keep_pages))
		call->awaited = node;
	client_unlock(client);
	return true;
}

/* At the call's turn, since the writes that it waited for have changed the size. */
static bool describe_cached(struct call *call)
{
	client_lock(call->lane->client);
	cache_describe(call->lane->client, call->node, &call->request);
	client_unlock(call->lane->client);
	return true;
}

void client_open(struct call *call, struct node *node, uint32_t flags)
{
	struct client *client = call->lane->client;

	call_set_node(call, OP_OPEN, node);
	call->request.flags = flags & ~(OPEN_DIRECT | OPEN_MAY_BYPASS);
	client_lock(client);
	new_file(call, flags);
	call_check_names(call);

	/* The server keeps others from writing a program that it knows to be running. */
	bool asks = (flags & (OPEN_WRITE | OPEN_TRUNCATE)) ||
	            ((flags & OPEN_EXECUTE) && client->cache_mode != CACHE_STATIC) ||
	            !cache_may_open(call->lane, node, call->request.caller.uid);

	if (asks) {
		call_set_place(call);
		order_join(call, node, ALL_BYTES, flags & OPEN_TRUNCATE ? ALL_BYTES : NO_BYTES);
	} else {
		attach(call, node); /* The server opens it at its first use. */
	}
	client_unlock(client);

	if (!asks) {
		call->keep_pages = true;
		call_end(call, 0);
		return;
	}
	call->prepare = describe_cached;
	call->finish = opened;
	call_start(call);
}

static bool created(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = take_opened(call);

	if (!file)
		return true;
	client_lock(client);
	if (call->request.op == OP_CREATE)
		names_store_new_entry(call);
	else
		call->found = cache_store_object(call->lane, &call->reply.entry, call->asked);
	attach(call, call->found);
	if (cache_file_created(call->lane, call->found, &call->request, &call->reply, call->asked))
		call->awaited = call->found;
	client_unlock(client);
	return true;
}

void client_create(struct call *call, struct node *parent, const char *name, uint32_t flags,
                   uint32_t mode, uint32_t umask)
{
	call_set_node(call, name ? OP_CREATE : OP_TMPFILE, parent);
	if (name && !call_set_name(call, name))
		return;
	call->request.flags = flags & ~(OPEN_DIRECT | OPEN_MAY_BYPASS);
	call->request.mode = mode;
	call->request.umask = umask;
	call->finish = created;
	client_lock(call->lane->client);
	if (name)
		call_check_names(call);
	new_file(call, flags);
	client_unlock(call->lane->client);
	call_start(call);
}

void client_release(struct client_lane *lane, struct file *file)
{
	client_lock(lane->client);
	file->is_released = true;
	client_unlock(lane->client);
	lock_release_file(lane, file);
	file_put(lane, file);
}
