/* Writes, and answering them before the server has. */
#include "client/call/order.h"
#include "client/call/split.h"
#include "client/ops/io.h"

/* For each lane. Past either bound a writer waits, until enough earlier writes have ended. */
#define BEHIND_BYTES_MAX (8 * MIB)
#define BEHIND_COUNT_MAX 128
/* A write that leaves so large a hole may be past the most that the server's files can hold. */
#define FAR_BEYOND_END (1024 * MIB)
/* Small writes that come this close together are a stream. */
#define STREAM_GAP_NS (20 * NS_PER_MS)

static size_t length_of(const struct call *call)
{
	return call->extent.end - call->extent.start;
}

static void answer_what_fits(struct client_lane *lane)
{
	size_t bytes_max = MIN(BEHIND_BYTES_MAX, pool_size(lane->pool) / 2);

	for (struct call *call; (call = list_first(&lane->unanswered, struct call, behind_link));) {
		if (lane->behind_count >= BEHIND_COUNT_MAX ||
		    lane->behind_bytes + length_of(call) > bytes_max || lane->client->closing)
			break;
		list_remove(&call->behind_link);
		if (call->cancelled)
			continue;
		call->is_behind = true;
		lane->behind_count++;
		lane->behind_bytes += length_of(call);
		lane->client->behind_bytes += length_of(call);

		client_lock(lane->client);
		cache_grew(lane->client, call->file->node, call->extent.end);
		client_unlock(lane->client);
		call->reply.offset = call->extent.start;
		call->reply.length = length_of(call);
		call_answer_early(call);
	}
}

/* With the client's lock held. */
static void update_pages(struct call *call, struct extent believed, struct extent written)
{
	struct file *file = call->file;
	bool goes_round =
		call->crossed_read || (file->direct && (call->request.flags & WRITE_APPEND));

	if (call->is_from_ring) {
		if (cache_ring_wrote(call->lane->client, file->node, written))
			call->awaited = file->node;
	} else if (!goes_round && believed.start == written.start) {
		cache_grew(call->lane->client, file->node, believed.end);
	} else if (cache_wrote_round(call->lane->client, file->node, believed, written)) {
		call->awaited = file->node;
		/* Through the cache, the writer may hold the last page locked until it has our
		 * answer. */
		call->patience_ns = file->direct ? 0 : call->crossed_read ? WAKE_NS : 1;
	}
}

/* The kernel keeps the pages. Dropping them behind a stream makes writing a fifth faster, and
 * reading it back three times as slow. */
static void record_outcome(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = call->file;
	struct node *node = file->node;
	bool appends = call->request.flags & WRITE_APPEND;
	uint64_t start = appends ? call->reply.offset : call->extent.start;
	struct extent written = {start, start + call->moved};
	struct extent believed = {call->extent.start, call->extent.start + call->moved};

	client_lock(client);
	cache_write_ended(client, node, call->moved ? written.end : 0);
	file->near_full = call->reply.near_full || call->error == -ENOSPC || call->error == -EDQUOT;
	node->activity->writes_done++;
	if (call->moved && !(call->request.flags & (WRITE_SYNC_DATA | WRITE_SYNC_ALL)))
		file_note_unsynced(call->lane, file);
	if (call->moved && !call->is_behind && (!call->cancelled || call->is_from_ring))
		update_pages(call, believed, written);
	if (call->error && call->is_behind) {
		file->error = file->error ? file->error : call->error;
		client->lost_bytes += client->closing ? length_of(call) - call->moved : 0;
		cache_node_changed(client, node, INVALIDATE_PAGES);
	}
	client_unlock(client);
}

static void pages_are_dropped(struct call *wait)
{
	struct call *call = wait->context;

	if (call) {
		call->page_wait = NULL;
		call->crossed_read = false;
		list_append(&call->lane->unanswered, &call->behind_link);
		answer_what_fits(call->lane);
	}
	call_end(wait, 0);
}

/* With the client's lock held. The write is sent meanwhile, since a read that waits for it may hold
 * a page. And the wait is short, since the writer itself may hold one. */
static void answer_once_pages_are_dropped(struct call *call)
{
	struct call *wait = call->page_wait = call_new(call->lane, NULL, call);

	call_set_node(wait, OP_WRITE, call->file->node); /* which is never sent */
	if (!call_wait(wait, wait->node, WAKE_NS, pages_are_dropped))
		call_resume(wait, pages_are_dropped);
}

