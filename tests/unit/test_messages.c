#include <sys/stat.h>

#include "net/limits.h"
#include "proto/message.h"
#include "unit/unit.h"

static const uint32_t groups[] = {7, 8, 9};
static uint8_t message[2 * INLINE_DATA_MAX];

static struct file_request full_request(enum op op)
{
	return (struct file_request){
		.op = op,
		.hints = HINT_WATCH,
		.caller = {1000, 100, 3, groups},
		.node = span_of_text("node"),
		.name = span_of_text("na\xffme"),
		.node2 = span_of_text("other"),
		.name2 = span_of_text("second"),
		.file = 1,
		.file2 = 2,
		.offset = UINT64_C(5) << 40,
		.offset2 = 4,
		.length = 5,
		.flags = 6,
		.mode = 0640,
		.umask = 022,
		.rdev = 9,
		.change = {CHANGE_MTIME, 1, 2, 3, 4, {5, 6}, {-7, 999999999}},
		.lock = {11, 12, 13, 14, LOCK_TYPE_WRITE},
		.ticket = span_of_text("ticket"),
	};
}

static struct file_reply full_reply(void)
{
	struct attributes attributes = {.ino = UINT64_MAX,
	                                .size = 1,
	                                .mode = S_IFREG | 0600,
	                                .mtime = {-1, 5},
	                                .grant_ms = 9};

	return (struct file_reply){
		.offset = 1,
		.length = 2,
		.flags = 3,
		.lock = {4, 5, 6, 7, LOCK_TYPE_READ},
		.ticket = span_of_text("ticket"),
		.entry = {span_of_text("handle"), attributes, 8},
		.parent = attributes,
		.space = {1, 2, 3, 4, 5, 6, 7},
	};
}

static size_t encode_request(uint8_t *bytes, const struct file_request *request)
{
	struct writer writer = writer_of(bytes, sizeof(message));

	request_encode(&writer, request);
	ck_assert(!writer.failed);
	return writer.length;
}

static size_t encode_reply(uint8_t *bytes, enum op op, const struct file_reply *reply)
{
	struct writer writer = writer_of(bytes, sizeof(message));

	reply_encode(&writer, op, reply);
	ck_assert(!writer.failed);
	return writer.length;
}

static int decode_named(enum op op, const char *name, size_t length)
{
	struct file_request request = full_request(op);

	request.name = span_of(name, length);
	return request_decode(&request, message, encode_request(message, &request));
}

TEST_LOOP(request_survives_the_trip_and_no_part_of_it_passes, OP_COUNT)
{
	struct file_request request = full_request(_i), decoded;
	size_t length = encode_request(message, &request);
	uint8_t again[sizeof(message)];

	ck_assert_int_eq(request_decode(&decoded, message, length), 0);
	ck_assert_uint_eq(encode_request(again, &decoded), length);
	ck_assert_mem_eq(again, message, length);
	for (size_t cut = 0; cut < length; cut++)
		ck_assert_int_eq(request_decode(&decoded, message, cut), -EPROTO);
	ck_assert_int_eq(request_decode(&decoded, message, length + 1),
	                 op_table[_i].request_fields & HAS_DATA ? 0 : -EPROTO);
}

TEST_LOOP(reply_survives_the_trip_and_no_part_of_it_passes, OP_COUNT)
{
	struct file_reply reply = full_reply(), decoded;
	size_t length = encode_reply(message, _i, &reply);
	uint8_t again[sizeof(message)];

	ck_assert_int_eq(reply_decode(&decoded, _i, message, length), 0);
	ck_assert_uint_eq(encode_reply(again, _i, &decoded), length);
	ck_assert_mem_eq(again, message, length);
	for (size_t cut = 0; cut < length; cut++)
		ck_assert_int_eq(reply_decode(&decoded, _i, message, cut), -EPROTO);
}

TEST(layout_on_the_wire_never_changes)
{
	static const char wanted[] = "\x0a\0"
				     "\1\0"
				     "\xe8\3\0\0"
				     "\x64\0\0\0"
				     "\0\0\0\0"
				     "\1\0h"
				     "\2\0ab";
	struct file_request request = {.op = OP_UNLINK,
	                               .hints = HINT_WATCH,
	                               .caller = {1000, 100},
	                               .node = span_of_text("h"),
	                               .name = span_of_text("ab")};

	ck_assert_uint_eq(encode_request(message, &request), sizeof(wanted));
	ck_assert_mem_eq(message, wanted, sizeof(wanted));
	ck_assert_int_eq(OP_TEST_LOCK, 30);
}

