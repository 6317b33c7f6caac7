#include "client/ops/names.h"

#include <linux/fs.h>
#include <sys/stat.h>

#include "client/cache/retries.h"
#include "client/call/order.h"
#include "client/ops/holds.h"
#include "client/ops/refresh.h"

static bool begin_on_name(struct call *call, enum op op, struct node *parent, const char *name,
                          bool (*finish)(struct call *))
{
	call_set_node(call, op, parent);
	if (!call_set_name(call, name))
		return false;
	call->finish = finish;
	return true;
}

static void store_entry(struct call *call)
{
	call->found = cache_store_entry(call->lane, call->node, call->request.name,
	                                &call->reply.entry, call->asked);
	if (cache_size_must_wait(call->found))
		call->awaited = call->found;
}

static bool looked_up(struct call *call)
{
	struct client *client = call->lane->client;
	struct entry *entry = &call->reply.entry;
	struct span name = call->request.name;

	client_lock(client);
	retries_note_lookup(client, call->tid, call->node, name, call->error ? NULL : entry,
	                    call->asked);
	if (!call->error)
		store_entry(call);
	else if (call->error == -ENOENT)
		entry->name_grant_ms =
			cache_name_is_missing(call->lane, call->node, name, call->asked);
	else if (!client->kernel_skips_checks &&
	         (call->found = retries_defer_error(client, call->tid, call->request.caller.uid,
	                                            call->node, name, call->error, entry)))
		call->error = 0;
	client_unlock(client);
	return true;
}

void client_lookup(struct call *call, struct node *parent, const char *name)
{
	if (begin_on_name(call, OP_LOOKUP, parent, name, looked_up))
		call_start(call);
}

static bool got_attributes(struct call *call)
{
	struct client *client = call->lane->client;
	struct attributes *attributes = &call->reply.entry.attributes;
	uint64_t size = attributes->size;

	if (call->error == -ESTALE && call->request.op == OP_GETATTR) {
		client_lock(client);
		call->error = cache_describe_removed(client, call->node, attributes) ? 0 : -ESTALE;
		client_unlock(client);
		return true;
	}
	if (call->error)
		return true;
	if ((attributes->mode & S_IFMT) != call->node->type) {
		call->error = -EIO;
		return true;
	}
	client_lock(client);
	if (call->request.change.bits & CHANGE_SIZE) {
		call->node->unsynced &= size > 0;
		call->node->lost_writes &= size > 0;
	}
	if (call->request.op == OP_SETATTR)
		cache_set_attributes(call->lane, call->node, attributes, call->asked,
		                     call->request.change.bits);
	else
		cache_got_attributes(call->lane, call->node, attributes, call->asked);
	if (cache_size_must_wait(call->node) || (call->request.change.bits & CHANGE_SIZE))
		call->awaited = call->node;
	/* A truncation holds up the writing back of pages, which the extension may be waiting for.
	 */
	if (call->request.change.bits & CHANGE_SIZE)
		call->patience_ns = LATE_WAKE_NS;
	client_unlock(client);
	return true;
}

void client_getattr(struct call *call, struct node *node)
{
	struct client *client = call->lane->client;

	call_set_node(call, OP_GETATTR, node);
	client_lock(client);

	int error = retries_take_error(client, call->tid, call->request.caller.uid, node);
	bool is_answered =
		error || cache_offer_attributes(call->lane, node, &call->reply.entry.attributes);

	if (!is_answered) {
		call->finish = got_attributes;
		call->size_asked_of = cache_size_asked(node, UINT64_MAX) ? node : NULL;
		call_set_place(call);
		order_join(call, node, ALL_BYTES, NO_BYTES);
	}
	client_unlock(client);
	if (is_answered)
		call_end(call, error);
	else
		call_start(call);
}

static void set_attributes_if_open(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	client_lock(call->lane->client);

	bool is_open = cache_open_count(call->node);

	client_unlock(call->lane->client);
	call->finish = got_attributes;
	call->checks = 0;
	if (is_open)
		call_dispatch(call);
	else
		call_end(call, -ESTALE);
}

/* The kernel names the descriptor only of a truncation, and gives fchmod no second try. So nothing
 * is refused while the node is open. But close() does not wait for the release, so allow for one.
 */
static bool set_attributes_by_name(struct call *call)
{
	client_lock(call->lane->client);

	bool waits = call->error == -ESTALE && cache_open_count(call->node);

	client_unlock(call->lane->client);
	if (!waits)
		return got_attributes(call);
	call->timer.fire = set_attributes_if_open;
	timer_start(call->lane->loop, &call->timer, WAKE_NS);
	return false;
}

static bool may_have_come_by_name(const struct node *node)
{
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (!file->closed)
				return false;
	return (S_ISREG(node->type) || S_ISDIR(node->type)) && node->parent;
}

void client_setattr(struct call *call, struct node *node, struct file *file,
                    const struct change *change)
{
	call_set_node(call, OP_SETATTR, node);
	if (file)
		call_set_file(call, OP_SETATTR, file);
	call->request.change = *change;
	call->prepare = open_files_first;
	call->finish = got_attributes;
	client_lock(call->lane->client);
	call_set_place(call);
	if (change->bits & CHANGE_SIZE ? !file : may_have_come_by_name(node))
		call_check_names(call);
	if (call->checks && !(change->bits & CHANGE_SIZE))
		call->finish = set_attributes_by_name;
	order_join(call, node, ALL_BYTES, change->bits & CHANGE_SIZE ? ALL_BYTES : NO_BYTES);
	client_unlock(call->lane->client);
	call_start(call);
}