/* Small writes that come in a stream wait a moment, to share a request. The first goes at once. */
static bool defer_if_streaming(struct call *call)
{
	struct client_lane *lane = call->lane;
	struct file *file = call->file;
	uint64_t now_ns = loop_now_ns(lane->loop);

	if (call->bulk || call->hints || call->was_deferred || call->was_early || call->moved ||
	    !(call->is_behind || list_is_linked(&call->behind_link)) || !file->is_buffered ||
	    !(lane->features & FEATURE_WRITE_BATCH))
		return false;
	client_lock(lane->client);
	call->was_deferred =
		file->written_ns + STREAM_GAP_NS > now_ns && !file->node->activity->blocked_count;
	file->written_ns = now_ns;
	client_unlock(lane->client);
	if (!call->was_deferred)
		return false;
	call_send_with_next(call);
	return true;
}

static bool write_at_turn(struct call *call)
{
	int error = 0;

	/* If the writes that it waited for have failed, it would leave zeros in their place. */
	if (call->was_early || call->continues) {
		client_lock(call->lane->client);
		error = call->file->error;
		if (call->continues && !call->after && !call->moved &&
		    cache_server_size(call->file->node) < call->extent.start)
			error = -EIO;
		client_unlock(call->lane->client);
	}
	if (error)
		call_end(call, error);
	return !error && !defer_if_streaming(call) && split_call(call);
}

static bool written(struct call *call)
{
	struct client_lane *lane = call->lane;

	if (!split_finish(call))
		return false;
	if (call->page_wait)
		call->page_wait->context = NULL;
	record_outcome(call);
	list_remove(&call->behind_link);
	if (call->is_behind) {
		lane->behind_count--;
		lane->behind_bytes -= length_of(call);
		lane->client->behind_bytes -= length_of(call);
		if (lane->client->closing)
			client_announce_change(lane->client);
		answer_what_fits(lane);
		return true;
	}
	if (!(call->request.flags & WRITE_APPEND))
		call->reply.offset = call->extent.start;
	call->reply.length = call->moved;
	if (call->moved && !call->cancelled && !call->must_be_whole)
		call->error = 0;
	return true;
}

static void note_kernel_write(struct call *call, uint32_t flags)
{
	const char *bytes = call->request.data.at;

	/* A mapped page is not dropped until it is written, and appends are seen to later. */
	call->crossed_read = cache_write_began(
		call->lane->client, call->file, call->tid,
		flags & (WRITE_WHOLE | WRITE_APPEND) ? NO_BYTES : call->extent, bytes);
	if (flags & WRITE_WHOLE)
		cache_patch_pages(call->file->node, call->extent, (char *)bytes);
}

void client_write(struct call *call, struct file *file, uint64_t offset, struct span data,
                  bool in_pool, uint32_t flags)
{
	struct client_lane *lane = call->lane;
	struct client *client = lane->client;

	call_set_file(call, OP_WRITE, file);
	call->request.offset = offset;
	call->request.data = data;
	call->request.flags = flags & ~(WRITE_BEHIND | WRITE_WHOLE);
	call->must_be_whole = flags & WRITE_WHOLE;
	call->extent = (struct extent){offset, offset + data.length};
	if (in_pool) {
		call->memory = call->bulk = (char *)data.at;
		call->memory_size = data.length;
	}

	client_lock(client);

	int error = offset > (uint64_t)INT64_MAX - data.length ? -EFBIG : file_write_error(file);

	if (!error && data.length) {
		if (!cache_expect_set_id_change(client, file->node))
			call->hints = 0;
		if (call->is_from_ring)
			cache_ring_write_began(client, file->node);
		else
			note_kernel_write(call, flags);
		/* This writer holds no page, so it can wait until they have been dropped. */
		if (file->near_full || (call->crossed_read && file->bypasses))
			flags &= ~WRITE_BEHIND;
		if (offset > cache_server_size(file->node) + FAR_BEYOND_END)
			flags &= ~WRITE_BEHIND;
		if (flags & WRITE_APPEND)
			order_join(call, file->node, ALL_BYTES, ALL_BYTES);
		else
			order_join_write(call, flags == WRITE_BEHIND);
		if (flags == WRITE_BEHIND && call->crossed_read)
			answer_once_pages_are_dropped(call);
	}
	client_unlock(client);
	if (error || !data.length) {
		call_end(call, error);
		return;
	}
	call->prepare = write_at_turn;
	call->finish = written;
	if (flags == WRITE_BEHIND && !call->crossed_read)
		list_append(&lane->unanswered, &call->behind_link);
	call_start(call);
	answer_what_fits(lane);
}
