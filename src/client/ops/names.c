#include "client/ops/names.h"

#include <linux/fs.h>

#include "client/cache/names.h"
#include "client/cache/pages.h"
#include "client/cache/retries.h"
#include "client/ops/attributes.h"
#include "client/ops/pins.h"
#include "client/ops/refresh.h"

/* A probe can need the top directory, whose lock the lookup's caller may have. */
#define LINKS_PATIENCE_NS (100 * NS_PER_MS)

static struct entry_call *entry_of(struct call *call)
{
	return container_of(call, struct entry_call, call);
}

bool entry_conclude(struct call *call)
{
	struct entry_call *entry = entry_of(call);

	/* A notice about the name may have come and gone meanwhile. */
	if (call->has_waited)
		call->reply.entry.name_grant_ms = 0;
	return attributes_conclude(call, entry->node,
	                           entry->is_forced ? SHOW_FORCED : SHOW_GUARDED);
}

void entry_fini(struct call *call)
{
	if (!call->is_delivered && call_found(call))
		node_forget(call->lane->client, node_number(call_found(call)), 1);
}

/* Returns NULL if the call has ended already. */
static struct call *new_on_name(const struct requester *from, const struct call_type *type,
                                enum op op, struct node *parent, const char *name)
{
	struct call *call = call_new(from, type, op);

	call_set_node(call, parent);
	call->is_barrier = op_table[op].traits & OP_MODIFIES;
	return call_set_name(call, name) ? call : NULL;
}

static bool looked_up(struct call *call)
{
	struct client *client = call->lane->client;
	struct entry *entry = &call->reply.entry;
	struct span name = call->request.name;
	bool may_cache = retries_note_lookup(client, call->tid, call->node, name,
	                                     call->error ? 0 : entry->attributes.ino);

	if (!call->error) {
		entry->name_grant_ms = may_cache ? entry->name_grant_ms : 0;
		entry_of(call)->node =
			names_store_entry(client, call->node, name, entry, call->asked, &call->tid);
	} else if (call->error == -ENOENT) {
		entry->name_grant_ms = names_store_missing(
			client, call->node, name,
			may_cache && (call->reply.signs & SIGN_MISSING_GRANTED), call->asked);
	} else if (!client->kernel_skips_checks &&
	           (entry_of(call)->node =
	                    retries_defer_error(client, call->tid, call->request.caller.uid,
	                                        call->node, name, call->error))) {
		*entry = (struct entry){.attributes = cache_attributes(client, call_found(call))};
		call->child_error = call->error;
		call->error = 0;
	}
	return true;
}

/* A directory that stands in for an error has no grant, so that the kernel asks about it. A link
 * may be about to be removed: see cache/links.c. */
static bool conclude_lookup(struct call *call)
{
	if (call->child_error)
		return true;
	if (call->reply.entry.attributes.nlink > 1 &&
	    cache_await_rights(call_wait_to_conclude(call), call_found(call),
	                       call->asked.at_ns + LINKS_PATIENCE_NS))
		return false;
	return entry_conclude(call);
}

void client_lookup(const struct requester *from, struct node *parent, const char *name)
{
	static const struct call_type type = {.size = sizeof(struct entry_call),
	                                      .finish = looked_up,
	                                      .conclude = conclude_lookup,
	                                      .fini = entry_fini};
	struct call *call = new_on_name(from, &type, OP_LOOKUP, parent, name);

	if (!call)
		return;
	if (retries_are_expected(call->lane->client, call->tid))
		call->hints |= HINT_LAST_TRY;
	call_start(call);
}

static void store_changed_directory(struct call *call)
{
	names_we_changed(call->lane->client, call->node, call->request.name, &call->reply.parent,
	                 call->asked);
}

void entry_store_new(struct call *call)
{
	struct client *client = call->lane->client;

	names_we_made(client, call->node, call->request.name);
	entry_of(call)->node = names_store_entry(client, call->node, call->request.name,
	                                         &call->reply.entry, call->asked, NULL);
	store_changed_directory(call);
}

/* A link's source has no name left. If a cached name led to it, the kernel's retry finds the file
 * that has replaced it. */
static bool links_replaced_file(const struct call *call)
{
	struct client *client = call->lane->client;

	return call->error == -ENOENT && call->node2 &&
	       (!pages_open_count(client, call->node2) || !retries_are_expected(client, call->tid));
}

static bool made_name(struct call *call)
{
	if (links_replaced_file(call))
		call->error = -ESTALE;

	if (call->error)
		return true;
	/* The other node is that of a link, whose new count is no sign of another's change. */
	if (call->node2) {
		entry_of(call)->is_forced = true;
		cache_store_attributes(call->lane->client, call->node2,
		                       &call->reply.entry.attributes, call->asked, FROM_OUR_CHANGE);
	}
	entry_store_new(call);
	return true;
}

