/* What the server keeps for its clients: handles, open files, locks and notices. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "unit/real_server.h"

#define WATCH .hints = HINT_WATCH

static int lock(struct client *client, uint64_t file, uint8_t type, uint64_t start, uint64_t end,
                uint32_t flags)
{
	return ASK(client, OP_LOCK, .file = file, .flags = flags,
	           .lock = {.owner = 1, .start = start, .end = end, .type = type});
}

static uint64_t first_notice_number(struct client *client)
{
	EXPECT(0, client, OP_NOTICES);
	return answer.offset;
}

/* Waits for the next notices, and gives them as "KIND:name " each. */
static const char *next_notices(struct client *client, uint64_t *have)
{
	static char text[8192];
	struct writer writer = writer_of(text, sizeof(text));
	struct notice notice;

	EXPECT(0, client, OP_NOTICES, .offset = *have);
	*have = answer.offset;
	for (struct reader reader = reader_of(answer.data.at, answer.data.length);
	     notice_read(&reader, &notice);) {
		write_u8(&writer, (uint8_t) "NACU"[notice.kind]);
		write_u8(&writer, ':');
		write_bytes(&writer, notice.name.at, notice.name.length);
		write_u8(&writer, ' ');
	}
	write_u8(&writer, 0);
	return text;
}

TEST_LOOP(a_handle_is_the_same_after_a_rename_and_a_restart, 2)
{
	lab_open();
	server_start("", "", _i ? ALICE : 0);

	struct client *client = connect_to("/data");

	make_directory("data/dir", 0777);
	make_file("data/file", "", 0644);

	struct span handle = handle_of(client, "file");

	ck_assert(!rename("data/file", "data/dir/moved"));
	server_restart(SIGKILL);
	EXPECT(_i ? STATUS_LOST : 0, client, OP_GETATTR, .node = handle);
	ck_assert(span_equal(handle_of(client, "dir/moved"), handle));
	EXPECT(0, client, OP_GETATTR, .node = handle);
}

TEST(a_removed_files_handle_never_leads_to_its_successor)
{
	struct client *client = serve_data("");

	make_file("data/file", "", 0644);

	struct span handle = handle_of(client, "file");

	server_restart(SIGTERM);
	ck_assert(!unlink("data/file"));
	make_file("data/file", "", 0644);
	EXPECT(ESTALE, client, OP_GETATTR, .node = handle, .node2 = client_root(client),
	       .name = TEXT("file"));
	ck_assert(!span_equal(handle_of(client, "file"), handle));
}

TEST(a_file_replaced_after_its_lookup_opens_unless_checked)
{
	struct client *client = serve_data("");

	make_file("data/file", "old", 0666);
	make_file("data/new", "new", 0666);

	struct file_request open = {.op = OP_OPEN,
	                            .node = handle_of(client, "file"),
	                            .node2 = client_root(client),
	                            .name = TEXT("file"),
	                            .file = 1,
	                            .flags = OPEN_READ | OPEN_CONTENTS};

	ck_assert(!rename("data/new", "data/file"));
	ck_assert_int_eq(send_request(client, open), 0);
	ck_assert(span_equal(answer.data, TEXT("old")));
	ck_assert_uint_eq(answer.offset, 0); /* It changed too lately to have a version. */
	open.flags = OPEN_WRITE | OPEN_TRUNCATE;
	open.hints = HINT_CHECK_PLACE;
	ck_assert_int_eq(send_request(client, open), ESTALE);
	EXPECT(0, client, OP_READ, .file = 1, .length = 10);
	ck_assert(span_equal(answer.data, TEXT("old")));
}

TEST(an_append_says_where_it_wrote)
{
	struct client *client = serve_data("");

	make_file("data/log", "12345", 0666);
	EXPECT(0, client, OP_WRITE, .file = open_as(client, ALICE, "log", OPEN_WRITE),
	       .flags = WRITE_APPEND, .data = TEXT("678"));
	ck_assert_uint_eq(answer.offset, 5);
	ck_assert_str_eq(text_of("data/log"), "12345678");
}

