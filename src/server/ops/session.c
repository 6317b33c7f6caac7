/* The two operations that concern the session as a whole. */
#include <stdlib.h>

#include "server/config/addresses.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"

/* A mount has no caller. A client can claim to be any directory's owner, so the walk allows just
 * what lookups would. */
static int descend(struct call *call, const char *name)
{
	struct object *directory = &call->node;

	if (!strcmp(name, "."))
		return 0;
	if (!strcmp(name, ".."))
		return -EINVAL;

	int error = stat_fd(directory->fd, &directory->stat);

	if (error)
		return error;
	call->request.caller =
		(struct caller){.uid = directory->stat.stx_uid, .gid = directory->stat.stx_gid};
	if ((error = act_as_caller(call)) || (error = object_child(directory, name, &call->child)))
		return error;
	if (!S_ISDIR(call->child.handle.type))
		return -ENOTDIR;
	object_remember(call->tenant->tree, directory, name, &call->child);
	object_put(directory);
	*directory = call->child;
	object_init(&call->child);
	return 0;
}

int serve_attach(struct call *call)
{
	struct writer urls = writer_of(call->room, MIN(call->room_size, INLINE_DATA_MAX));
	char *path = xstrdup(call->tenant->subdirectory), *rest = path;
	struct entry *entry = &call->reply.entry;
	struct tree *tree = call->tenant->tree;
	int error = object_find(tree, &tree->root, &call->node);

	for (const char *name; !error && (name = strsep(&rest, "/"));)
		error = *name ? descend(call, name) : 0;
	free(path);
	if (error || (error = describe(call, &call->node, LIMIT_NONE, &entry->attributes)))
		return error;
	entry->handle = handle_seal(&call->node.handle, &tree->seal, call->handle);
	entry->name_grant_ms = entry->attributes.grant_ms;
	/* Squashing can be lifted by a reload, so the groups are wanted even under all_squash. */
	call->reply.flags = identity_switches() ? ATTACH_USES_GROUPS : 0;
	identity_become_server();
	addresses_advertise(&call->server->addresses, &urls);
	call->reply.data.length = (uint32_t)urls.length;
	return 0;
}

static void collect(struct timer *pause)
{
	struct call *call = container_of(pause, struct call, pause);
	struct writer notices = writer_of(call->room, call->room_size);

	mailbox_collect(&call->tenant->mailbox, &notices, &call->reply);
	call->reply.data.length = (uint32_t)notices.length;
	call_continue(call, 0);
}

static void notices_arrived(struct post *wake)
{
	struct call *call = container_of(wake, struct call, reader.wake);
	uint64_t pause_ns = mailbox_pause_ns(&call->tenant->mailbox);

	if (pause_ns)
		timer_start(call->shift->loop, &call->pause, pause_ns);
	else
		collect(&call->pause);
}

int serve_notices(struct call *call)
{
	call->reader = (struct mailbox_reader){call->shift->loop, {.run = notices_arrived}};
	call->pause = (struct timer){.fire = collect};
	if (!mailbox_wait(&call->tenant->mailbox, call->request.offset, &call->reader))
		loop_post(call->shift->loop, &call->reader.wake);
	return UNDER_WAY;
}
