#include "client/ops/open.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/call/internal.h"
#include "client/call/order.h"
#include "client/ops/lock.h"
#include "client/ops/names.h"
#include "client/state/held.h"
#include "client/state/state.h"

#define ACCESS_FLAGS (OPEN_READ | OPEN_WRITE | OPEN_EXECUTE | OPEN_APPEND)

static struct file *file_new(struct call *call, uint32_t flags)
{
	struct client *client = call->lane->client;
	const struct caller *caller = &call->request.caller;
	struct file *file = xcalloc(1, sizeof(*file));

	file->id = call->request.file = ++client->last_file_id;
	file->access = flags & ACCESS_FLAGS;
	file->references = 1;
	file->opener = *caller;
	file->opener.groups = caller->group_count ? xmemdup(caller->groups,
	                                                    caller->group_count * sizeof(uint32_t))
	                                          : NULL;
	list_init(&file->recovery_waiters);
	return file;
}

static void file_attach(struct client *client, struct file *file, struct node *node)
{
	file->node = node_get(node);
	activity_get(node)->file_count++;
	list_append(&client->files, &file->link);
	client->file_count++;
}

static void file_free(struct client *client, struct file *file)
{
	if (file->node) {
		held_drop_file(file->node->activity, file);
		if (!--file->node->activity->file_count)
			after_lock_end(client, file->node);
		activity_put(file->node);
		node_put(client, file->node);
		list_remove(&file->link);
		client->file_count--;
	}
	free((void *)file->opener.groups);

	free(file);
}

void files_free(struct client *client)
{
	list_for_each(file, &client->files, struct file, link)
		file_free(client, file);
}

void file_put(struct client_lane *lane, struct file *file)
{
	if (!file)
		return;
	/* Under the lock, because a recovery takes references from the list of all files. */
	client_lock(lane->client);

	bool last = atomic_fetch_sub(&file->references, 1) == 1;
	uint64_t id = last && file->was_sent ? file->id : 0;

	if (last)
		file_free(lane->client, file);
	client_unlock(lane->client);
	if (id) {
		struct call *release = call_new(lane, NULL, NULL);

		release->request.op = OP_RELEASE;
		release->request.file = id;
		release->patient = true;
		call_send_with_next(release);
	}
}

bool file_stayed_open(const struct client *client, const struct file *file, unsigned opens)
{
	return file->epoch == client->epoch && file->opens == opens && !file->dead &&
	       !file->recovering;
}

bool file_is_open(struct client *client, struct file *file, unsigned *opens)
{
	client_lock(client);

	bool open = file_stayed_open(client, file, file->opens);

	*opens = file->opens;
	client_unlock(client);
	return open;
}

void file_was_forgotten(struct client *client, struct file *file, unsigned opens)
{
	client_lock(client);
	if (file && file->opens == opens)
		file->epoch = 0;
	client_unlock(client);
}

void file_store_ticket(struct file *file, struct span ticket)
{
	file->ticket_length = (uint8_t)ticket.length;
	memcpy(file->ticket, ticket.at, ticket.length);
	file->opens++;
}

void file_vouch_for_pages(struct file *file)
{
	if (file->version)
		file->node->pages_version = file->version;
	file->version = 0;
}

int file_write_error(struct file *file)
{
	/* Writes that a reboot took after their file was closed are the next writer's news. */
	if (file->node->lost_writes && !file->error)
		file->error = -EIO;
	file->node->lost_writes = false;
	return file->dead ? -EIO : file->error;
}

