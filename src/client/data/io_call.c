#include "client/data/io_call.h"

#define PART_MIN (64 * KIB)
#define PART_MAX (256 * KIB)
#define BUSY_PATH_REQUESTS 2
#define WRITE_WAITS (WRITE_APPEND | WRITE_SYNC_DATA | WRITE_SYNC_ALL)

static const struct call_type part_type = {.size = sizeof(struct io_call),
                                           .prepare = io_call_split,
                                           .amend = io_call_add_order,
                                           .finish = io_call_finish,
                                           .own_status = STATUS_EARLY,
                                           .cuts_to_size = true};

static bool is_write(const struct call *call)
{
	return op_table[call->request.op].traits & OP_WRITES;
}

void io_call_init(struct io_call *io, struct file *file, uint64_t offset, size_t length)
{
	call_set_file(&io->call, file);
	io->call.request.offset = offset;
	io->extent = (struct extent){offset, offset + length};
}

static size_t part_size(const struct call *call, size_t length)
{
	size_t most = session_transfer_max(call->lane->client->session);
	size_t paths = MAX(lane_usable_paths(call->lane->net), 1);

	/* Each part of a synchronous write would wait for the disk on its own. */
	if (call->parent || (call->request.flags & WRITE_WAITS))
		return most;
	/* Other requests keep the paths busy, and small parts pay only where a processor copies
	 * them. */
	if (call->region && region_is_registered(call->region) &&
	    lane_inflight(call->lane->net) >= BUSY_PATH_REQUESTS * paths)
		return most;
	return MIN(MIN(MAX(ROUND_UP(length / paths, POOL_UNIT), PART_MIN), PART_MAX), most);
}

/* The call has moved what lies before its first short part, and failed if that part did. */
static void part_done(struct call *call)
{
	struct io_call *part = io_call_of(call), *whole = io_call_of(call->parent);
	uint64_t reached = part->extent.start + part->moved;

	whole->call.is_unsure |= call->is_unsure;
	whole->call.reply.signs |= call->reply.signs;
	if (reached < part->extent.end && reached - whole->extent.start < whole->moved) {
		whole->moved = reached - whole->extent.start;
		whole->call.child_error = call->error;
	}
	io_call_end_parts(whole);
}

void io_call_begin_parts(struct io_call *io)
{
	struct call *call = &io->call;

	io->is_split = true;
	io->moved = io->extent.end - io->extent.start;
	io->parts_left = 1;
	call->asked = cache_ask(call->lane);
	call->state = CALL_AWAITING_CHILDREN;
	call->child_error = 0;
}

struct call *io_call_new_part(struct io_call *io, const struct call_type *type, enum op op,
                              struct extent extent)
{
	struct call *part = call_new_child(&io->call, type, op, part_done);

	io_call_init(io_call_of(part), io->call.file, extent.start, extent.end - extent.start);
	io->parts_left++;
	return part;
}

void io_call_end_parts(struct io_call *io)
{
	if (!--io->parts_left)
		call_end(&io->call, io->call.child_error);
}

static void start_part(struct call *call, size_t skip, size_t length)
{
	uint64_t offset = call->request.offset + skip;
	struct call *part = io_call_new_part(io_call_of(call), &part_type, call->request.op,
	                                     (struct extent){offset, offset + length});

	part->bulk = call->bulk + skip;
	part->region = call->region;
	part->request.flags = call->request.flags;
	if (is_write(call))
		part->request.data = span_of(part->bulk, length);
	else
		part->request.length = length;
	part->turn.extends = call->turn.extends;
	part->turn.after = !skip ? call->turn.after : call->turn.extends ? offset : 0;
	call_start(part);
}

bool io_call_split(struct call *call)
{
	struct io_call *io = io_call_of(call);
	size_t length = io->extent.end - call->request.offset;
	size_t size = call->bulk ? part_size(call, length) : length;

	io->is_split = false;
	if (length <= size)
		return true;
	if (call->request.flags & WRITE_APPEND) {
		call->request.data.length = (uint32_t)size; /* An append is whole, or short. */
		return true;
	}
	io_call_begin_parts(io);
	for (size_t skip = 0; skip < length; skip += size)
		start_part(call, skip, MIN(size, length - skip));
	io_call_end_parts(io);
	return false;
}

bool io_call_add_order(struct call *call)
{
	uint64_t gap = call->request.offset - call->turn.after;

	call->request.flags &= WRITE_WAITS;
	if (!call->turn.after)
		return true;
	call->request.flags |= WRITE_IN_ORDER | (uint32_t)gap << WRITE_GAP_SHIFT;
	if (gap <= UINT32_MAX >> WRITE_GAP_SHIFT)
		return true;
	/* The server cannot be told what to wait for, so we must wait. */
	call_end(call, -STATUS_EARLY);
	return false;
}

/* With `awaits_all`, it goes again only once no write before it is pending. */
static void send_the_rest(struct io_call *io, bool awaits_all)
{
	struct call *call = &io->call;
	struct file_request *request = &call->request;
	uint64_t length = io->extent.start + io->moved - request->offset;

	request->offset += length;
	request->data = span_of(request->data.at + length, request->data.length - length);
	if (call->bulk)
		call->bulk += length;
	node_lock(call->lane->client, call->file->node);
	call->turn.after = 0;
	if (awaits_all)
		call->turn.awaits.start = 0;
	node_unlock(call->lane->client, call->file->node);
	io->was_early |= awaits_all;
	call->error = 0;
	call_take_turn(call);
}

static bool finish_write(struct io_call *io)
{
	struct call *call = &io->call;
	uint64_t written = call->reply.length;

	if (!written || written > call->request.data.length) {
		call->error = -EIO;
		return true;
	}
	io->moved += written;
	if (written == call->request.data.length || (call->request.flags & WRITE_APPEND))
		return true;
	/* The rest will be written, or will bring the error that stopped this part. */
	send_the_rest(io, false);
	return false;
}

bool io_call_finish(struct call *call)
{
	struct io_call *io = io_call_of(call);
	struct span *data = &call->reply.data;

	if (call->error == -STATUS_EARLY && !is_write(call))
		call->error = -EIO;
	if (call->error == -STATUS_EARLY && !call->parent) {
		send_the_rest(io, true);
		return false;
	}
	if (is_write(call))
		return call->error || io->is_split || finish_write(io);
	if (io->is_split) {
		*data = span_of(call->bulk, io->moved);
	} else if (!call->error) {
		io->moved = data->length;
		if (call->parent && data->at != call->bulk && data->length)
			memcpy(call->bulk, data->at, data->length);
	}
	return true;
}
