/* The request and reply decoders. The first byte says whose reply the rest is. What decodes must
 * encode to the same bytes. */
#include "fuzz/fuzz.h"
#include "net/limits.h"
#include "proto/message.h"

static void require_same(struct writer *writer, struct span data, const uint8_t *bytes, size_t size)
{
	write_bytes(writer, data.at, data.length);
	REQUIRE(!writer->failed && writer->length == size && !memcmp(writer->start, bytes, size));
}

static void require_component(struct span name)
{
	REQUIRE(name.length <= FILE_NAME_MAX && strlen(name.at) == name.length);
	REQUIRE(!strchr(name.at, '/'));
}

static void read_items(struct span data)
{
	struct listed listed;
	struct notice notice;

	for (struct reader reader = reader_of(data.at, data.length);
	     listed_read(&reader, &listed);) {
		require_component(listed.name);
		REQUIRE(listed.entry.handle.length <= HANDLE_MAX);
	}
	for (struct reader reader = reader_of(data.at, data.length); notice_read(&reader, &notice);)
		require_component(notice.name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t bytes[NET_BODY_MAX];
	struct file_request request;
	struct file_reply reply;

	if (!size || size > sizeof(bytes))
		return 0;

	enum op op = data[0] % OP_COUNT;

	data++;
	size--;
	if (!request_decode(&request, data, size)) {
		struct writer writer = writer_of(bytes, sizeof(bytes));

		if (op_table[request.op].request_fields & HAS_NAME) {
			require_component(request.name);
			REQUIRE(request.name.length && strcmp(request.name.at, "..") != 0);
		}
		request_encode(&writer, &request);
		require_same(&writer, request.data, data, size);
	}
	if (!reply_decode(&reply, op, data, size)) {
		struct writer writer = writer_of(bytes, sizeof(bytes));

		reply_encode(&writer, op, &reply);
		require_same(&writer, reply.data, data, size);
	}
	read_items(span_of(data, size));
	return 0;
}
