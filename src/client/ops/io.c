/* Everything on a file's bytes but writes, which write.c has. */
#include "client/ops/io.h"

#include <linux/falloc.h>

#include "client/call/order.h"
#include "client/call/split.h"
#include "client/ops/lock.h"
#include "client/state/held.h"

/* So that one copy does not hold its file, or a server thread, for long. */
#define COPY_MAX (64 * MIB)

static void start_in_order(struct call *call, struct file *file, struct extent holds)
{
	client_lock(call->lane->client);
	if (!holds.end || !cache_expect_set_id_change(call->lane->client, file->node))
		call->hints = 0;
	order_join(call, file->node, ALL_BYTES, holds);
	client_unlock(call->lane->client);
	call_start(call);
}

static bool has_read(struct call *call)
{
	split_finish(call);

	uint64_t end = call->extent.start + call->moved;

	if (!call->error && end < call->extent.end && !call->is_from_ring) {
		client_lock(call->lane->client);
		if (cache_read_met_end(call->lane->client, call->file->node,
		                       (struct extent){call->extent.start, end}, call->asked) &&
		    !call->is_direct_read)
			call->patience_ns = WAKE_NS;
		client_unlock(call->lane->client);
	}
	return true;
}

static void note_kernel_read(struct call *call)
{
	struct node *node = call->file->node;

	cache_read_began(call->lane, call->file, call->tid, call->extent);
	if (call->is_direct_read)
		return;
	cache_pages_read(node, call->extent);
	if (cache_size_asked(node, call->extent.end))
		call->size_asked_of = node;
}

void client_read(struct call *call, struct file *file, uint64_t offset, size_t length)
{
	call_set_file(call, OP_READ, file);
	call->request.offset = offset;
	call->request.length = length;
	call->extent = (struct extent){offset, offset + length};

	client_lock(call->lane->client);
	if (!call->is_from_ring)
		note_kernel_read(call);
	/* A write further on decides whether this range is a hole or past the end. */
	order_join(call, file->node, (struct extent){offset, ALL_BYTES.end}, NO_BYTES);
	client_unlock(call->lane->client);

	call->prepare = split_call;
	call->finish = has_read;
	call_start(call);
}

static int close_error(struct file *file)
{
	return file->access & OPEN_WRITE ? file_write_error(file) : file->dead ? -EIO : 0;
}

static void report_flush(struct call *call, int error)
{
	client_lock(call->lane->client);

	int write_error = close_error(call->file);

	client_unlock(call->lane->client);
	call_end(call, write_error ? write_error : error);
}

static void flush_step_done(struct call *step)
{
	report_flush(step->parent, step->error);
}

/* A close needs no request, unless to unlock, or to learn whether a silent server has rebooted. */
static bool flush_at_turn(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = call->file;

	client_lock(client);

	struct activity *activity = file->node->activity;
	bool unlocks =
		activity->lock_call_count || held_by(activity, call->request.lock.owner, false);
	bool at_risk = (file->access & OPEN_WRITE) && file->node->unsynced && !file->error;

	client_unlock(client);
	if (unlocks) {
		struct lock all = {.owner = call->request.lock.owner, .end = LOCK_END_OF_FILE};

		client_lock_range(call_new_child(call, OP_LOCK, flush_step_done), file, &all, 0);
	} else if (at_risk && !lane_usable_paths(call->lane->net)) {
		struct call *probe = call_new_child(call, OP_STATFS, flush_step_done);

		call_set_node(probe, OP_STATFS, client->root);
		call_start(probe);
	} else {
		report_flush(call, 0);
	}
	return false;
}

void client_flush(struct call *call, struct file *file, uint64_t lock_owner)
{
	call_set_file(call, OP_RELEASE, file); /* which is never sent */
	call->request.lock.owner = lock_owner;
	call->prepare = flush_at_turn;
	client_lock(call->lane->client);
	file->closed = true;
	cache_file_used(file);
	if (file->access & OPEN_WRITE)
		order_join(call, file->node, ALL_WRITES, NO_BYTES);
	client_unlock(call->lane->client);
	call_take_turn(call);
}

