/* The server enforces permissions itself, whatever a client's kernel may have checked. */
#include <fcntl.h>
#include <signal.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "unit/real_server.h"

#define PROJECT 5039u

/* The kernel's numbers for the entries of an ACL. */
enum {
	ACL_OWNER = 1,
	ACL_USER = 2,
	ACL_GROUP = 4,
	ACL_MASK = 0x10,
	ACL_OTHER = 0x20
};

/* Everything for the owner, and these permissions for BOB and for others. */
static void set_acl(const char *path, const char *name, uint16_t bob, uint16_t others)
{
	uint16_t entries[][2] = {{ACL_OWNER, 7},
	                         {ACL_USER, bob},
	                         {ACL_GROUP, others},
	                         {ACL_MASK, 7},
	                         {ACL_OTHER, others}};
	uint8_t bytes[64];
	struct writer writer = writer_of(bytes, sizeof(bytes));

	write_u32(&writer, 2);
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		write_u16(&writer, entries[i][0]);
		write_u16(&writer, entries[i][1]);
		write_u32(&writer, entries[i][0] == ACL_USER ? BOB : UINT32_MAX);
	}
	ck_assert(!setxattr(path, name, bytes, writer.length, 0));
}

static mode_t mode_of(const char *path)
{
	return stat_of(path).st_mode & ALLPERMS;
}

static int try_open(struct client *client, struct caller caller, const char *name, uint32_t flags)
{
	return ASK(client, OP_OPEN, .caller = caller, .node = handle_of(client, name),
	           .node2 = client_root(client), .name = TEXT(name), .file = 1, .flags = flags);
}

static int create(struct client *client, struct caller caller, struct span directory,
                  const char *name, mode_t mode)
{
	return ASK(client, OP_CREATE, .caller = caller, .node = directory, .name = TEXT(name),
	           .file = 1, .flags = OPEN_WRITE, .mode = mode, .umask = 027);
}

TEST(modes_hold_even_for_what_another_user_has_warmed)
{
	struct client *client = serve_data(NO_SQUASH);

	make_directory("data/private", 0700);
	make_file("data/private/file", "", 0644);
	make_file("data/secret", "root's", 0600);
	make_file("data/sealed", "", 0044);
	ck_assert(!chown("data/sealed", ALICE, ALICE));
	handle_of(client, "private/file");

	struct span private = handle_of(client, "private");

	EXPECT(EACCES, client, OP_LOOKUP, .caller = AS(ALICE), .node = private,
	       .name = TEXT("file"));
	EXPECT(EACCES, client, OP_READDIR, .caller = AS(ALICE), .node = private, .length = 4096);
	ck_assert_int_eq(try_open(client, AS(0), "secret", OPEN_READ | OPEN_CONTENTS), 0);
	ck_assert_int_eq(try_open(client, AS(ALICE), "secret", OPEN_READ | OPEN_CONTENTS), EACCES);
	ck_assert_int_eq(try_open(client, AS(ALICE), "sealed", OPEN_READ), EACCES);
	ck_assert_int_eq(try_open(client, AS(BOB), "sealed", OPEN_READ), 0);
	ck_assert_int_eq(try_open(client, AS(BOB), "sealed", OPEN_READ | OPEN_TRUNCATE), EACCES);
	EXPECT(EPERM, client, OP_SETATTR, .caller = AS(ALICE), .node = private,
	       .change = {.bits = CHANGE_MODE, .mode = 0777});
}

TEST(a_listing_without_search_permission_has_no_attributes)
{
	struct client *client = serve_data(NO_SQUASH);
	struct listed listed;
	unsigned count = 0;

	make_directory("data/dir", 0744);
	make_directory("data/dir/a", 0777);
	make_directory("data/dir/b", 0777);
	EXPECT(0, client, OP_READDIR, .hints = HINT_WATCH, .caller = AS(ALICE),
	       .node = handle_of(client, "dir"), .length = 4096, .flags = READDIR_PLUS);
	for (struct reader names = reader_of(answer.data.at, answer.data.length);
	     listed_read(&names, &listed); count++)
		ck_assert(!listed.has_entry);
	ck_assert_uint_eq(count, 4);
}

TEST(the_fortieth_group_counts)
{
	struct client *client = serve_data("");
	uint32_t groups[40];

	for (uint32_t i = 0; i < ARRAY_SIZE(groups); i++)
		groups[i] = htole32(PROJECT - 39 + i);
	make_file("data/file", "", 0060);
	ck_assert(!chown("data/file", 0, PROJECT));
	ck_assert_int_eq(
		try_open(client, (struct caller){ALICE, ALICE, 40, groups}, "file", OPEN_WRITE), 0);
	ck_assert_int_eq(
		try_open(client, (struct caller){ALICE, ALICE, 39, groups}, "file", OPEN_WRITE),
		EACCES);
}

