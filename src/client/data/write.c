/* Writes, and answering them before the server has. */
#include "client/data/write.h"

/* For each lane. Past either bound a writer waits, until enough earlier writes have ended. */
#define BEHIND_BYTES_MAX (8 * MIB)
#define BEHIND_COUNT_MAX 128
/* A write that leaves so large a hole may be past the most that the server's files can hold. */
#define FAR_BEYOND_END (1024 * MIB)
/* Small writes that come this close together are a stream. */
#define STREAM_GAP_NS (20 * NS_PER_MS)
/* A write through the cache may have its last page locked until it is answered, and nothing says
 * whether it has. So it waits for a drop of its pages for only this long. */
#define LOCKED_PAGE_NS (40 * NS_PER_MS)

static size_t length_of(const struct write_call *write)
{
	return write->io.extent.end - write->io.extent.start;
}

/* Returns false if a page has been read meanwhile that the write makes wrong. */
static bool note_answer(struct write_call *write)
{
	struct call *call = &write->io.call;
	struct client *client = call->lane->client;
	struct node *node = call->file->node;

	node_lock(client, node);

	bool may_answer = write->route == WRITE_ROUND_CACHE
	                          ? !pages_overlap(node, write->io.extent)
	                          : !pages_must_drop_before(client, node, write->io.extent.end);

	if (may_answer)
		pages_grew(client, node, write->io.extent.end, call->tid);
	node_unlock(client, node);
	return may_answer;
}

static void answer_what_fits(struct client_lane *lane)
{
	size_t bytes_max = MIN(BEHIND_BYTES_MAX, pool_size(lane->pool) / 2);

	for (struct write_call *write;
	     (write = list_first(&lane->unanswered, struct write_call, unanswered_link));) {
		struct call *call = &write->io.call;

		if (lane->behind_count >= BEHIND_COUNT_MAX ||
		    lane->behind_bytes + length_of(write) > bytes_max || lane->client->closing)
			break;
		list_remove(&write->unanswered_link);
		if (call->is_cancelled || !note_answer(write))
			continue;
		write->is_behind = true;
		lane->behind_count++;
		lane->behind_bytes += length_of(write);
		lane->client->behind_bytes += length_of(write);
		call->reply.offset = write->io.extent.start;
		call->reply.length = length_of(write);
		call_answer_early(call);
	}
}

/* Small writes that come in a stream wait a moment, to share a request. The first goes at once. */
static bool defer_if_streaming(struct write_call *write)
{
	struct call *call = &write->io.call;
	struct file *file = call->file;
	uint64_t now_ns = loop_now_ns(call->lane->loop);

	if (call->bulk || call->turn.is_deferred || write->io.was_early || write->io.moved ||
	    !(write->is_behind || list_is_linked(&write->unanswered_link)) || !file->is_buffered)
		return false;
	node_lock(call->lane->client, file->node);

	bool defers = call->turn.is_deferred =
		file->written_ns + STREAM_GAP_NS > now_ns && !file->node->activity->blocked_count;

	file->written_ns = now_ns;
	node_unlock(call->lane->client, file->node);
	if (defers)
		call_send_with_next(call);
	return defers;
}

static bool write_at_turn(struct call *call)
{
	struct write_call *write = write_of(call);
	bool continues = write->flags & WRITE_CONTINUES;
	int error = 0;

	/* If the writes that it waited for have failed, it would leave zeros in their place. */
	if (write->io.was_early || continues) {
		node_lock(call->lane->client, call->file->node);
		error = call->file->error;
		if (continues && !call->turn.after && !write->io.moved &&
		    pages_server_size(call->file->node) < write->io.extent.start)
			error = -EIO;
		node_unlock(call->lane->client, call->file->node);
	}
	if (error)
		call_end(call, error);
	else if (write->route == WRITE_FROM_MAPPING)
		merge_send(write);
	else
		return !defer_if_streaming(write) && io_call_split(call);
	return false;
}

