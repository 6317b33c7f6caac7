/* The client against a server that has the key and gets its replies wrong. */
#include <sys/stat.h>

#include "client/ops/attributes.h"
#include "client/ops/directory.h"
#include "client/ops/io.h"
#include "client/ops/lock.h"
#include "client/ops/names.h"
#include "client/ops/open.h"
#include "client/ops/xattrs.h"
#include "unit/mock_server.h"
#include "unit/unit.h"
#include "util/log.h"

static struct client *client;
static struct node *node;
static struct file *file;
static char bytes[MIB];
static struct file_reply lie;

static void look_up(const struct requester *from)
{
	client_lookup(from, client->root, "file");
}
static void open_it(const struct requester *from)
{
	client_open(from, node, OPEN_READ | OPEN_WRITE);
}
static void get_attributes(const struct requester *from)
{
	client_getattr(from, node, false);
}
static void read_link(const struct requester *from)
{
	client_readlink(from, node);
}
static void get_xattr(const struct requester *from)
{
	client_getxattr(from, node, "user.a", 10);
}
static void read_small(const struct requester *from)
{
	client_read(from, file, 0, (struct io_bytes){.length = 10}, READ_FOR_CACHE);
}
static void read_large(const struct requester *from)
{
	client_read(from, file, 0, (struct io_bytes){.length = MIB}, READ_FOR_CACHE);
}
static void write_small(const struct requester *from)
{
	client_write(from, file, 0, (struct io_bytes){.at = bytes, .length = 10},
	             WRITE_THROUGH_CACHE, 0);
}
static void write_large(const struct requester *from)
{
	client_write(from, file, 0, (struct io_bytes){.at = bytes, .length = MIB},
	             WRITE_THROUGH_CACHE, 0);
}
static void write_behind(const struct requester *from)
{
	client_write(from, file, 0, (struct io_bytes){.at = bytes, .length = 10},
	             WRITE_THROUGH_CACHE, WRITE_BEHIND);
}
static void copy(const struct requester *from)
{
	client_copy(from, file, 0, file, MIB, MIB);
}
static void flush(const struct requester *from)
{
	client_flush(from, file, 1);
}
static void test_lock(const struct requester *from)
{
	client_test_lock(from, file, &(struct lock){.type = LOCK_TYPE_READ});
}
static void create(const struct requester *from)
{
	client_create(from, client->root, "new", OPEN_WRITE, 0600, 0);
}

static void list(const struct requester *from)
{
	struct listing_use use;

	client_fetch_names(from, directory_new(from->lane, client->root, false, &use), 0, true);
}

static void (*const calls[])(const struct requester *) = {
	look_up,     open_it,     get_attributes, read_link, get_xattr, read_small, read_large,
	write_small, write_large, copy,           test_lock, create,    list};

static void start_with_an_open_file(void)
{
	log_set_level(LOG_LEVEL_ERROR);
	client = mock_start();
	node = mock_run(look_up).found;
	file = mock_run(open_it).opened;
	ck_assert_ptr_nonnull(file);
}

static bool answer_with_the_lie(struct service_call *call, const struct file_request *request,
                                struct file_reply *reply)
{
	*reply = lie;
	return false;
}

static int error_when_told(void (*call)(const struct requester *), struct file_reply reply)
{
	lie = reply;
	mock_answer = answer_with_the_lie;
	return mock_run(call).error;
}

TEST(reply_that_contradicts_its_request_is_an_io_error)
{
	struct entry directory = {span_of_text("d"), {.mode = S_IFDIR}, 0};

	start_with_an_open_file();
	ck_assert_int_eq(
		error_when_told(read_small, (struct file_reply){.data = span_of(bytes, 11)}), -EIO);
	ck_assert_int_eq(
		error_when_told(get_xattr, (struct file_reply){.data = span_of(bytes, 11)}), -EIO);
	ck_assert_int_eq(error_when_told(write_small, (struct file_reply){.length = 11}), -EIO);
	ck_assert_int_eq(error_when_told(write_large, (struct file_reply){.length = 0}), -EIO);
	ck_assert_int_eq(error_when_told(copy, (struct file_reply){.length = MIB + 1}), -EIO);
	ck_assert_int_eq(
		error_when_told(read_link, (struct file_reply){.data = span_of("a\0b", 3)}), -EIO);
	ck_assert_int_eq(error_when_told(get_attributes, (struct file_reply){.entry = directory}),
	                 -EIO);
	ck_assert_int_eq(error_when_told(create, (struct file_reply){.entry = directory}), -EIO);
	ck_assert_int_eq(error_when_told(list, (struct file_reply){.entry = directory}), -EIO);
	ck_assert_int_eq(error_when_told(look_up, (struct file_reply){.status = 600}), -EIO);
	ck_assert_int_eq(
		error_when_told(read_small, (struct file_reply){.status = STATUS_NOT_OPEN}), -EIO);
	mock_stop();
}