void file_note_unsynced(struct client_lane *lane, struct file *file)
{
	if (lane->boot_epoch == lane->client->boot_epoch)
		file->node->unsynced = true;
	else if (!file->error)
		file->error = -EIO;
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

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool opened(struct call *call)
{
	struct client *client = call->lane->client;
	struct attributes *attributes = &call->reply.entry.attributes;
	struct file *file = take_opened(call);
	struct node *node = call->node;
	uint64_t version = call->reply.offset, size = attributes->size;

	if (!file)
		return true;
	client_lock(client);
	node->size_in_doubt = false;
	call->attributes_changed = !same_time(attributes->ctime, node->attributes.ctime) ||
	                           !same_time(attributes->mtime, node->attributes.mtime) ||
	                           size != node->shown_size;
	call->pages_are_current =
		client->cache_mode == CACHE_AUTO && version && version == node->pages_version;
	if (call->request.flags & OPEN_TRUNCATE) {
		node->shown_size = 0;
		node->unsynced = node->lost_writes = false;
		cache_we_changed(client, node);
	} else {
		node->changed_by_us = true; /* This open drops the pages itself if it must. */
		cache_store_attributes(call->lane, node, attributes, call->asked);
		node->attributes_on_offer = true;
		file->version = version;
	}
	if (!call->pages_are_current)
		node->pages_version = 0;
	file_attach(client, file, node);
	if (!(call->request.flags & OPEN_CONTENTS) || call->reply.data.length != size ||
	    node->activity->file_count > 1)
		call->reply.data.length = 0;
	client_unlock(client);
	return true;
}

bool client_contents_are_outdated(struct call *call)
{
	struct client *client = call->lane->client;

	client_lock(client);

	bool outdated = cache_raced(client, call->asked, call->node->ino, (struct span){0});

	client_unlock(client);
	return outdated;
}

/* At the call's turn, since the writes that it waited for have changed the size. */
static bool describe_cached(struct call *call)
{
	struct client *client = call->lane->client;
	struct file_request *request = &call->request;

	client_lock(client);
	request->length = call->node->size_in_doubt ? UINT64_MAX : call->node->shown_size;
	if (call->node->shown_size > INLINE_DATA_MAX ||
	    (request->flags & (OPEN_WRITE | OPEN_TRUNCATE)))
		request->flags &= ~OPEN_CONTENTS;
	request->offset = cache_settled_notice(client, loop_now_ns(call->lane->loop));
	request->offset2 = client->cache_mode == CACHE_AUTO ? call->node->pages_version : 0;
	client_unlock(client);
	return true;
}

void client_open(struct call *call, struct node *node, uint32_t flags)
{
	struct client *client = call->lane->client;
	bool asks = client->cache_mode != CACHE_STATIC || (flags & (OPEN_WRITE | OPEN_TRUNCATE));

	call_set_node(call, OP_OPEN, node);
	call->request.flags = flags;
	client_lock(client);
	call->opened = file_new(call, flags);
	if (asks) {
		call_set_place(call);
		order_join(call, node, ALL_BYTES, flags & OPEN_TRUNCATE ? ALL_BYTES : NO_BYTES);
	} else {
		file_attach(client, call->opened, node); /* The server opens it at its first use. */
	}
	client_unlock(client);

	if (!asks) {
		call->pages_are_current = true;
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
	names_store_new_entry(call);
	if (!(call->reply.flags & CREATED))
		cache_we_changed(client, call->found);
	file_attach(client, file, call->found);
	client_unlock(client);
	return true;
}

void client_create(struct call *call, struct node *parent, const char *name, uint32_t flags,
                   uint32_t mode, uint32_t umask)
{
	call_set_node(call, OP_CREATE, parent);
	if (!call_set_name(call, name))
		return;
	call->request.flags = flags;
	call->request.mode = mode;
	call->request.umask = umask;
	call->finish = created;
	client_lock(call->lane->client);
	call->request.offset =
		cache_settled_notice(call->lane->client, loop_now_ns(call->lane->loop));
	call->opened = file_new(call, flags);
	client_unlock(call->lane->client);
	call_start(call);
}

void client_release(struct client_lane *lane, struct file *file)
{
	lock_release_file(lane, file);
	file_put(lane, file);
}
