#include "net/wire/frame.h"
#include "unit.h"

/* clang-format off */
static const uint8_t request[] = {
	6, 0, 3, 0,             /* type, credits */
	2, 1, 1, 3,             /* slot, direction, flags */
	9, 0, 0, 0, 0, 0, 0, 1, /* sequence */
	2, 0, 0, 0,             /* attempt */
	0, 0, 1, 0,             /* bulk length */
	8, 7, 6, 5, 4, 3, 2, 1, /* address */
	5, 0, 0, 0,             /* key */
	'h', 'i',
};
/* clang-format on */

TEST(request_has_the_documented_layout)
{
	uint8_t bytes[sizeof(request)];
	struct writer writer = writer_of(bytes, sizeof(bytes));
	struct frame frame;

	ck_assert_int_eq(frame_read(&frame, request, sizeof(request)), 0);
	ck_assert(frame.type == FRAME_REQUEST && frame.credits == 3 && frame.slot == 258);
	ck_assert(frame.direction == BULK_TO_SERVER && frame.flags == (FRAME_KEEP | FRAME_REDO));
	ck_assert(frame.sequence == 0x0100000000000009 && frame.attempt == 2);
	ck_assert(frame.bulk_length == 65536 && frame.buffer.address == 0x0102030405060708);
	ck_assert(frame.buffer.key == 5 && frame.body_length == 2);
	frame_write(&writer, &frame);
	ck_assert_uint_eq(writer.length, sizeof(request));
	ck_assert_mem_eq(bytes, request, sizeof(request));
}

TEST(header_cut_short_is_refused)
{
	struct frame frame;

	for (size_t length = 0; length < sizeof(request) - 2; length++)
		ck_assert_int_eq(frame_read(&frame, request, length), -EPROTO);
}

TEST(field_out_of_range_is_refused)
{
	static const uint8_t changes[][2] = {
		{0, 0}, {0, FRAME_TYPE_END}, {1, 1},  {5, 4},  {6, 3}, {6, 0},
		{7, 4}, {15, 0x80},          {16, 0}, {22, 0},
	};
	uint8_t bytes[sizeof(request)];
	struct frame frame;

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		memcpy(bytes, request, sizeof(bytes));
		bytes[changes[i][0]] = changes[i][1];
		ck_assert_msg(frame_read(&frame, bytes, sizeof(bytes)) == -EPROTO, "change %zu", i);
	}
}

TEST(body_is_limited)
{
	static const uint8_t ping[NET_MESSAGE_MAX] = {FRAME_PING};
	struct frame frame;

	ck_assert_int_eq(frame_read(&frame, ping, 4 + NET_BODY_MAX), 0);
	ck_assert_int_eq(frame_read(&frame, ping, 4 + NET_BODY_MAX + 1), -EPROTO);
}
