#include "client/call/split.h"

#define PART_MIN (64 * KIB)
#define PART_MAX (256 * KIB)
#define BUSY_PATH_REQUESTS 2

static size_t part_size(const struct call *call, size_t length)
{
	size_t most = session_transfer_max(call->lane->client->session);
	size_t paths = MAX(lane_usable_paths(call->lane->net), 1);

	/* Each part of a synchronous write would wait for the disk on its own. */
	if (call->parent || (call->request.flags & (WRITE_IN_ORDER - 1)))
		return most;
	/* Other requests keep the paths busy, and small parts pay only where a processor copies
	 * them. */
	if (call->region && region_is_registered(call->region) &&
	    lane_inflight(call->lane->net) >= BUSY_PATH_REQUESTS * paths)
		return most;
	/* These would have to go one after another. */
	if (call->extends && !(call->lane->features & FEATURE_WRITE_ORDER))
		return most;
	return MIN(MIN(MAX(ROUND_UP(length / paths, POOL_UNIT), PART_MIN), PART_MAX), most);
}

/* The call has moved what lies before its first short part, and failed if that part did. */
static void part_done(struct call *part)
{
	struct call *call = part->parent;
	uint64_t reached = part->extent.start + part->moved;

	call->unsure |= part->unsure;
	call->reply.near_full |= part->reply.near_full;
	if (reached < part->extent.end && reached - call->extent.start < call->moved) {
		call->moved = reached - call->extent.start;
		call->child_error = part->error;
	}
	if (!--call->children_left)
		call_end(call, call->child_error);
}

static void start_part(struct call *call, size_t skip, size_t length)
{
	struct call *part = call_new_child(call, call->request.op, part_done);

	call_set_file(part, call->request.op, call->file);
	part->bulk = call->bulk + skip;
	part->region = call->region;
	part->request.flags = call->request.flags;
	part->request.offset = call->request.offset + skip;
	part->extent = (struct extent){part->request.offset, part->request.offset + length};
	if (call->request.op == OP_WRITE)
		part->request.data = span_of(part->bulk, length);
	else
		part->request.length = length;
	part->extends = call->extends;
	part->after = !skip ? call->after : call->extends ? part->request.offset : 0;
	part->prepare = split_call;
	part->finish = split_finish;
	call->children_left++;
	call_start(part);
}

bool split_call(struct call *call)
{
	size_t length = call->extent.end - call->request.offset;
	size_t size = call->bulk ? part_size(call, length) : length;

	if (length <= size)
		return true;
	if (call->request.flags & WRITE_APPEND) {
		call->request.data.length = (uint32_t)size; /* An append is whole, or short. */
		return true;
	}
	call->is_split = true;
	call->asked = cache_ask(call->lane);
	call->state = CALL_AWAITING_PARTS;
	call->moved = call->extent.end - call->extent.start;
	call->child_error = 0;
	call->children_left = 1;
	for (size_t skip = 0; skip < length; skip += size)
		start_part(call, skip, MIN(size, length - skip));
	if (!--call->children_left)
		call_end(call, call->child_error);
	return false;
}

static void skip_what_moved(struct call *call)
{
	struct file_request *request = &call->request;
	uint64_t length = call->extent.start + call->moved - request->offset;

	request->offset += length;
	request->data = span_of(request->data.at + length, request->data.length - length);
	if (call->bulk)
		call->bulk += length;
	call->after = 0;
}

/* It goes again from where it stopped, once no write before it is pending. */
static void await_earlier_writes(struct call *call)
{
	client_lock(call->lane->client);
	skip_what_moved(call);
	call->awaits.start = 0;
	client_unlock(call->lane->client);
	call->is_split = false;
	call->was_early = true;
	call->error = 0;
	call_take_turn(call);
}

static bool finish_write(struct call *call)
{
	struct file_request *request = &call->request;
	uint64_t written = call->reply.length;

	if (!written || written > request->data.length) {
		call->error = -EIO;
		return true;
	}
	call->moved += written;
	if (written == request->data.length || (request->flags & WRITE_APPEND))
		return true;

	/* The rest will be written, or will bring the error that stopped this part. */
	client_lock(call->lane->client);
	skip_what_moved(call);
	client_unlock(call->lane->client);
	call_dispatch(call);
	return false;
}

bool split_finish(struct call *call)
{
	struct span *data = &call->reply.data;

	if (call->error == -STATUS_EARLY && !call->parent) {
		await_earlier_writes(call);
		return false;
	}
	if (call->request.op == OP_WRITE)
		return call->error || call->is_split || finish_write(call);
	if (call->is_split) {
		*data = span_of(call->bulk, call->moved);
	} else if (!call->error) {
		call->moved = data->length;
		if (call->parent && data->at != call->bulk && data->length)
			memcpy(call->bulk, data->at, data->length);
	}
	return true;
}