static const struct call_type make_type = {.size = sizeof(struct entry_call),
                                           .finish = made_name,
                                           .conclude = entry_conclude,
                                           .fini = entry_fini};

static void make(const struct requester *from, enum op op, struct node *parent, const char *name,
                 uint32_t mode, uint32_t umask, uint64_t rdev)
{
	struct call *call = new_on_name(from, &make_type, op, parent, name);

	if (!call)
		return;
	call->request.mode = mode;
	call->request.umask = umask;
	call->request.rdev = rdev;
	call_start(call);
}

void client_mknod(const struct requester *from, struct node *parent, const char *name,
                  uint32_t mode, uint32_t umask, uint64_t rdev)
{
	make(from, OP_MKNOD, parent, name, mode, umask, rdev);
}

void client_mkdir(const struct requester *from, struct node *parent, const char *name,
                  uint32_t mode, uint32_t umask)
{
	make(from, OP_MKDIR, parent, name, mode, umask, 0);
}

void client_symlink(const struct requester *from, struct node *parent, const char *name,
                    const char *target)
{
	struct call *call = new_on_name(from, &make_type, OP_SYMLINK, parent, name);

	if (!call)
		return;
	call->request.data = span_of_text(target);
	if (call->request.data.length > SYMLINK_TARGET_MAX)
		call_end(call, -ENAMETOOLONG);
	else
		call_start(call);
}

void client_link(const struct requester *from, struct node *node, struct node *parent,
                 const char *name)
{
	struct call *call = new_on_name(from, &make_type, OP_LINK, parent, name);

	if (!call)
		return;
	call_set_node2(call, node);
	call_join(call, node, ALL_BYTES, NO_BYTES);
	call_start(call);
}

static bool begin_removal(struct call *call, struct node *parent, struct span name)
{
	struct client *client = call->lane->client;

	cache_removal_began(client, parent, name, call->tid);

	struct node *doomed =
		client->cache_mode == CACHE_LOOSE ? node_at(client, parent, name) : NULL;
	bool goes_on = !doomed || open_files_first(call, doomed);

	node_put(client, doomed);
	return goes_on;
}

static bool conclude_removal(struct call *call)
{
	cache_removal_ends(call->lane->client,
	                   call->request.op == OP_RENAME ? call->node2 : call->node, call->tid);
	return true;
}

static bool prepare_removal(struct call *call)
{
	return begin_removal(call, call->node, call->request.name);
}

static bool removed_name(struct call *call)
{
	struct client *client = call->lane->client;

	if (!call->error) {
		pins_note_removal(client, call->node, call->request.name);
		names_we_removed(client, call->node, call->request.name);
		store_changed_directory(call);
	} else if (call->error == -ENOENT) {
		names_changed(client, call->node, call->request.name);
	}
	return !call->error || conclude_removal(call);
}

static void remove_name(const struct requester *from, enum op op, struct node *parent,
                        const char *name)
{
	static const struct call_type type = {.size = sizeof(struct call),
	                                      .prepare = prepare_removal,
	                                      .finish = removed_name,
	                                      .conclude = conclude_removal};
	struct call *call = new_on_name(from, &type, op, parent, name);

	if (!call)
		return;
	call_check_path(call);
	call_start(call);
}

void client_unlink(const struct requester *from, struct node *parent, const char *name)
{
	remove_name(from, OP_UNLINK, parent, name);
}

void client_rmdir(const struct requester *from, struct node *parent, const char *name)
{
	remove_name(from, OP_RMDIR, parent, name);
}

static bool prepare_rename(struct call *call)
{
	return begin_removal(call, call->node2, call->request.name2);
}

static bool renamed(struct call *call)
{
	const struct file_request *request = &call->request;
	struct client *client = call->lane->client;

	if (call->error)
		return conclude_removal(call);
	if (!(request->flags & RENAME_EXCHANGE))
		pins_note_removal(client, call->node2, request->name2);
	names_we_renamed(client, call->node, request->name, call->node2, request->name2,
	                 request->flags & RENAME_EXCHANGE, call->asked);
	store_changed_directory(call);
	return true;
}

void client_rename(const struct requester *from, struct node *parent, const char *name,
                   struct node *new_parent, const char *new_name, uint32_t flags)
{
	static const struct call_type type = {.size = sizeof(struct call),
	                                      .prepare = prepare_rename,
	                                      .finish = renamed,
	                                      .conclude = conclude_removal};
	struct call *call = new_on_name(from, &type, OP_RENAME, parent, name);

	if (!call || !call_set_name2(call, new_name))
		return;

	struct node *source = node_at(from->lane->client, parent, call->request.name);

	call_set_node2(call, new_parent);
	call->request.flags = flags;
	/* Others must not find a file under its new name before its bytes are there. */
	if (source)
		call_join(call, source, ALL_BYTES, NO_BYTES);
	node_put(from->lane->client, source);
	call_check_path(call);
	call_start(call);
}