/* With the node's lock held. For an append, the kernel believes that it went to its own end. */
static void drop_wrong_pages(struct write_call *write, struct extent written)
{
	struct call *call = &write->io.call;
	uint64_t believed = write->io.extent.start;
	struct extent wrong =
		extent_union(written, (struct extent){believed, believed + write->io.moved});
	bool drops =
		write->route == WRITE_FROM_RING ||
		(write->route == WRITE_ROUND_CACHE && pages_overlap(call->file->node, wrong)) ||
		(write->route == WRITE_THROUGH_CACHE && believed != written.start);

	if (drops)
		pages_drop_written(call->lane->client, call->file->node,
		                   write->route == WRITE_FROM_RING ? written : wrong);
	if (drops && write->route == WRITE_ROUND_CACHE)
		call->wait.has_inode_lock |=
			pages_will_grow(call->lane->client, call->file->node, written.end);
	write->must_await_drops |= drops;
}

/* The kernel keeps the pages. Dropping them behind a stream makes writing a fifth faster, and
 * reading it back three times as slow. */
static void record_outcome(struct write_call *write)
{
	struct call *call = &write->io.call;
	struct client *client = call->lane->client;
	struct file *file = call->file;
	uint64_t moved = write->io.moved;

	if (!(call->request.flags & WRITE_APPEND))
		call->reply.offset = write->io.extent.start;
	call->reply.length = moved;

	struct extent written = {call->reply.offset, call->reply.offset + moved};

	node_lock(client, file->node);
	/* A merge extends the file only as far as it has changed it. */
	pages_write_ended(client, file->node,
	                  moved && write->route != WRITE_FROM_MAPPING ? written.end : 0);
	file->near_full = (call->reply.signs & SIGN_NEAR_FULL) || call->error == -ENOSPC ||
	                  call->error == -EDQUOT;
	file->node->activity->writes_done++;
	if (moved && !(call->request.flags & (WRITE_SYNC_DATA | WRITE_SYNC_ALL)))
		file_note_unsynced(call->lane, file);
	if (moved && !write->is_behind)
		drop_wrong_pages(write, written);
	if (call->error && write->is_behind && !file->error)
		file->error = call->error;
	node_unlock(client, file->node);
	/* The kernel has bytes that the server lacks, or a mode that it may have changed. */
	if (call->error && write->route != WRITE_FROM_RING)
		cache_node_changed(client, file->node, NOTICE_CONTENTS);
	else if (write->has_set_id)
		cache_node_changed(client, file->node, NOTICE_ATTRIBUTES);
}

static void end_behind(struct write_call *write)
{
	struct client_lane *lane = write->io.call.lane;
	struct client *client = lane->client;

	if (client->closing) {
		client_lock(client);
		client->lost_bytes += length_of(write) - write->io.moved;
		client_unlock(client);
	}
	lane->behind_count--;
	lane->behind_bytes -= length_of(write);
	client->behind_bytes -= length_of(write);
	if (client->closing)
		client_announce_change(client);
	answer_what_fits(lane);
}

static bool written(struct call *call)
{
	struct write_call *write = write_of(call);

	if (!call->turn.node) /* It was refused at once, or is empty. */
		return true;
	if (!io_call_finish(call))
		return false;
	record_outcome(write);
	list_remove(&write->unanswered_link);
	if (write->is_behind)
		end_behind(write);
	/* The kernel marks mapped pages clean whatever length we report. */
	else if (write->io.moved && !call->is_cancelled && write->route != WRITE_FROM_MAPPING)
		call->error = 0;
	return true;
}

/* Returns false if a read has brought a tail that the new size would pass. */
static bool note_growth(struct write_call *write, bool may_wait)
{
	struct call *call = &write->io.call;
	struct client *client = call->lane->client;
	struct node *node = call->file->node;
	uint64_t end = write->io.extent.start + write->io.moved;

	node_lock(client, node);

	bool grows = !may_wait || !pages_must_drop_before(client, node, end);

	if (grows)
		pages_grew(client, node, end, call->tid);
	node_unlock(client, node);
	return grows;
}