TEST(one_client_at_its_limits_leaves_the_others_alone)
{
	lab_open();
	server_start("max_open_files = 2\nmax_locks = 2\nmax_watches = 1\n", "", 0);
	make_file("data/file", "", 0666);
	make_directory("data/dir", 0777);

	for (uint64_t base = 0; base <= 100; base += 100) {
		struct client *client = connect_to("/data");
		struct span root = client_root(client);
		uint64_t file = open_as(client, ALICE, "file", OPEN_WRITE);
		uint64_t spare = open_as(client, ALICE, "file", OPEN_READ);

		EXPECT(ENFILE, client, OP_CREATE, .node = root, .name = TEXT("new"), .file = 1);
		ck_assert(access("data/new", F_OK));
		EXPECT(0, client, OP_RELEASE, .file = spare);
		open_as(client, ALICE, "file", OPEN_READ);

		ck_assert_int_eq(lock(client, file, LOCK_TYPE_WRITE, base, base, 0), 0);
		ck_assert_int_eq(lock(client, file, LOCK_TYPE_WRITE, base + 2, base + 2, 0), 0);
		ck_assert_int_eq(lock(client, file, LOCK_TYPE_WRITE, base + 4, base + 4, 0),
		                 ENOLCK);
		ck_assert_int_eq(lock(client, file, LOCK_TYPE_WRITE, base + 1, base + 4, 0), 0);

		EXPECT(0, client, OP_LOOKUP, WATCH, .node = root, .name = TEXT("dir"));
		ck_assert_uint_eq(answer.entry.name_grant_ms, GRANT_LONG_MS);
		ck_assert_uint_eq(answer.entry.attributes.grant_ms, GRANT_SHORT_MS);
		ck_assert_uint_eq(answer.entry.attributes.limit, LIMIT_WATCHES);
	}

	const char *log = text_of("log");

	ck_assert_msg(strstr(log, "raise max_open_files") && strstr(log, "raise max_locks") &&
	                      strstr(log, "raise max_watches"),
	              "%s", log);
}

TEST(an_owners_locks_are_one_set_whichever_file_took_them)
{
	struct client *owner = serve_data(""), *other = connect_to("/data");

	make_file("data/file", "", 0666);

	uint64_t reading = open_as(owner, ALICE, "file", OPEN_READ);
	uint64_t writing = open_as(owner, ALICE, "file", OPEN_WRITE);
	uint64_t others = open_as(other, BOB, "file", OPEN_READ | OPEN_WRITE);

	ck_assert_int_eq(lock(owner, reading, LOCK_TYPE_READ, 0, 99, 0), 0);
	ck_assert_int_eq(lock(owner, writing, LOCK_TYPE_WRITE, 40, 59, 0), 0);
	ck_assert_int_eq(lock(owner, reading, LOCK_TYPE_READ, 200, 299, 0), 0);
	EXPECT(0, owner, OP_RELEASE, .file = reading);
	ck_assert_int_eq(lock(other, others, LOCK_TYPE_WRITE, 99, 99, 0), EAGAIN);
	ck_assert_int_eq(lock(other, others, LOCK_TYPE_READ, 59, 59, 0), EAGAIN);
	ck_assert_int_eq(lock(other, others, LOCK_TYPE_READ, 60, 60, 0), 0);
	EXPECT(0, other, OP_TEST_LOCK, .file = others, .lock = {.end = 45, .type = LOCK_TYPE_READ});
	ck_assert(answer.lock.type == LOCK_TYPE_WRITE && answer.lock.start == 40 &&
	          answer.lock.end == 59);
	ck_assert_int_eq(lock(owner, writing, LOCK_TYPE_NONE, 0, LOCK_END_OF_FILE, 0), 0);
	ck_assert_int_eq(lock(other, others, LOCK_TYPE_WRITE, 0, LOCK_END_OF_FILE, 0), 0);
}

TEST(a_waiter_hears_when_the_holder_leaves)
{
	struct client *holder = serve_data(""), *waiter = connect_to("/data");
	uint64_t have = first_notice_number(waiter);

	make_file("data/file", "", 0666);

	uint64_t file = open_as(waiter, BOB, "file", OPEN_READ);

	ck_assert_int_eq(lock(holder, open_as(holder, ALICE, "file", OPEN_READ), LOCK_TYPE_WRITE, 0,
	                      0, LOCK_FLOCK),
	                 0);
	ck_assert_int_eq(lock(waiter, file, LOCK_TYPE_READ, 0, 0, LOCK_FLOCK | LOCK_WAITING),
	                 EAGAIN);
	disconnect(holder);
	ck_assert_str_eq(next_notices(waiter, &have), "U: ");
	ck_assert_int_eq(lock(waiter, file, LOCK_TYPE_READ, 0, 0, LOCK_FLOCK), 0);
}

