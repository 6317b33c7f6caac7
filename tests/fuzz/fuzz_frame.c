/* The frame decoder accepts only what the encoder would write, byte for byte. */
#include "fuzz/fuzz.h"
#include "net/wire/frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t again[NET_MESSAGE_MAX];
	struct writer writer = writer_of(again, sizeof(again));
	struct frame frame;

	if (frame_read(&frame, data, size))
		return 0;
	REQUIRE(frame.slot <= NET_QUEUE_DEPTH_MAX && frame.body_length <= NET_BODY_MAX);
	REQUIRE(frame.direction <= BULK_TO_CLIENT && frame.outcome < OUTCOME_COUNT);
	frame_write(&writer, &frame);
	REQUIRE(!writer.failed && writer.length == size && memcmp(again, data, size) == 0);
	return 0;
}