static bool read_link(struct call *call)
{
	struct span target = call->reply.data;

	if (!call->error && (!target.length || target.length > SYMLINK_TARGET_MAX ||
	                     memchr(target.at, '\0', target.length)))
		call->error = -EIO;
	client_lock(call->lane->client);
	cache_accessed(call->node);
	client_unlock(call->lane->client);
	return true;
}

void client_readlink(struct call *call, struct node *node)
{
	call_set_node(call, OP_READLINK, node);
	call->finish = read_link;
	call_start(call);
}

void client_statfs(struct call *call, struct node *node)
{
	call_set_node(call, OP_STATFS, node);
	call_start(call);
}

void client_access(struct call *call, struct node *node, uint32_t mode)
{
	call_set_node(call, OP_ACCESS, node);
	call->request.flags = mode;
	call_start(call);
}

void client_quota(struct call *call, struct node *node)
{
	call_set_node(call, OP_QUOTA, node);
	call_start(call);
}

static void store_changed_directory(struct call *call)
{
	cache_we_changed_name(call->lane, call->node, call->request.name, &call->reply.parent,
	                      call->asked);
}

void names_store_new_entry(struct call *call)
{
	cache_we_made(call->lane->client, call->node, call->request.name);
	store_entry(call);
	store_changed_directory(call);
}

static bool made_name(struct call *call)
{
	if (call->error)
		return true;
	client_lock(call->lane->client);
	names_store_new_entry(call);
	if (call->request.op == OP_LINK)
		cache_we_changed(call->lane->client, call->node2);
	client_unlock(call->lane->client);
	return true;
}

static void make(struct call *call, enum op op, struct node *parent, const char *name,
                 uint32_t mode, uint32_t umask)
{
	call->request.mode = mode;
	call->request.umask = umask;
	if (begin_on_name(call, op, parent, name, made_name))
		call_start(call);
}

void client_mknod(struct call *call, struct node *parent, const char *name, uint32_t mode,
                  uint32_t umask, uint64_t rdev)
{
	call->request.rdev = rdev;
	make(call, OP_MKNOD, parent, name, mode, umask);
}

void client_mkdir(struct call *call, struct node *parent, const char *name, uint32_t mode,
                  uint32_t umask)
{
	make(call, OP_MKDIR, parent, name, mode, umask);
}

void client_symlink(struct call *call, struct node *parent, const char *name, const char *target)
{
	call->request.data = span_of_text(target);
	if (call->request.data.length > SYMLINK_TARGET_MAX)
		call_end(call, -ENAMETOOLONG);
	else
		make(call, OP_SYMLINK, parent, name, 0, 0);
}

void client_link(struct call *call, struct node *node, struct node *parent, const char *name)
{
	call_set_node2(call, node);
	if (begin_on_name(call, OP_LINK, parent, name, made_name))
		call_start_after_writes(call, node);
}

static bool removed_name(struct call *call)
{
	struct client *client = call->lane->client;

	client_lock(client);
	if (!call->error) {
		holds_note_removal(client, cache_object_at(client, call->node, call->request.name));
		cache_we_removed(client, call->node, call->request.name);
		store_changed_directory(call);
	} else if (call->error == -ENOENT) {
		cache_name_changed(client, call->node, call->request.name);
	}
	client_unlock(client);
	return true;
}

static void remove_name(struct call *call, enum op op, struct node *parent, const char *name)
{
	if (!begin_on_name(call, op, parent, name, removed_name))
		return;
	client_lock(call->lane->client);
	call_check_names(call);
	client_unlock(call->lane->client);
	call_start(call);
}

void client_unlink(struct call *call, struct node *parent, const char *name)
{
	call->prepare = open_files_first;
	remove_name(call, OP_UNLINK, parent, name);
}

void client_rmdir(struct call *call, struct node *parent, const char *name)
{
	remove_name(call, OP_RMDIR, parent, name);
}

static bool renamed(struct call *call)
{
	const struct file_request *request = &call->request;
	struct client *client = call->lane->client;

	if (call->error)
		return true;
	client_lock(client);
	if (!(request->flags & RENAME_EXCHANGE))
		holds_note_removal(client, cache_object_at(client, call->node2, request->name2));
	cache_we_renamed(client, call->node, request->name, call->node2, request->name2,
	                 request->flags & RENAME_EXCHANGE, call->asked);
	store_changed_directory(call);
	client_unlock(client);
	return true;
}

void client_rename(struct call *call, struct node *parent, const char *name,
                   struct node *new_parent, const char *new_name, uint32_t flags)
{
	struct client *client = call->lane->client;

	call_set_node2(call, new_parent);
	call->request.flags = flags;
	call->prepare = open_files_first;
	if (!call_set_name2(call, new_name) ||
	    !begin_on_name(call, OP_RENAME, parent, name, renamed))
		return;

	/* Others must not find a file under its new name before its bytes are there. */
	client_lock(client);

	struct node *source = cache_object_at(client, parent, call->request.name);

	if (source)
		order_join(call, source, ALL_BYTES, NO_BYTES);
	call_check_names(call);
	client_unlock(client);
	call_start(call);
}
