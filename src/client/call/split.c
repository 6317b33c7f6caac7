#include "client/call/split.h"

#include "client/state/state.h"

#define PIECE_MIN (64 * KIB)
#define PIECE_MAX (256 * KIB)

static size_t piece_size(const struct call *call, size_t length)
{
	size_t most = session_transfer_max(call->lane->client->session);
	size_t paths = MAX(lane_usable_paths(call->lane->net), 1);

	/* Each piece of a synchronous write would wait for the disk on its own. */
	if (call->parent || call->request.flags)
		return most;
	return MIN(MIN(MAX(ROUND_UP(length / paths, POOL_UNIT), PIECE_MIN), PIECE_MAX), most);
}

/* The call has moved what lies before its first short piece, and failed if that piece did. */
static void piece_done(struct call *piece)
{
	struct call *call = piece->parent;
	uint64_t reached = piece->extent.start + piece->moved;

	call->unsure |= piece->unsure;
	if (reached < piece->extent.end && reached - call->extent.start < call->moved) {
		call->moved = reached - call->extent.start;
		call->helper_error = piece->error;
	}
	if (!--call->helpers_left)
		call_end(call, call->helper_error);
}

static void start_piece(struct call *call, size_t skip, size_t length)
{
	struct call *piece = call_new_child(call, call->request.op, piece_done);

	call_set_file(piece, call->request.op, call->file);
	piece->bulk = call->bulk + skip;
	piece->request.flags = call->request.flags;
	piece->request.offset = call->request.offset + skip;
	piece->extent = (struct extent){piece->request.offset, piece->request.offset + length};
	if (call->request.op == OP_WRITE)
		piece->request.data = span_of(piece->bulk, length);
	else
		piece->request.length = length;
	piece->prepare = pieces_cut;
	piece->finish = pieces_tally;
	call->helpers_left++;
	call_start(piece);
}

bool pieces_cut(struct call *call)
{
	size_t length = call->extent.end - call->request.offset;
	size_t size = call->bulk ? piece_size(call, length) : length;

	if (length <= size)
		return true;
	if (call->request.flags & WRITE_APPEND) {
		call->request.data.length = (uint32_t)size; /* An append is whole, or short. */
		return true;
	}
	call->is_split = true;
	call->state = CALL_AWAITING_PIECES;
	call->moved = call->extent.end - call->extent.start;
	call->helper_error = 0;
	call->helpers_left = 1;
	for (size_t skip = 0; skip < length; skip += size)
		start_piece(call, skip, MIN(size, length - skip));
	if (!--call->helpers_left)
		call_end(call, call->helper_error);
	return false;
}

static bool tally_write(struct call *call)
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
	request->offset += written;
	request->data = span_of(request->data.at + written, request->data.length - written);
	if (call->bulk)
		call->bulk += written;
	call_dispatch(call);
	return false;
}

bool pieces_tally(struct call *call)
{
	struct span *data = &call->reply.data;

	if (call->request.op == OP_WRITE)
		return call->error || call->is_split || tally_write(call);
	if (call->is_split) {
		*data = span_of(call->bulk, call->moved);
	} else if (!call->error) {
		call->moved = data->length;
		if (call->parent && data->at != call->bulk && data->length)
			memcpy(call->bulk, data->at, data->length);
	}
	return true;
}
