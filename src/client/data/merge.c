/* Writing back the pages of a mapping as the bytes that differ from their twins.
 *
 * The call's data is a run of chunks, as OP_MERGE takes them. Those with no change are not sent. */
#include "client/cache/twins.h"
#include "client/data/write.h"

#define PART_CHUNKS_MAX 8

_Static_assert(MERGE_CHUNK_STRIDE <= NET_TRANSFER_MIN && NET_TRANSFER_MAX / MERGE_CHUNK_SIZE <= 32,
               "a chunk fits in any message, and has a bit of its own");

static bool has_any_bit(const uint8_t *mask, size_t size)
{
	return mask[0] || memcmp(mask, mask + 1, size - 1) != 0;
}

void merge_encode(struct write_call *write)
{
	struct call *call = &write->io.call;
	struct span pages = call->request.data;
	size_t size = pages.length + howmany(pages.length, 8);
	char *encoded = xmalloc(size);

	for (size_t skip = 0, index = 0; skip < pages.length; skip += MERGE_CHUNK_SIZE, index++) {
		size_t length = MIN(pages.length - skip, MERGE_CHUNK_SIZE);
		uint8_t *mask =
			mempcpy(encoded + index * MERGE_CHUNK_STRIDE, pages.at + skip, length);

		for (size_t at = 0; at < length; at += TWIN_SIZE)
			twins_compare(call->file->node, call->request.offset + skip + at,
			              span_of(pages.at + skip + at, MIN(length - at, TWIN_SIZE)),
			              mask + at / 8);
		if (has_any_bit(mask, howmany(length, 8)))
			write->changed_chunks |= BIT(index);
	}
	call->request.data = span_of(call->own_data = encoded, size);
}

static size_t transfer_max(const struct call *call)
{
	return session_transfer_max(call->lane->client->session);
}

static void send_chunks(struct io_call *whole, uint64_t chunks);

static bool cut_to_size(struct call *call)
{
	if (call->request.data.length <= transfer_max(call))
		return true;
	send_chunks(io_call_of(call), UINT32_MAX);
	return false;
}

static bool merged(struct call *call)
{
	struct io_call *part = io_call_of(call);

	if (part->is_split)
		return true;
	if (!call->error && call->reply.length != part->extent.end - part->extent.start)
		call->error = -EIO;
	part->moved = call->error ? 0 : call->reply.length;
	return true;
}

static void start_part(struct io_call *whole, size_t first, size_t count)
{
	static const struct call_type type = {.size = sizeof(struct io_call),
	                                      .prepare = cut_to_size,
	                                      .finish = merged,
	                                      .cuts_to_size = true};
	uint64_t offset = whole->extent.start + first * MERGE_CHUNK_SIZE;
	size_t length = MIN(whole->extent.end - offset, count * MERGE_CHUNK_SIZE);
	size_t skip = first * MERGE_CHUNK_STRIDE;
	struct call *part =
		io_call_new_part(whole, &type, OP_MERGE, (struct extent){offset, offset + length});

	part->overhead = (uint32_t)howmany(length, 8);
	part->request.data = span_of(whole->call.request.data.at + skip, length + part->overhead);
	part->bulk = whole->call.bulk ? whole->call.bulk + skip : NULL;
	call_start(part);
}

/* Neighbours among the chunks that have a bit share a request. */
static void send_chunks(struct io_call *whole, uint64_t chunks)
{
	size_t total = howmany(whole->extent.end - whole->extent.start, MERGE_CHUNK_SIZE);
	size_t most = MIN(transfer_max(&whole->call) / MERGE_CHUNK_STRIDE, PART_CHUNKS_MAX);

	io_call_begin_parts(whole);
	for (size_t first = 0, count; first < total; first += MAX(count, 1)) {
		for (count = 0; count < most && (chunks >> (first + count) & 1);)
			count++;
		if (count)
			start_part(whole, first, count);
	}
	io_call_end_parts(whole);
}

void merge_send(struct write_call *write)
{
	send_chunks(&write->io, write->changed_chunks);
}