static bool conclude_write(struct call *call)
{
	struct write_call *write = write_of(call);
	uint64_t now_ns = loop_now_ns(call->lane->loop);
	bool is_timed = write->route == WRITE_THROUGH_CACHE;

	if (write->is_behind || write->route == WRITE_FROM_MAPPING || !write->io.moved)
		return true;
	if (!call->has_waited)
		write->deadline_ns = is_timed ? now_ns + LOCKED_PAGE_NS : UINT64_MAX;
	for (bool waits = write->must_await_drops && !call->has_waited;; waits = true) {
		if (waits && cache_await_drops(call_wait_to_conclude(call), call->file->node,
		                               is_timed ? write->deadline_ns - now_ns : 0))
			return false;
		if (write->route == WRITE_FROM_RING ||
		    note_growth(write, now_ns < write->deadline_ns))
			return true;
	}
}

/* With the node's lock held. */
static void join_order(struct write_call *write, struct file *file)
{
	struct call *call = &write->io.call;
	struct node *node = file->node;
	uint64_t offset = call->request.offset;
	bool crossed = pages_write_began(call->lane->client, file, write->route, call->tid, offset,
	                                 call->request.data);

	write->has_set_id = pages_has_set_id(node);
	write->must_await_drops = crossed || write->has_set_id;
	if (!write->has_set_id)
		call->hints = 0;
	if (write->route == WRITE_THROUGH_CACHE)
		call->hints |= HINT_WATCH;
	if (write->route == WRITE_FROM_MAPPING)
		merge_encode(write);
	call->turn.writer = file;
	call->turn.may_be_behind = write->flags == WRITE_BEHIND && !call->request.flags &&
	                           !write->must_await_drops && !file->near_full &&
	                           offset <= pages_server_size(node) + FAR_BEYOND_END;
	if (call->request.flags & WRITE_APPEND)
		order_join(&call->turn, node, ALL_BYTES, ALL_BYTES);
	else
		order_join_write(&call->turn, file, write->io.extent);
}

void client_write(const struct requester *from, struct file *file, uint64_t offset,
                  struct io_bytes bytes, enum write_route route, uint32_t flags)
{
	static const struct call_type type = {.size = sizeof(struct write_call),
	                                      .prepare = write_at_turn,
	                                      .amend = io_call_add_order,
	                                      .gather = batch_gather,
	                                      .finish = written,
	                                      .conclude = conclude_write,
	                                      .own_status = STATUS_EARLY,
	                                      .cuts_to_size = true};
	struct call *call = call_new(from, &type, OP_WRITE);
	struct write_call *write = write_of(call);
	struct client_lane *lane = call->lane;

	io_call_init(&write->io, file, offset, bytes.length);
	write->route = route;
	write->flags = flags & (WRITE_BEHIND | WRITE_CONTINUES);
	/* Asynchronous direct I/O keeps the inode's lock only if it extends the file. */
	call->wait.has_inode_lock =
		route == WRITE_THROUGH_CACHE ||
		(route == WRITE_ROUND_CACHE && (flags & (WRITE_BEHIND | WRITE_APPEND)));
	call->request.flags = flags & ~write->flags;
	call->request.data = span_of(bytes.at, bytes.length);
	call->may_await_room =
		!(flags & WRITE_APPEND); /* It may fail after the bytes were taken. */
	if (bytes.is_pooled) {
		call->memory = call->bulk = bytes.at;
		call->memory_size = bytes.length;
	} else if (bytes.region && bytes.length > INLINE_DATA_MAX) {
		call->region = bytes.region;
		call->bulk = bytes.at;
	}
	node_lock(lane->client, file->node);

	int error = offset > (uint64_t)INT64_MAX - bytes.length ? -EFBIG : file_write_error(file);

	if (!error && bytes.length)
		join_order(write, file);
	node_unlock(lane->client, file->node);
	if (error || !bytes.length) {
		call_end(call, error);
		return;
	}
	if (route == WRITE_FROM_MAPPING)
		call_free_memory(call);
	if (call->turn.may_be_behind)
		list_append(&lane->unanswered, &write->unanswered_link);
	call_start(call);
	answer_what_fits(lane);
}