TEST(times_before_1970_and_large_offsets_keep_their_values)
{
	struct file_request request = full_request(OP_SETATTR), decoded;

	ck_assert_int_eq(request_decode(&decoded, message, encode_request(message, &request)), 0);
	ck_assert_int_eq(decoded.change.mtime.tv_sec, -7);
	ck_assert_int_eq(decoded.change.mtime.tv_nsec, 999999999);
	ck_assert_uint_eq(caller_group(&decoded.caller, 2), le32toh(9));
	request = full_request(OP_READ);
	ck_assert_int_eq(request_decode(&decoded, message, encode_request(message, &request)), 0);
	ck_assert_uint_eq(decoded.offset, UINT64_C(5) << 40);
}

TEST(name_is_one_component)
{
	char longest[FILE_NAME_MAX + 1];

	memset(longest, 'x', sizeof(longest));
	ck_assert_int_eq(decode_named(OP_LOOKUP, "...", 3), 0);
	ck_assert_int_eq(decode_named(OP_LOOKUP, longest, FILE_NAME_MAX), 0);
	ck_assert_int_eq(decode_named(OP_LOOKUP, longest, sizeof(longest)), -ENAMETOOLONG);
	ck_assert_int_eq(decode_named(OP_LOOKUP, "", 0), -EINVAL);
	ck_assert_int_eq(decode_named(OP_LOOKUP, ".", 1), -EINVAL);
	ck_assert_int_eq(decode_named(OP_LOOKUP, "..", 2), -EINVAL);
	ck_assert_int_eq(decode_named(OP_GETATTR, "..", 2), -EINVAL);
	ck_assert_int_eq(decode_named(OP_LOOKUP, "a/b", 3), -EINVAL);
	ck_assert_int_eq(decode_named(OP_LOOKUP, "..\0b", 4), -EINVAL);
	ck_assert_int_eq(decode_named(OP_GETXATTR, "user.a/b", 8), 0);
}

TEST(unknown_operation_is_told_apart_from_garbage)
{
	struct file_request request;

	ck_assert_int_eq(request_decode(&request, "\xff\0\0\0", 4), -ENOSYS);
}

TEST(largest_request_and_kept_reply_fit_their_room)
{
	static const char filler[GROUPS_MAX * sizeof(uint32_t)];

	for (enum op op = 0; op < OP_COUNT; op++) {
		struct file_request request = full_request(op);
		struct file_reply reply = full_reply();

		request.caller = (struct caller){0, 0, GROUPS_MAX, filler};
		request.node = request.node2 = reply.entry.handle = span_of(filler, HANDLE_MAX);
		request.name = request.name2 = span_of(filler, FILE_NAME_MAX);
		request.ticket = reply.ticket = span_of(filler, TICKET_MAX);
		ck_assert_uint_le(encode_request(message, &request), REQUEST_HEAD_MAX);
		ck_assert_uint_le(encode_reply(message, op, &reply), NET_KEPT_MAX);
	}
	ck_assert_uint_le(REQUEST_HEAD_MAX + INLINE_DATA_MAX, NET_BODY_MAX);
}

TEST(append_and_truncation_are_never_redone)
{
	ck_assert(request_traits(&(struct file_request){.op = OP_WRITE}) & OP_REDOABLE);
	ck_assert_uint_eq(
		request_traits(&(struct file_request){.op = OP_WRITE, .flags = WRITE_APPEND}),
		OP_KEPT | OP_MODIFIES | OP_WRITES);
	ck_assert_uint_eq(
		request_traits(&(struct file_request){.op = OP_OPEN, .flags = OPEN_TRUNCATE}),
		OP_KEPT | OP_MODIFIES);
}

TEST(listing_takes_whole_names_only)
{
	static const char handle[HANDLE_MAX];
	struct listed listed = {.next_offset = 5,
	                        .name = span_of_text("name"),
	                        .has_entry = true,
	                        .entry = full_reply().entry};
	struct writer writer = writer_of(message, sizeof(message));

	listed.entry.handle = span_of(handle, sizeof(handle));
	ck_assert(listed_write(&writer, &listed));

	size_t size = writer.length;

	writer = writer_of(message, 2 * size - 1);
	ck_assert(listed_write(&writer, &listed));
	ck_assert(!listed_write(&writer, &listed));
	ck_assert_uint_eq(writer.length, size);

	struct reader reader = reader_of(message, writer.length);

	ck_assert(listed_read(&reader, &listed));
	ck_assert_str_eq(listed.name.at, "name");
	ck_assert(!listed_read(&reader, &listed) && !reader.failed);
}

TEST(notice_of_an_unknown_kind_is_malformed)
{
	struct writer writer = writer_of(message, sizeof(message));
	struct notice notice = {.kind = NOTICE_KIND_COUNT};

	ck_assert(notice_write(&writer, &notice));

	struct reader reader = reader_of(message, writer.length);

	ck_assert(!notice_read(&reader, &notice) && reader.failed);
}