static bool answer_with_noise(struct service_call *call, const struct file_request *request,
                              struct file_reply *reply)
{
	static uint64_t seed;
	struct writer writer = writer_of(call->reply, NET_BODY_MAX);
	uint32_t bulk_length = 0;

	memset(call->reply, 0, NET_BODY_MAX);
	reply_encode(&writer, request->op, reply);
	for (uint64_t flips = hash_number(seed++) % 4; flips; flips--, seed += 2)
		call->reply[4 + hash_number(seed) % writer.length] = (uint8_t)hash_number(seed + 1);
	if (hash_number(seed++) % 3 == 0)
		writer.length = hash_number(seed++) % NET_BODY_MAX;
	if (call->direction == BULK_TO_CLIENT)
		bulk_length = hash_number(seed++) % (call->bulk_length + 1);
	service_reply(call, writer.length, MIN(writer.length, NET_KEPT_MAX), bulk_length);
	return true;
}

TEST_LOOP(damaged_reply_gives_a_result_or_an_io_error, ARRAY_SIZE(calls))
{
	unsigned refused = 0;

	start_with_an_open_file();
	mock_answer = answer_with_noise;
	for (int round = 0; round < 100; round++) {
		struct outcome outcome = mock_run(calls[_i]);

		ck_assert(outcome.error == 0 || outcome.error == -EIO);
		refused += outcome.error != 0;
	}
	ck_assert_uint_gt(refused, 0);
	mock_stop();
}

static bool take_three_bytes_then_fill_up(struct service_call *call,
                                          const struct file_request *request,
                                          struct file_reply *reply)
{
	reply->length = 3;
	reply->status = request->offset < 6 ? 0 : ENOSPC;
	return false;
}

TEST(short_write_goes_on_to_its_error_and_the_next_waits_for_the_server)
{
	start_with_an_open_file();
	mock_answer = take_three_bytes_then_fill_up;
	ck_assert_uint_eq(mock_run(write_small).reply.length, 6);
	ck_assert_uint_eq(mock_run(write_behind).reply.length, 6);
	ck_assert_int_eq(mock_run(flush).error, 0);
	mock_stop();
}

TEST(error_of_a_write_that_was_answered_early_is_reported_by_close)
{
	start_with_an_open_file();
	mock_answer = take_three_bytes_then_fill_up;
	ck_assert_uint_eq(mock_run(write_behind).reply.length, 10);
	ck_assert_int_eq(mock_run(flush).error, -ENOSPC);
	ck_assert_int_eq(mock_run(write_behind).error, -ENOSPC);
	mock_stop();
}

static bool fail_to_sync_once(struct service_call *call, const struct file_request *request,
                              struct file_reply *reply)
{
	static bool has_failed;

	if (request->op == OP_FSYNC && !has_failed)
		reply->status = ENOSPC;
	has_failed |= request->op == OP_FSYNC;
	return false;
}

static void sync_beside_a_release(const struct requester *from)
{
	from->lane->client->releases++;
	client_fsync(from, file, false);
	from->lane->client->releases--;
}

TEST(sync_that_found_no_room_is_not_tried_again)
{
	start_with_an_open_file();
	mock_answer = fail_to_sync_once;
	ck_assert_int_eq(mock_run(sync_beside_a_release).error, -ENOSPC);
	mock_stop();
}

static struct file *closed_file;
static struct lock last_unlock;

static bool note_unlocks(struct service_call *call, const struct file_request *request,
                         struct file_reply *reply)
{
	if (request->op == OP_LOCK && request->lock.type == LOCK_TYPE_NONE)
		last_unlock = request->lock;
	return false;
}

static void lock_own_byte(const struct requester *from)
{
	struct lock lock = {
		.owner = 1, .start = file->id, .end = file->id, .type = LOCK_TYPE_WRITE};

	client_lock_range(from, file, &lock, 0);
}

static void release_then_test_lock(const struct requester *from)
{
	client_release(from->lane, closed_file);
	test_lock(from);
}

TEST(late_release_spares_the_locks_of_a_file_that_has_inherited_its_owner)
{
	start_with_an_open_file();
	mock_answer = note_unlocks;
	ck_assert_int_eq(mock_run(lock_own_byte).error, 0);
	closed_file = file;

	uint64_t byte = closed_file->id;

	file = mock_run(open_it).opened;
	ck_assert_int_eq(mock_run(lock_own_byte).error, 0);
	ck_assert_int_eq(mock_run(release_then_test_lock).error, 0);
	ck_assert_uint_eq(last_unlock.start, byte);
	ck_assert_uint_eq(last_unlock.end, byte);
	mock_stop();
}
