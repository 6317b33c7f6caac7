/* The operations that concern the session as a whole. */
#include <stdlib.h>

#include "server/config/addresses.h"
#include "server/ops/common.h"
#include "server/ops/internal.h"

/* A mount has no caller. A client can claim to be any directory's owner, so the walk allows just
 * what lookups would. */
static int descend(struct server_op *op, const char *name)
{
	struct object *directory = &op->node;

	if (!strcmp(name, "."))
		return 0;
	if (!strcmp(name, ".."))
		return -EINVAL;

	int error = stat_fd(directory->fd, &directory->stat);

	if (error)
		return error;
	op->request.caller =
		(struct caller){.uid = directory->stat.stx_uid, .gid = directory->stat.stx_gid};
	if ((error = act_as_caller(op)) || (error = object_child(directory, name, &op->child)))
		return error;
	if (!S_ISDIR(op->child.handle.type))
		return -ENOTDIR;
	object_remember(op->session->export, directory, name, &op->child);
	object_put(directory);
	*directory = op->child;
	object_init(&op->child);
	return 0;
}

int serve_attach(struct server_op *op)
{
	struct writer urls = writer_of(op->room, MIN(op->room_size, INLINE_DATA_MAX));
	char *path = xstrdup(op->session->subdirectory), *rest = path;
	struct entry *entry = &op->reply.entry;
	struct export *export = op->session->export;
	int error = object_find(export, &export->root, &op->node);

	for (const char *name; !error && (name = strsep(&rest, "/"));)
		error = *name ? descend(op, name) : 0;
	free(path);
	if (error || (error = describe(op, &op->node, LIMIT_NONE, &entry->attributes)))
		return error;
	entry->handle = handle_seal(&op->node.handle, &export->seal, op->handle);
	entry->name_grant_ms = entry->attributes.grant_ms;
	/* Squashing can be lifted by a reload, so the groups are wanted even under all_squash. */
	op->reply.flags = (credentials_switches() ? ATTACH_USES_GROUPS : 0) |
	                  server_session_rights_flags(op->session);
	credentials_become_server();
	addresses_advertise(op->io_thread->addresses, &urls);
	op->reply.data.length = (uint32_t)urls.length;
	return 0;
}

static void end_pause(struct timer *pause)
{
	struct server_op *op = container_of(pause, struct server_op, pause);

	notice_queue_end_pause(op->session->subscriber.queue, &op->reader);
}

static void notices_arrived(struct post *wake)
{
	struct server_op *op = container_of(wake, struct server_op, reader.wake);
	struct notice_queue *queue = op->session->subscriber.queue;
	struct writer notices = writer_of(op->room, op->room_size);
	uint64_t pause_ns = notice_queue_pause(queue, &op->reader, op->sessions->subscribers.count);

	if (pause_ns) {
		timer_start(op->io_thread->loop, &op->pause, pause_ns);
		return;
	}
	timer_stop(op->io_thread->loop, &op->pause);
	notice_queue_collect(queue, op->request.op == OP_RECALLS, &notices, &op->reply);
	op->reply.flags |= server_session_rights_flags(op->session);
	op->reply.data.length = (uint32_t)notices.length;
	op_continue(op, 0);
}

int serve_notices(struct server_op *op)
{
	const struct file_request *request = &op->request;
	bool is_awaited = request->op == OP_RECALLS;

	op->reader = (struct notice_queue_reader){op->io_thread->loop, {.run = notices_arrived}};
	op->pause = (struct timer){.fire = end_pause};
	if (!notice_queue_wait(op->session->subscriber.queue, request->last_notice,
	                       is_awaited ? request->dropped : request->last_notice, is_awaited,
	                       &op->reader))
		loop_post(op->io_thread->loop, &op->reader.wake);
	return UNDER_WAY;
}

int serve_exports(struct server_op *op)
{
	struct server_session *session = op->session;
	struct writer list = writer_of(op->room, op->room_size);

	pthread_mutex_lock(&op->sessions->export_table_mutex);

	const struct settings *settings = op->sessions->export_table->settings;

	for (uint64_t i = op->request.offset; i < settings->export_count && !list.failed; i++) {
		const struct access_rule *rule = settings_find_access_rule(
			&settings->exports[i], &session->key, &session->addresses[0]);

		if (!rule)
			continue;
		write_u8(&list, rights_flags(&rule->rights));
		write_text(&list, settings->exports[i].name);
		if (list.failed)
			op->reply.offset = i;
		else
			op->reply.data.length = (uint32_t)list.length;
	}
	pthread_mutex_unlock(&op->sessions->export_table_mutex);
	return 0;
}
