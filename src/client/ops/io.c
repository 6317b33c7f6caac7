/* Everything on a file's bytes but reading and writing them. */
#include "client/ops/io.h"

#include <linux/falloc.h>

#include "client/ops/lock.h"
#include "client/state/held.h"

/* So that one copy does not claim its file, or a server thread, for long. */
#define COPY_MAX (64 * MIB)

struct flush_call {
	struct call call;
	uint64_t lock_owner;
};

struct fsync_call {
	struct call call;
	uint64_t writes_done; /* when it was sent */
};

/* One that changes a range of a file with no bytes of ours. */
struct change_call {
	struct call call;
	struct turn source_turn; /* a copy's: one turn is in one order */
	bool has_set_id, awaits_drops;
};

bool client_write_back_pages(struct cache_wait *wait, struct node *node)
{
	return pages_write_back(wait->lane->client, node) && cache_await_drops(wait, node, 0);
}

void client_expect_write(struct turn *turn, struct client_lane *lane, struct file *file)
{
	turn->lane = lane;
	node_lock(lane->client, file->node);
	order_join(turn, file->node, NO_BYTES, QUEUED_WRITES);
	node_unlock(lane->client, file->node);
}

static void unlocked(struct call *unlock)
{
	call_end(unlock->context, unlock->error);
}

/* A close needs no request, unless to unlock, or to learn whether a silent server has rebooted. */
static bool flush_at_turn(struct call *call)
{
	struct lock all = {.owner = container_of(call, struct flush_call, call)->lock_owner,
	                   .end = LOCK_END_OF_FILE};
	struct file *file = call->file;

	node_lock(call->lane->client, file->node);

	struct activity *activity = file->node->activity;
	bool unlocks = activity->lock_call_count || held_by(activity, all.owner, false);
	bool at_risk = (file->access & OPEN_WRITE) && file->node->unsynced && !file->error;

	node_unlock(call->lane->client, file->node);
	if (unlocks)
		client_lock_range(&(struct requester){.lane = call->lane,
		                                      .tid = call->tid,
		                                      .caller = call->request.caller,
		                                      .done = unlocked,
		                                      .context = call},
		                  file, &all, LOCK_AT_CLOSE);
	else if (at_risk && !lane_usable_paths(call->lane->net))
		return true;
	else
		call_end(call, 0);
	return false;
}

static bool flushed(struct call *call)
{
	struct file *file = call->file;

	node_lock(call->lane->client, file->node);

	int error = file->access & OPEN_WRITE ? file_write_error(file) : file->dead ? -EIO : 0;

	node_unlock(call->lane->client, file->node);
	call->error = error ? error : call->error;
	return true;
}

void client_flush(const struct requester *from, struct file *file, uint64_t lock_owner)
{
	static const struct call_type type = {
		.size = sizeof(struct flush_call), .prepare = flush_at_turn, .finish = flushed};
	struct call *call = call_new(from, &type, OP_BARRIER);

	container_of(call, struct flush_call, call)->lock_owner = lock_owner;
	call_set_file(call, file);
	call->is_barrier = file->access & OPEN_WRITE;
	node_lock(call->lane->client, file->node);
	file->closed = true;
	pages_file_used(file);
	if (file->access & OPEN_WRITE)
		order_join(&call->turn, file->node, ALL_WRITES, NO_BYTES);
	node_unlock(call->lane->client, file->node);
	call_take_turn(call);
}

bool flush_awaits_absent_server(const struct call *call)
{
	return call->state != CALL_AWAITING_TURN && !lane_usable_paths(call->lane->net);
}

static bool fsync_at_turn(struct call *call)
{
	node_lock(call->lane->client, call->file->node);
	container_of(call, struct fsync_call, call)->writes_done =
		call->file->node->activity->writes_done;
	node_unlock(call->lane->client, call->file->node);
	return true;
}

static bool synced(struct call *call)
{
	struct node *node = call->file->node;

	node_lock(call->lane->client, node);

	int error = file_write_error(call->file);

	/* An fsync speaks for the whole file, whichever descriptor the bytes went through. */
	list_for_each(other, &node->activity->files, struct file, node_link)
		if (!error && !other->closed)
			error = other->error;
	if (error)
		call->error = error;
	else if (!call->error && node->activity->writes_done ==
	                                 container_of(call, struct fsync_call, call)->writes_done)
		node->unsynced = false;
	node_unlock(call->lane->client, node);
	return true;
}

static struct call *new_fsync(const struct requester *from, const struct call_type *type,
                              bool data_only)
{
	struct call *call = call_new(from, type, OP_FSYNC);

	call->request.flags = data_only ? FSYNC_DATA_ONLY : 0;
	call->may_await_room = false; /* A second try would not report the failure again. */
	return call;
}

/* A raise of the size cannot wait for the disk, so it may have gone ahead without the lock. */
static bool conclude_fsync(struct call *call)
{
	return !cache_await_raise(call_wait_to_conclude(call), call->file->node, call->tid);
}

void client_fsync(const struct requester *from, struct file *file, bool data_only)
{
	static const struct call_type type = {.size = sizeof(struct fsync_call),
	                                      .prepare = fsync_at_turn,
	                                      .finish = synced,
	                                      .conclude = conclude_fsync};
	struct call *call = new_fsync(from, &type, data_only);

	call_set_file(call, file);
	call->is_barrier = true;
	call_join(call, file->node, ALL_WRITES, NO_BYTES);
	call_start(call);
}