bool flush_awaits_absent_server(const struct call *call)
{
	return !list_is_empty(&call->children) && !lane_usable_paths(call->lane->net);
}

static bool fsync_at_turn(struct call *call)
{
	client_lock(call->lane->client);

	struct activity *activity = call->file->node->activity;

	call->writes_done = activity->writes_done;
	client_unlock(call->lane->client);
	return true;
}

/* An fsync speaks for the whole file, whichever descriptor the bytes went through. */
static int error_of_any_writer(struct file *file)
{
	int error = file_write_error(file);

	list_for_each(other, &file->node->activity->files, struct file, node_link)
		if (!error && !other->closed)
			error = other->error;
	return error;
}

static bool synced(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = call->file;

	client_lock(client);

	int error = error_of_any_writer(file);

	if (error)
		call->error = error;
	else if (!call->error && file->node->activity->writes_done == call->writes_done)
		file->node->unsynced = false;
	client_unlock(client);
	return true;
}

void client_fsync(struct call *call, struct file *file, bool data_only)
{
	call_set_file(call, OP_FSYNC, file);
	call->request.flags = data_only ? FSYNC_DATA_ONLY : 0;
	call->prepare = fsync_at_turn;
	call->finish = synced;
	client_lock(call->lane->client);
	order_join(call, file->node, ALL_WRITES, NO_BYTES);
	client_unlock(call->lane->client);
	call_start(call);
}

void client_fsync_directory(struct call *call, struct node *node, bool data_only)
{
	call_set_node(call, OP_FSYNC, node);
	call->request.flags = data_only ? FSYNC_DATA_ONLY : 0;
	call_start(call);
}

static void record_change(struct call *call, struct file *file, uint64_t least_size)
{
	client_lock(call->lane->client);
	cache_write_ended(call->lane->client, file->node, call->error ? 0 : least_size);
	if (!call->error) {
		cache_grew(call->lane->client, file->node, least_size);
		file->node->activity->writes_done++;
		file_note_unsynced(call->lane, file);
	}
	client_unlock(call->lane->client);
}

static bool allocated(struct call *call)
{
	const struct file_request *request = &call->request;

	record_change(call, call->file,
	              request->flags & FALLOC_FL_KEEP_SIZE ? 0 : request->offset + request->length);
	return true;
}

void client_fallocate(struct call *call, struct file *file, uint32_t mode, uint64_t offset,
                      uint64_t length)
{
	call_set_file(call, OP_FALLOCATE, file);
	call->request.flags = mode;
	call->request.offset = offset;
	call->request.length = length;
	call->finish = allocated;
	start_in_order(call, file, ALL_BYTES);
}

void client_lseek(struct call *call, struct file *file, uint64_t offset, uint32_t whence)
{
	call_set_file(call, OP_LSEEK, file);
	call->request.offset = offset;
	call->request.flags = whence;
	start_in_order(call, file, NO_BYTES);
}

static bool copied(struct call *call)
{
	uint64_t length = call->reply.length;

	if (!call->error && length > call->request.length)
		call->error = -EIO;
	record_change(call, call->file2, length ? call->request.offset2 + length : 0);
	return true;
}

static bool end_at_turn(struct call *call)
{
	call_end(call, 0);
	return false;
}

static void source_is_written(struct call *wait)
{
	struct call *call = wait->context;

	start_in_order(call, call->file2, ALL_BYTES);
}

void client_copy(struct call *call, struct file *from, uint64_t from_offset, struct file *to,
                 uint64_t to_offset, uint64_t length)
{
	struct call *wait = call_new(call->lane, source_is_written, call);

	call_set_file(call, OP_COPY, from);
	call->file2 = file_get(to);
	call->request.file2 = to->id;
	call->request.offset = from_offset;
	call->request.offset2 = to_offset;
	call->request.length = MIN(length, COPY_MAX);
	call->finish = copied;

	/* A call is in one order at a time, so another waits in the source's. */
	wait->request.op = OP_COPY;
	wait->prepare = end_at_turn;
	start_in_order(wait, from, NO_BYTES);
}
