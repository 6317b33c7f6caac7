/* A client with a valid key stays inside its export and within its rules. Tests that loop run once
 * with a root server, and once with an ordinary user's, which reopens objects by name. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "server/fs/handle.h"
#include "unit/real_server.h"
#include "util/loop/thread.h"

static struct client *serve_as_either(int as_user)
{
	lab_open();
	server_start("", NO_SQUASH, as_user ? ALICE : 0);
	return connect_to("/data");
}

static bool is_gone(int status)
{
	return status == ESTALE || status == STATUS_LOST;
}

TEST(a_name_is_one_component)
{
	struct client *client = serve_data(NO_SQUASH);
	struct span root = client_root(client);
	struct span names[] = {TEXT(".."),         TEXT("."),     TEXT(""),
	                       TEXT("../outside"), TEXT("file/"), span_of("file\0x", 6)};
	enum op ops[] = {OP_LOOKUP, OP_MKNOD,  OP_MKDIR, OP_SYMLINK, OP_LINK,
	                 OP_UNLINK, OP_CREATE, OP_RMDIR, OP_RENAME};

	make_file("data/file", "kept", 0644);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(ops); j++)
			EXPECT(EINVAL, client, ops[j], .node = root, .name = names[i],
			       .node2 = root, .name2 = TEXT("new"), .file = 1);
		EXPECT(EINVAL, client, OP_RENAME, .node = root, .name = TEXT("file"), .node2 = root,
		       .name2 = names[i]);
		EXPECT(EINVAL, client, OP_GETATTR, .node = root, .node2 = root, .name = names[i]);
	}
	ck_assert_str_eq(text_of("data/file"), "kept");
}

TEST(a_mount_cannot_climb_or_follow_a_link_out)
{
	const char *targets[] = {"/data/..", "/data/../outside", "/data/in/../..", "/data/link",
	                         "/data/private/open"};
	struct failure failure;
	struct client *client;

	serve_data("");
	make_directory("data/in", 0755);
	make_directory("data/private", 0700);
	make_directory("data/private/open", 0777);
	ck_assert(!symlink("../outside", "data/link"));
	for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
		ck_assert_msg(try_to_connect(targets[i], "key", &client, &failure), "%s",
		              targets[i]);
	ck_assert(!chown("data/private", ALICE, ALICE));
	connect_to("/data/private//open/");
}

TEST_LOOP(no_call_follows_a_symbolic_link, 2)
{
	struct client *client = serve_as_either(_i);
	struct span root = client_root(client);

	ck_assert(!symlink("../outside", "data/directory") &&
	          !symlink("../outside/secret", "data/file"));

	struct span directory = handle_of(client, "directory"), file = handle_of(client, "file");
	struct stat before = stat_of("outside/secret");
	struct change changes[] = {{CHANGE_MODE, .mode = 0},
	                           {CHANGE_SIZE, .size = 0},
	                           {CHANGE_UID, .uid = BOB},
	                           {CHANGE_MTIME, .mtime = {1, 0}}};

	EXPECT(ENOTDIR, client, OP_LOOKUP, .node = directory, .name = TEXT("secret"));
	EXPECT(ENOTDIR, client, OP_READDIR, .node = directory, .length = 4096);
	EXPECT(ENOTDIR, client, OP_MKDIR, .node = directory, .name = TEXT("new"));
	EXPECT(EINVAL, client, OP_OPEN, .node = file, .file = 1, .flags = OPEN_READ);
	EXPECT(ESTALE, client, OP_CREATE, .node = root, .name = TEXT("file"), .file = 1,
	       .flags = OPEN_WRITE | OPEN_TRUNCATE);
	EXPECT(EPERM, client, OP_SETXATTR, .node = file, .name = TEXT("user.a"), .data = TEXT("a"));
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		ASK(client, OP_SETATTR, .node = file, .change = changes[i]);
	if (!ASK(client, OP_LINK, .node = root, .name = TEXT("hard"), .node2 = file))
		ck_assert(S_ISLNK(stat_of("data/hard").st_mode));

	struct stat after = stat_of("outside/secret");

	ck_assert_mem_eq(&before, &after, sizeof(before));
}

static void *keep_swapping(void *stop)
{
	while (!*(atomic_bool *)stop) {
		renameat2(AT_FDCWD, "data/file", AT_FDCWD, "data/file-link", RENAME_EXCHANGE);
		renameat2(AT_FDCWD, "data/dir", AT_FDCWD, "data/dir-link", RENAME_EXCHANGE);
	}
	return NULL;
}

TEST_LOOP(a_link_swapped_in_during_a_call_leads_nowhere, 2)
{
	struct client *client = serve_as_either(_i);
	struct span root = client_root(client);
	atomic_bool stop = false;
	unsigned opened = 0, refused = 0;
	pthread_t swapper;

	make_file("data/file", "", 0666);
	make_directory("data/dir", 0777);
	ck_assert(!symlink("../outside/secret", "data/file-link") &&
	          !symlink("../outside", "data/dir-link"));

	struct span file = handle_of(client, "file"), directory = handle_of(client, "dir");

	ck_assert(!thread_start(&swapper, "swapper", keep_swapping, &stop));
	while (opened < 100 || refused < 100) {
		if (ASK(client, OP_CREATE, .node = root, .name = TEXT("file"), .file = 1,
		        .flags = OPEN_WRITE | OPEN_TRUNCATE))
			refused++;
		else
			opened++;
		ASK(client, OP_OPEN, .node = file, .node2 = root, .name = TEXT("file"), .file = 1,
		    .flags = OPEN_WRITE | OPEN_TRUNCATE);
		ck_assert(ASK(client, OP_UNLINK, .node = directory, .name = TEXT("secret")));
	}
	stop = true;
	pthread_join(swapper, NULL);
	ck_assert_str_eq(text_of("outside/secret"), "secret");
}

TEST(an_altered_handle_is_stale)
{
	struct client *client = serve_data(NO_SQUASH);
	char bytes[HANDLE_MAX] = "";

	make_file("data/file", "", 0644);

	struct span handle = handle_of(client, "file");

	memcpy(bytes, handle.at, handle.length);
	for (uint32_t bit = 0; bit < handle.length * 8; bit++) {
		bytes[bit / 8] ^= (char)BIT(bit % 8);
		EXPECT(ESTALE, client, OP_GETATTR, .node = span_of(bytes, handle.length));
		bytes[bit / 8] ^= (char)BIT(bit % 8);
	}
	for (uint32_t length = 1; length <= HANDLE_MAX; length++)
		EXPECT(length == handle.length ? 0 : ESTALE, client, OP_GETATTR,
		       .node = span_of(bytes, length));
}

TEST(what_is_sealed_as_a_ticket_is_no_handle)
{
	enum {
		TICKET_MESSAGE_SIZE = 42,
		SEAL_SIZE = 12
	};
	uint8_t bytes[TICKET_MESSAGE_SIZE + MAC_SIZE] = {0xff};
	struct key key = {0};
	struct handle handle;

	key_mac(&key, bytes, TICKET_MESSAGE_SIZE, bytes + TICKET_MESSAGE_SIZE);
	ck_assert_int_eq(
		handle_unseal(&handle, &key, span_of(bytes, TICKET_MESSAGE_SIZE + SEAL_SIZE)),
		-ESTALE);
}

TEST(another_exports_handle_is_stale)
{
	struct client *data = serve_data(NO_SQUASH), *other = connect_to("/other");

	make_file("other/file", "", 0644);

	struct span file = handle_of(other, "file"), root = client_root(data);

	EXPECT(ESTALE, data, OP_READDIR, .node = client_root(other), .length = 4096);
	EXPECT(ESTALE, data, OP_OPEN, .node = file, .file = 1, .flags = OPEN_READ);
	EXPECT(ESTALE, data, OP_LINK, .node = root, .name = TEXT("link"), .node2 = file);
	EXPECT(ESTALE, data, OP_RENAME, .node = client_root(other), .name = TEXT("file"),
	       .node2 = root, .name2 = TEXT("file"));
}

TEST_LOOP(a_directory_moved_out_cannot_be_reached, 2)
{
	struct client *client = serve_as_either(_i);

	make_directory("data/a", 0777);
	make_directory("data/a/b", 0777);
	make_directory("data/deeper", 0777);

	struct span inner = handle_of(client, "a/b");

	ck_assert(!rename("data/a", "data/deeper/a"));
	EXPECT(0, client, OP_MKDIR, .node = inner, .name = TEXT("c"), .mode = 0777);
	ck_assert(!rename("data/deeper", "outside/deeper"));
	for (int restarts = 0; restarts < 2; restarts++) {
		ck_assert(is_gone(ASK(client, OP_LOOKUP, .node = inner, .name = TEXT("c"))));
		ck_assert(is_gone(ASK(client, OP_READDIR, .node = inner, .length = 4096)));
		ck_assert(is_gone(ASK(client, OP_RMDIR, .node = inner, .name = TEXT("c"))));
		server_restart(SIGTERM);
	}
}

TEST(another_sessions_open_file_and_ticket_are_of_no_use)
{
	struct client *first = serve_data(""), *second = connect_to("/data");

	make_file("data/file", "mine", 0666);
	make_file("data/private", "root's", 0600);

	struct span handle = handle_of(first, "file"), private = handle_of(first, "private");
	uint64_t file = open_as(first, ALICE, "file", OPEN_READ);
	struct span ticket = answer.ticket;
	char raised[TICKET_MAX];

	EXPECT(STATUS_NOT_OPEN, second, OP_READ, .file = file, .length = 4);
	EXPECT(0, second, OP_RELEASE, .file = file);
	EXPECT(EACCES, second, OP_RECLAIM, .node = handle, .file = file, .ticket = ticket);
	EXPECT(0, first, OP_READ, .file = file, .length = 4);
	EXPECT(EBADF, first, OP_WRITE, .file = file, .data = TEXT("x"));
	EXPECT(EACCES, first, OP_RECLAIM, .node = private, .file = 2, .ticket = ticket);
	memcpy(raised, ticket.at, ticket.length);
	raised[0] |= OPEN_WRITE;
	EXPECT(EACCES, first, OP_RECLAIM, .node = handle, .file = 2,
	       .ticket = span_of(raised, ticket.length));
}

TEST(batch_of_writes_stops_at_the_first_that_is_refused)
{
	struct client *client = serve_data(NO_SQUASH);
	struct piece pieces[] = {{6, TEXT("x")},
	                         {0, TEXT("a")},
	                         {1, TEXT("bc")},
	                         {INT64_MAX, TEXT("y")},
	                         {4, TEXT("z")}};
	uint8_t bytes[100];
	struct writer writer = writer_of(bytes, sizeof(bytes));

	make_file("data/file", "--------", 0666);
	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		ck_assert(piece_write(&writer, &pieces[i]));

	struct span all = span_of(bytes, writer.length);
	uint64_t reading = open_as(client, ALICE, "file", OPEN_READ);
	uint64_t writing = open_as(client, ALICE, "file", OPEN_WRITE);

	EXPECT(EBADF, client, OP_WRITE_BATCH, .file = reading, .data = all);
	EXPECT(EINVAL, client, OP_WRITE_BATCH, .file = writing, .data = all, .flags = WRITE_APPEND);
	EXPECT(EPROTO, client, OP_WRITE_BATCH, .file = writing,
	       .data = span_of(bytes, PIECE_HEAD_SIZE));
	ck_assert_str_eq(text_of("data/file"), "--------");
	EXPECT(0, client, OP_WRITE_BATCH, .file = writing, .data = all);
	ck_assert_int_eq(answer.length, 4);
	ck_assert_str_eq(text_of("data/file"), "abc---x-");
}

TEST(devices_and_fifos_are_never_opened)
{
	struct client *client = serve_data(NO_SQUASH);
	const char *names[] = {"null", "fifo"};

	ck_assert(!mknod("data/null", S_IFCHR | 0666, makedev(1, 3)) && !mkfifo("data/fifo", 0666));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct span handle = handle_of(client, names[i]);

		EXPECT(EINVAL, client, OP_OPEN, .node = handle, .file = 1, .flags = OPEN_READ);
		EXPECT(EINVAL, client, OP_OPEN, .node = handle, .file = 1, .flags = OPEN_WRITE);
		EXPECT(EINVAL, client, OP_SETATTR, .node = handle, .change.bits = CHANGE_SIZE);
		EXPECT(ENOTDIR, client, OP_FSYNC, .node = handle);
		EXPECT(ENOTDIR, client, OP_READDIR, .node = handle, .length = 4096);
		EXPECT(ESTALE, client, OP_CREATE, .node = client_root(client),
		       .name = TEXT(names[i]), .file = 1, .flags = OPEN_WRITE);
	}
}

TEST(read_only_export_refuses_every_mutation)
{
	struct client *client = serve_data(NO_SQUASH "read_only = yes\n");
	enum op ops[] = {OP_SETATTR, OP_MKNOD,     OP_MKDIR,    OP_SYMLINK,     OP_LINK,
	                 OP_UNLINK,  OP_RMDIR,     OP_RENAME,   OP_CREATE,      OP_WRITE,
	                 OP_COPY,    OP_FALLOCATE, OP_SETXATTR, OP_REMOVEXATTR, OP_WRITE_BATCH};

	make_file("data/file", "kept", 0666);

	struct span root = client_root(client), handle = handle_of(client, "file");
	uint64_t file = open_as(client, 0, "file", OPEN_READ);

	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		EXPECT(EROFS, client, ops[i], .node = root, .name = TEXT("file"), .node2 = root,
		       .name2 = TEXT("new"), .file = file, .file2 = file);
	EXPECT(EROFS, client, OP_OPEN, .node = handle, .file = 2, .flags = OPEN_WRITE);
	EXPECT(EROFS, client, OP_OPEN, .node = handle, .file = 2,
	       .flags = OPEN_READ | OPEN_TRUNCATE);
	EXPECT(EBADF, client, OP_LOCK, .file = file, .lock.type = LOCK_TYPE_WRITE);
	ck_assert_str_eq(text_of("data/file"), "kept");
}

TEST_LOOP(privileged_attributes_are_for_unsquashed_root, 2)
{
	struct client *client = serve_data(_i ? NO_SQUASH : "");
	const char *names[] = {"trusted.a", "security.a"};

	make_file("data/file", "", 0666);
	ck_assert(!chown("data/file", NOBODY, NOBODY));

	struct span file = handle_of(client, "file");

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		ck_assert(!setxattr("data/file", names[i], "old", 3, 0));
		EXPECT(EPERM, client, OP_SETXATTR, .caller = AS(NOBODY), .node = file,
		       .name = TEXT(names[i]));
		EXPECT(_i ? 0 : EPERM, client, OP_SETXATTR, .node = file, .name = TEXT(names[i]),
		       .data = TEXT("new"));
	}
	EXPECT(_i ? 0 : ENODATA, client, OP_GETXATTR, .node = file, .name = TEXT("trusted.a"));
	EXPECT(ENODATA, client, OP_GETXATTR, .caller = AS(ALICE), .node = file,
	       .name = TEXT("trusted.a"));
	EXPECT(0, client, OP_LISTXATTR, .node = file, .length = 1024);
	ck_assert_int_eq(memmem(answer.data.at, answer.data.length, "trusted.a", 9) != NULL, _i);
	EXPECT(_i ? 0 : EPERM, client, OP_REMOVEXATTR, .node = file, .name = TEXT("trusted.a"));
	EXPECT(_i ? 0 : EPERM, client, OP_SETXATTR, .node = file, .name = TEXT(CAPABILITY_XATTR),
	       .data = span_of((char[20]){[3] = 2}, 20));
	EXPECT(_i ? 0 : EPERM, client, OP_MKNOD, .node = client_root(client), .name = TEXT("null"),
	       .mode = S_IFCHR | 0666, .rdev = makedev(1, 3));
}

TEST_LOOP(whiteouts_are_for_unsquashed_root, 2)
{
	struct client *client = serve_data(_i ? NO_SQUASH : "");
	struct span root = client_root(client);

	make_file("data/file", "", 0666);
	EXPECT(_i ? 0 : EPERM, client, OP_MKNOD, .node = root, .name = TEXT("whiteout"),
	       .mode = S_IFCHR);
	EXPECT(_i ? 0 : EPERM, client, OP_RENAME, .node = root, .name = TEXT("file"), .node2 = root,
	       .name2 = TEXT("moved"), .flags = RENAME_WHITEOUT);
}

TEST(an_id_of_minus_one_is_not_the_last_callers)
{
	struct client *client = serve_data("");
	uint32_t none = UINT32_MAX;
	struct caller callers[] = {
		{.uid = none, .gid = ALICE}, {.uid = ALICE, .gid = none}, {ALICE, ALICE, 1, &none}};

	for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
		EXPECT(EINVAL, client, OP_MKDIR, .caller = callers[i], .node = client_root(client),
		       .name = TEXT("new"));
	EXPECT(EINVAL, client, OP_SETATTR, .node = client_root(client),
	       .change = {.bits = CHANGE_UID, .uid = none});
}

TEST(each_key_has_its_own_rules_and_export)
{
	struct failure failure;
	struct client *reader;

	struct client *writer = serve_data(NO_SQUASH "[access readers]\nexport = data\n"
	                                             "key_file = key2\nread_only = yes\n");

	ck_assert(!try_to_connect("/data", "key2", &reader, &failure));
	EXPECT(EROFS, reader, OP_MKDIR, .node = client_root(reader), .name = TEXT("new"));
	EXPECT(0, writer, OP_MKDIR, .node = client_root(writer), .name = TEXT("new"));
	ck_assert(try_to_connect("/other", "key2", &reader, &failure));
	ck_assert_ptr_nonnull(strstr(failure.text, "key"));
}

TEST(a_key_is_refused_outside_its_clients)
{
	struct failure failure;
	struct client *client;

	lab_open();
	server_start("",
	             "clients = 198.18.0.0/15\n[access near]\nexport = data\nkey_file = key2\n"
	             "clients = 127.0.0.1\n",
	             0);
	ck_assert(try_to_connect("/data", "key", &client, &failure));
	ck_assert(!try_to_connect("/data", "key2", &client, &failure));
}