TEST(a_setgid_directory_passes_on_its_group)
{
	struct client *client = serve_data("");

	make_directory("data/project", 0777);
	ck_assert(!chown("data/project", 0, PROJECT) && !chmod("data/project", 02777));

	struct span project = handle_of(client, "project");

	ck_assert_int_eq(create(client, AS(ALICE), project, "file", 0666), 0);
	EXPECT(0, client, OP_MKDIR, .caller = AS(ALICE), .node = project, .name = TEXT("dir"),
	       .mode = 0777, .umask = 002);
	ck_assert_uint_eq(stat_of("data/project/file").st_uid, ALICE);
	ck_assert_uint_eq(stat_of("data/project/file").st_gid, PROJECT);
	ck_assert_uint_eq(mode_of("data/project/dir"), 02775);
}

TEST(a_sticky_directory_protects_others_files)
{
	struct client *client = serve_data("");
	struct span root = client_root(client);

	ck_assert(!chmod("data", 01777));
	ck_assert_int_eq(create(client, AS(ALICE), root, "file", 0666), 0);
	EXPECT(EPERM, client, OP_UNLINK, .caller = AS(BOB), .node = root, .name = TEXT("file"));
	EXPECT(EPERM, client, OP_RENAME, .caller = AS(BOB), .node = root, .name = TEXT("file"),
	       .node2 = root, .name2 = TEXT("mine"));
	EXPECT(0, client, OP_UNLINK, .caller = AS(ALICE), .node = root, .name = TEXT("file"));
}

TEST(a_default_acl_overrides_the_umask)
{
	struct client *client = serve_data("");

	make_directory("data/shared", 0777);
	set_acl("data/shared", "system.posix_acl_default", 7, 4);
	ck_assert_int_eq(create(client, AS(ALICE), client_root(client), "plain", 0666), 0);
	ck_assert_int_eq(create(client, AS(ALICE), handle_of(client, "shared"), "file", 0666), 0);
	ck_assert_uint_eq(mode_of("data/plain"), 0640);
	ck_assert_uint_eq(mode_of("data/shared/file"), 0664);
	open_as(client, BOB, "shared/file", OPEN_WRITE);
}

TEST(an_acl_grants_and_denies)
{
	struct client *client = serve_data("");

	make_file("data/granted", "", 0600);
	make_file("data/denied", "", 0644);
	set_acl("data/granted", "system.posix_acl_access", 4, 0);
	set_acl("data/denied", "system.posix_acl_access", 0, 4);
	ck_assert_int_eq(try_open(client, AS(BOB), "granted", OPEN_READ), 0);
	ck_assert_int_eq(try_open(client, AS(ALICE), "granted", OPEN_READ), EACCES);
	ck_assert_int_eq(try_open(client, AS(BOB), "denied", OPEN_READ), EACCES);
	ck_assert_int_eq(try_open(client, AS(ALICE), "denied", OPEN_READ), 0);
}

TEST_LOOP(changing_the_data_clears_set_id_bits, 2)
{
	static char block[128 * KIB];
	struct client *client = serve_data(_i ? NO_SQUASH "direct_io = yes\n" : NO_SQUASH);

	make_file("data/file", "text", 0777);

	struct span node = handle_of(client, "file");
	uint64_t alices = open_as(client, ALICE, "file", OPEN_READ | OPEN_WRITE);
	uint64_t roots = open_as(client, 0, "file", OPEN_WRITE);
	struct file_request changes[] = {
		{.op = OP_WRITE, .file = alices, .data = TEXT("x")},
		{.op = OP_WRITE, .file = roots, .data = TEXT("x")},
		{.op = OP_WRITE, .file = roots, .data = span_of(block, sizeof(block))},
		{.op = OP_WRITE, .file = roots, .data = TEXT("x"), .flags = WRITE_APPEND},
		{.op = OP_FALLOCATE, .file = roots, .length = MIB},
		{.op = OP_COPY, .file = alices, .file2 = roots, .offset2 = 10, .length = 1},
		{.op = OP_SETATTR, .caller = AS(ALICE), .node = node, .change.bits = CHANGE_SIZE},
		{.op = OP_SETATTR, .caller = AS(ALICE), .node = node},
		{.op = OP_SETATTR, .node = node, .change = {.bits = CHANGE_GID, .gid = BOB}},
		{.op = OP_OPEN,
	         .caller = AS(ALICE),
	         .node = node,
	         .file = 1,
	         .flags = OPEN_WRITE | OPEN_TRUNCATE},
	};

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		ck_assert(!chmod("data/file", 06777));
		ck_assert_int_eq(send_request(client, changes[i]), 0);
		ck_assert_msg(mode_of("data/file") == 0777, "change %zu left the bits", i);
	}
	ck_assert(!chmod("data/file", 06755));
	EXPECT(0, client, OP_SETATTR, .caller = AS(ALICE), .node = node);
	ck_assert_uint_eq(mode_of("data/file"), 06755);
}