TEST(after_a_restart_only_earlier_holders_may_lock_at_first)
{
	lab_open();
	server_start("grace_period = 1h\n", "", 0);
	make_file("data/file", "", 0666);

	struct client *holder = connect_to("/data"), *other = connect_to("/data");

	server_restart(SIGKILL); /* With no lock held, there is no grace period. */

	uint64_t file = open_as(holder, ALICE, "file", OPEN_WRITE);
	struct span ticket = answer.ticket;

	ck_assert_int_eq(lock(holder, file, LOCK_TYPE_WRITE, 0, 9, LOCK_RECLAIM), ENOLCK);
	ck_assert_int_eq(lock(holder, file, LOCK_TYPE_WRITE, 0, 9, 0), 0);
	server_restart(SIGKILL);

	uint64_t others = open_as(other, BOB, "file", OPEN_WRITE);

	ck_assert_int_eq(lock(other, others, LOCK_TYPE_WRITE, 0, 9, 0), STATUS_GRACE);
	ck_assert_int_eq(lock(other, others, LOCK_TYPE_WRITE, 0, 9, LOCK_RECLAIM), ENOLCK);
	EXPECT(0, holder, OP_RECLAIM, .node = handle_of(holder, "file"), .file = file,
	       .flags = RECLAIM_LOCKED, .ticket = ticket);
	ck_assert_int_eq(lock(holder, file, LOCK_TYPE_WRITE, 0, 9, LOCK_RECLAIM), 0);
}

TEST(a_client_hears_of_others_changes_and_not_of_its_own)
{
	struct client *first = serve_data(""), *second = connect_to("/data");
	struct span root = client_root(first);
	uint64_t have = first_notice_number(first);

	EXPECT(0, first, OP_CREATE, WATCH, .node = root, .name = TEXT("own"), .file = 1,
	       .flags = OPEN_WRITE, .mode = 0666);
	ck_assert_uint_eq(answer.entry.attributes.grant_ms, GRANT_LONG_MS);

	struct span own = answer.entry.handle;

	EXPECT(0, first, OP_WRITE, .file = 1, .data = TEXT("x"));
	make_directory("data/local", 0700);
	ck_assert_int_eq(strncmp(next_notices(first, &have), "N:local ", 8), 0);

	have = first_notice_number(second);
	EXPECT(0, second, OP_LOOKUP, WATCH, .node = root, .name = TEXT("own"));
	EXPECT(0, first, OP_WRITE, .file = 1, .data = TEXT("x"));
	EXPECT(0, first, OP_WRITE, .file = 1, .data = TEXT("y"));
	EXPECT(0, first, OP_LINK, WATCH, .node = root, .name = TEXT("link"), .node2 = own);
	ck_assert_uint_eq(answer.entry.attributes.limit, LIMIT_LINKS);
	ck_assert_str_eq(next_notices(second, &have), "C: N:link ");
}

TEST(a_wait_for_notices_may_not_hold_a_buffer)
{
	EXPECT(EPROTO, serve_data(""), OP_NOTICES, .length = 64 * KIB);
}

TEST(an_open_that_raced_a_directorys_rename_is_stale)
{
	struct client *opener = serve_data(""), *mover = connect_to("/data");
	struct span root = client_root(opener);
	uint64_t have = first_notice_number(opener);

	make_directory("data/dir", 0777);
	make_file("data/dir/file", "", 0666);
	EXPECT(0, opener, OP_LOOKUP, WATCH, .node = root, .name = TEXT("dir"));

	struct span directory = answer.entry.handle;
	struct file_request open = {.op = OP_OPEN,
	                            .node = handle_of(opener, "dir/file"),
	                            .node2 = directory,
	                            .name = TEXT("file"),
	                            .file = 1,
	                            .last_notice = have,
	                            .hints = HINT_CHECK_PLACE | HINT_CHECK_PATH,
	                            .flags = OPEN_READ};

	ck_assert_int_eq(send_request(opener, open), 0);
	EXPECT(0, mover, OP_RENAME, .node = root, .name = TEXT("dir"), .node2 = root,
	       .name2 = TEXT("old"));
	ck_assert_int_eq(send_request(opener, open), STATUS_UNHEARD);
	next_notices(opener, &open.last_notice);
	ck_assert_int_eq(send_request(opener, open), 0);
}

TEST(a_client_that_falls_behind_or_outlives_the_server_is_told_that_it_missed_notices)
{
	struct client *idle = serve_data(""), *busy = connect_to("/data");
	uint64_t have = first_notice_number(idle);
	char name[16];

	EXPECT(0, idle, OP_GETATTR, WATCH, .node = client_root(idle));
	for (int i = 0; i < 2100; i++) {
		snprintf(name, sizeof(name), "%d", i);
		EXPECT(0, busy, OP_MKNOD, .node = client_root(busy), .name = TEXT(name),
		       .mode = S_IFIFO);
	}
	ck_assert_ptr_nonnull(strstr(next_notices(idle, &have), "N:2099 "));
	ck_assert_uint_eq(answer.flags, NOTICES_MISSED);
	server_restart(SIGTERM);
	next_notices(idle, &have);
	ck_assert_uint_eq(answer.flags, NOTICES_MISSED);
}
