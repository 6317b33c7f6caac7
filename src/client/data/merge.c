/* Writing back the pages of a mapping as the bytes that differ from their twins.
 *
 * The call's data is a run of chunks, each of them some bytes and then their mask. A chunk that has
 * changed is one request, and the others are not sent. */
#include "client/cache/twins.h"
#include "client/data/write.h"

#define CHUNK_SIZE (32 * KIB)
#define CHUNK_STRIDE (CHUNK_SIZE + CHUNK_SIZE / 8)

_Static_assert(CHUNK_STRIDE <= NET_TRANSFER_MIN && NET_TRANSFER_MAX / CHUNK_SIZE <= 32,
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

	for (size_t skip = 0, index = 0; skip < pages.length; skip += CHUNK_SIZE, index++) {
		size_t length = MIN(pages.length - skip, CHUNK_SIZE);
		uint8_t *mask = mempcpy(encoded + index * CHUNK_STRIDE, pages.at + skip, length);

		for (size_t at = 0; at < length; at += TWIN_SIZE)
			twins_compare(call->file->node, call->request.offset + skip + at,
			              span_of(pages.at + skip + at, MIN(length - at, TWIN_SIZE)),
			              mask + at / 8);
		if (has_any_bit(mask, howmany(length, 8)))
			write->changed_chunks |= BIT(index);
	}
	call->request.data = span_of(call->own_data = encoded, size);
}

static bool merged(struct call *call)
{
	struct io_call *part = io_call_of(call);

	if (!call->error && call->reply.length != part->extent.end - part->extent.start)
		call->error = -EIO;
	part->moved = call->error ? 0 : call->reply.length;
	return true;
}

void merge_send(struct write_call *write)
{
	static const struct call_type type = {.size = sizeof(struct io_call), .finish = merged};
	struct io_call *whole = &write->io;
	size_t index = 0;

	io_call_begin_parts(whole);
	for (uint64_t at = whole->extent.start; at < whole->extent.end; at += CHUNK_SIZE, index++) {
		if (!(write->changed_chunks & BIT(index)))
			continue;

		size_t length = MIN(whole->extent.end - at, CHUNK_SIZE);
		struct call *part =
			io_call_new_part(whole, &type, OP_MERGE, (struct extent){at, at + length});

		part->overhead = (uint32_t)howmany(length, 8);
		part->request.data = span_of(whole->call.request.data.at + index * CHUNK_STRIDE,
		                             length + part->overhead);
		part->bulk = whole->call.bulk ? whole->call.bulk + index * CHUNK_STRIDE : NULL;
		call_start(part);
	}
	io_call_end_parts(whole);
}