TEST(squashed_root_has_neither_roots_uid_nor_its_group)
{
	struct client *client = serve_data("");
	uint32_t wheel = 0;

	make_file("data/file", "", 0660);
	ck_assert_int_eq(try_open(client, AS(0), "file", OPEN_READ), EACCES);
	ck_assert_int_eq(try_open(client, (struct caller){.uid = ALICE}, "file", OPEN_READ),
	                 EACCES);
	ck_assert_int_eq(
		try_open(client, (struct caller){ALICE, ALICE, 1, &wheel}, "file", OPEN_READ),
		EACCES);
	ck_assert_int_eq(create(client, AS(0), client_root(client), "new", 0666), 0);
	ck_assert_uint_eq(stat_of("data/new").st_uid, NOBODY);
	ck_assert_uint_eq(stat_of("data/new").st_gid, NOBODY);
	EXPECT(EPERM, client, OP_SETATTR, .node = answer.entry.handle, .change.bits = CHANGE_UID);
}

TEST(all_squash_makes_everyone_the_chosen_user)
{
	struct client *client = serve_data("all_squash = yes\nanon_uid = 4500\nanon_gid = 4600\n");
	uint32_t project = htole32(PROJECT);
	struct caller alice = {ALICE, ALICE, 1, &project};

	make_file("data/hers", "", 0660);
	ck_assert(!chown("data/hers", ALICE, PROJECT));
	ck_assert_int_eq(try_open(client, alice, "hers", OPEN_READ), EACCES);
	ck_assert_int_eq(create(client, alice, client_root(client), "new", 0666), 0);
	ck_assert_uint_eq(stat_of("data/new").st_uid, 4500);
	ck_assert_uint_eq(stat_of("data/new").st_gid, 4600);
}

TEST(a_file_that_may_only_be_executed_opens_only_for_that)
{
	struct client *client = serve_data("");

	make_file("data/program", "code", 0711);
	make_file("data/secret", "text", 0600);
	ck_assert_int_eq(try_open(client, AS(ALICE), "program", OPEN_READ), EACCES);
	ck_assert_int_eq(try_open(client, AS(ALICE), "program", OPEN_EXECUTE), 0);
	ck_assert_int_eq(try_open(client, AS(ALICE), "program", OPEN_EXECUTE | OPEN_WRITE), EACCES);
	ck_assert_int_eq(try_open(client, AS(ALICE), "secret", OPEN_EXECUTE), EACCES);
}

TEST_LOOP(access_is_checked_at_open_and_not_after_a_restart, 2)
{
	lab_open();
	server_start("", "", _i ? ALICE : 0);

	struct client *client = connect_to("/data");

	ck_assert_int_eq(create(client, AS(ALICE), client_root(client), "object", 0444), 0);

	struct span ticket = answer.ticket;

	EXPECT(0, client, OP_WRITE, .file = 1, .data = TEXT("one "));
	server_restart(SIGTERM);
	EXPECT(STATUS_NOT_OPEN, client, OP_WRITE, .file = 1, .data = TEXT("lost"));
	EXPECT(0, client, OP_RECLAIM, .node = handle_of(client, "object"), .file = 1,
	       .ticket = ticket);
	EXPECT(0, client, OP_WRITE, .file = 1, .offset = 4, .data = TEXT("two"));
	EXPECT(0, client, OP_SETATTR, .caller = AS(ALICE), .node = handle_of(client, "object"),
	       .file = 1, .change = {.bits = CHANGE_SIZE | CHANGE_MTIME_NOW, .size = 6});
	ck_assert_str_eq(text_of("data/object"), "one tw");
	ck_assert_uint_eq(mode_of("data/object"), 0440);
}

static int effective_uid(void *unused)
{
	return (int)geteuid();
}

TEST(a_quota_can_be_read_by_a_thread_that_has_acted_for_nobody_yet)
{
	struct failure failure;

	lab_open();
	ck_assert_int_eq(credentials_init(false, &failure), 0);
	ck_assert_int_eq(credentials_call_as(ALICE, ALICE, effective_uid, NULL), ALICE);
}