void client_fsync_directory(const struct requester *from, struct node *node, bool data_only)
{
	struct call *call = new_fsync(from, &plain_call, data_only);

	call_set_node(call, node);
	call_start(call);
}

static bool conclude_loan(struct call *call)
{
	if (cache_await_raise(call_wait_to_conclude(call), call->node, call->tid))
		return false;
	call->error = -ENODATA;
	return true;
}

void client_lend_inode_lock(const struct requester *from, struct node *node)
{
	static const struct call_type type = {.size = sizeof(struct call),
	                                      .conclude = conclude_loan};
	struct call *call = call_new(from, &type, OP_REMOVEXATTR);

	call_set_node(call, node);
	call_end(call, 0);
}

static void seek_after_writes(struct cache_wait *wait)
{
	struct call *call = call_of_wait(wait);

	call_join(call, call->file->node, ALL_BYTES, NO_BYTES);
	call_start(call);
}

void client_lseek(const struct requester *from, struct file *file, uint64_t offset, uint32_t whence)
{
	struct call *call = call_new(from, &plain_call, OP_LSEEK);

	call_set_file(call, file);
	call->request.offset = offset;
	call->request.flags = whence;
	call->wait.has_inode_lock = true;
	/* The kernel does not write mappings back before it asks where the data is. */
	if (!client_write_back_pages(call_wait(call, seek_after_writes), file->node))
		seek_after_writes(&call->wait);
}

static struct file *target_of(const struct call *call)
{
	return call->file2 ? call->file2 : call->file;
}

static uint64_t end_of_change(const struct call *call)
{
	const struct file_request *request = &call->request;

	if (call->file2)
		return call->reply.length ? request->offset2 + call->reply.length : 0;
	return request->flags & FALLOC_FL_KEEP_SIZE ? 0 : request->offset + request->length;
}

static void start_change(struct call *call)
{
	struct change_call *change = container_of(call, struct change_call, call);
	struct node *node = target_of(call)->node;

	node_lock(call->lane->client, node);
	change->has_set_id = pages_has_set_id(node);
	order_join(&call->turn, node, ALL_BYTES, ALL_BYTES);
	node_unlock(call->lane->client, node);
	if (!change->has_set_id)
		call->hints = 0;
	call->wait.has_inode_lock = true;
	call_start(call);
}

static bool changed(struct call *call)
{
	struct client *client = call->lane->client;
	struct change_call *change = container_of(call, struct change_call, call);
	const struct file_request *request = &call->request;
	struct file *file = target_of(call);

	if (!call->error && call->reply.length > call->request.length)
		call->error = -EIO;
	node_lock(client, file->node);
	pages_write_ended(client, file->node, call->error ? 0 : end_of_change(call));
	if (!call->error) {
		file->node->activity->writes_done++;
		file_note_unsynced(call->lane, file);
		change->awaits_drops = pages_will_grow(client, file->node, end_of_change(call));
	}
	change->awaits_drops |= change->has_set_id;
	if (request->flags & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		change->awaits_drops |= pages_will_be_zeroed(
			client, file->node,
			(struct extent){request->offset, request->offset + request->length});
	node_unlock(client, file->node);
	if (change->has_set_id)
		cache_node_changed(client, file->node, NOTICE_ATTRIBUTES);
	return true;
}

/* The kernel drops the pages of the range by itself. */
static bool conclude_change(struct call *call)
{
	struct change_call *change = container_of(call, struct change_call, call);
	struct node *node = target_of(call)->node;
	bool awaits_drops = change->awaits_drops;

	change->awaits_drops = false;
	if (awaits_drops && cache_await_drops(call_wait_to_conclude(call), node, 0))
		return false;
	node_lock(call->lane->client, node);
	pages_grew(call->lane->client, node, end_of_change(call), call->tid);
	node_unlock(call->lane->client, node);
	return true;
}

static const struct call_type change_type = {
	.size = sizeof(struct change_call), .finish = changed, .conclude = conclude_change};

void client_fallocate(const struct requester *from, struct file *file, uint32_t mode,
                      uint64_t offset, uint64_t length)
{
	struct call *call = call_new(from, &change_type, OP_FALLOCATE);

	call_set_file(call, file);
	call->request.flags = mode;
	call->request.offset = offset;
	call->request.length = length;
	call->is_barrier = true;
	start_change(call);
}

static void source_is_written(struct post *post)
{
	struct change_call *copy = container_of(post, struct change_call, source_turn.came);

	order_leave(&copy->source_turn);
	start_change(&copy->call);
}

void client_copy(const struct requester *from, struct file *source, uint64_t source_offset,
                 struct file *target, uint64_t target_offset, uint64_t length)
{
	struct call *call = call_new(from, &change_type, OP_COPY);
	struct turn *turn = &container_of(call, struct change_call, call)->source_turn;

	call_set_file(call, source);
	call->file2 = file_get(target);
	call->request.file2 = target->id;
	call->request.offset = source_offset;
	call->request.offset2 = target_offset;
	call->request.length = MIN(length, COPY_MAX);
	/* The kernel then copies by itself, with reads and writes. */
	if (pages_copy_may_lose_stores(
		    call->lane->client, target->node,
		    (struct extent){target_offset, target_offset + call->request.length})) {
		call_end(call, -EOPNOTSUPP);
		return;
	}
	turn->lane = call->lane;
	turn->came.run = source_is_written;
	node_lock(call->lane->client, source->node);
	order_join(turn, source->node, ALL_BYTES, NO_BYTES);
	node_unlock(call->lane->client, source->node);
	if (!order_must_wait(turn))
		source_is_written(&turn->came);
}
