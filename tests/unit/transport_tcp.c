/* The TCP transport against a peer that is a bare socket. */
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/tcp/internal.h"
#include "unit/links.h"
#include "util/cursor.h"

static struct links links;
static struct end *const client = &links.client, *const server = &links.server;

static void start_listening(void)
{
	struct failure failure;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
}

static int bare_connect(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	ck_assert_int_eq(connect(fd, &links.address.any, address_length(&links.address)), 0);
	return fd;
}

static void bare_send(int fd, const void *bytes, size_t length)
{
	ck_assert_int_eq(send(fd, bytes, length, MSG_NOSIGNAL), (ssize_t)length);
}

static void bare_send_header(int fd, const struct tcp_frame *frame)
{
	uint8_t header[TCP_HEADER_SIZE];
	struct writer writer = writer_of(header, sizeof(header));

	write_u32(&writer, (uint32_t)frame->kind << TCP_LENGTH_BITS | frame->length);
	write_u32(&writer, frame->tag);
	write_u64(&writer, frame->offset);
	bare_send(fd, header, sizeof(header));
}

static bool bare_is_closed(int fd)
{
	char byte;
	ssize_t length = recv(fd, &byte, 1, MSG_DONTWAIT);

	return length == 0 || (length < 0 && errno == ECONNRESET);
}

/* Returns a socket that stands in for the client, and whose preamble came a byte at a time. */
static int start_with_bare_client(void)
{
	start_listening();

	int fd = bare_connect();

	bare_send(fd, TCP_MAGIC, TCP_MAGIC_SIZE);
	for (size_t i = 0; i < LINK_INTRO_SIZE; i++) {
		bare_send(fd, &links_intro.bytes[i], 1);
		loop_step(links.loop);
	}
	links_run_until(&links, links.connect_request);
	ck_assert_int_eq(links_accept(&links), 0);
	links_run_until(&links, server->established);
	return fd;
}

static int start_with_bare_server(void)
{
	links_init(&links);

	int listen_fd = socket(AF_INET, SOCK_STREAM, 0);

	ck_assert_int_eq(bind(listen_fd, &links.address.any, address_length(&links.address)), 0);
	ck_assert_int_eq(listen(listen_fd, 1), 0);
	ck_assert_int_eq(links_dial(&links), 0);
	links_run_until(&links, client->established);

	int fd = accept(listen_fd, NULL, NULL);

	close(listen_fd);
	return fd;
}

static const struct tcp_frame illegal_from_client[] = {
	{0, 1, 0, 0},
	{TCP_FRAME_PULLED + 1, 1, 0, 0},
	{TCP_FRAME_MESSAGE, 0, 0, 0},
	{TCP_FRAME_MESSAGE, NET_MESSAGE_MAX + 1, 0, 0},
	{TCP_FRAME_MESSAGE, 1, 1, 0},
	{TCP_FRAME_MESSAGE, 1, 0, 1},
	{TCP_FRAME_PUSH, 1, LINKS_TAG, 0},
	{TCP_FRAME_PULL, 1, LINKS_TAG, 0},
	{TCP_FRAME_PULLED, 1, LINKS_TAG, 0},
};

TCP_TEST_LOOP(illegal_frame_fails_the_server, ARRAY_SIZE(illegal_from_client))
{
	int fd = start_with_bare_client();

	bare_send_header(fd, &illegal_from_client[_i]);
	links_run_until(&links, server->error);
	ck_assert_int_eq(server->error, -EPROTO);
	close(fd);
	links_fini(&links);
}

static const struct tcp_frame illegal_from_server[] = {
	{TCP_FRAME_PUSH, NET_TRANSFER_MAX + 1, LINKS_TAG, 0},
	{TCP_FRAME_PUSH, 1, LINKS_TAG + 1, 0},
	{TCP_FRAME_PUSH, 2, LINKS_TAG, UINT64_MAX},
	{TCP_FRAME_PULL, 1, LINKS_TAG + 1, 0},
	{TCP_FRAME_PULLED, 1, LINKS_TAG, 0},
};

TCP_TEST_LOOP(illegal_frame_fails_the_client, ARRAY_SIZE(illegal_from_server))
{
	int fd = start_with_bare_server();

	bare_send_header(fd, &illegal_from_server[_i]);
	links_run_until(&links, client->error);
	ck_assert_int_eq(client->error, -EPROTO);
	close(fd);
	links_fini(&links);
}

TCP_TEST(answer_longer_than_the_pull_fails_the_server)
{
	int fd = start_with_bare_client();
	struct test_transfer pull;
	uint8_t request[TCP_HEADER_SIZE];

	end_transfer(server, &pull, BULK_TO_SERVER, (struct remote_buffer){0, LINKS_TAG}, 0, 10);
	links_run_until(&links, recv(fd, request, sizeof(request), MSG_DONTWAIT) > 0);
	bare_send_header(fd, &(struct tcp_frame){TCP_FRAME_PULLED, 11, LINKS_TAG, 0});
	links_run_until(&links, server->error);
	ck_assert_int_eq(server->error, -EPROTO);
	close(fd);
	links_fini(&links);
}

TCP_TEST(server_that_pulls_without_reading_is_dropped)
{
	int fd = start_with_bare_server();

	for (unsigned i = 0; i < 4 * TCP_PULLS_MAX; i++)
		bare_send_header(
			fd, &(struct tcp_frame){TCP_FRAME_PULL, NET_TRANSFER_MAX, LINKS_TAG, 0});
	links_run_until(&links, client->error);
	ck_assert_int_eq(client->error, -EPROTO);
	close(fd);
	links_fini(&links);
}

TCP_TEST(message_that_comes_a_byte_at_a_time_arrives_whole)
{
	static const uint8_t frame[TCP_HEADER_SIZE + 5] = {5, 0, 0, TCP_FRAME_MESSAGE};
	int fd = start_with_bare_client(), on = 1;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	for (size_t i = 0; i < sizeof(frame); i++) {
		ck_assert_uint_eq(server->received, 0);
		bare_send(fd, &frame[i], 1);
		loop_step(links.loop);
	}
	links_run_until(&links, server->received);
	ck_assert_uint_eq(server->last_length, 5);
	close(fd);
	links_fini(&links);
}

TCP_TEST(final_message_arrive_before_the_close)
{
	links_init(&links);
	links_connect(&links);
	ck_assert(end_send(server, 200));
	end_close(server);
	ck_assert(end_send(client, 200));
	links_run_until(&links, client->error);
	ck_assert_uint_eq(client->received, 1);
	links_fini(&links);
}

TCP_TEST(a_dialler_that_closes_sends_nothing_more)
{
	links_init(&links);
	links_connect(&links);
	ck_assert(end_send(client, 200));
	end_close(client);
	links_run_until(&links, server->error);
	ck_assert_uint_eq(server->received, 0);
	links_fini(&links);
}

TCP_TEST(closing_with_much_unsent_resets_the_connection)
{
	static uint8_t bytes[64 * KIB];
	int fd = start_with_bare_client();
	ssize_t length;

	while (end_send(server, NET_MESSAGE_MAX))
		loop_step(links.loop);
	end_close(server);
	while ((length = recv(fd, bytes, sizeof(bytes), 0)) > 0)
		;
	ck_assert(length < 0 && errno == ECONNRESET);
	close(fd);
	links_fini(&links);
}

TCP_TEST(foreign_peer_is_dropped_at_its_first_wrong_byte)
{
	start_listening();

	int fd = bare_connect();

	bare_send(fd, "G", 1);
	links_run_until(&links, bare_is_closed(fd));
	ck_assert_ptr_null(links.connect_request);
	close(fd);
	links_fini(&links);
}

TCP_TEST(silent_connections_are_bounded_and_keep_nobody_out)
{
	int sockets[300];

	start_listening();
	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++) {
		sockets[i] = bare_connect();
		loop_step(links.loop);
	}
	links_connect(&links);
	ck_assert(bare_is_closed(sockets[0]));
	ck_assert(!bare_is_closed(sockets[ARRAY_SIZE(sockets) - 1]));
	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
		close(sockets[i]);
	links_fini(&links);
}

TCP_TEST(listener_rests_while_descriptors_are_short)
{
	struct rlimit usual;
	unsigned busy_turns = 0;

	start_listening();
	ck_assert_int_eq(links_dial(&links), 0);
	ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}) == 0);
	for (int i = 0; i < 1000; i++)
		busy_turns += loop_step(links.loop);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);
	ck_assert_uint_lt(busy_turns, 500);
	ck_assert_ptr_null(links.connect_request);
	links_run_until(&links, links.connect_request);
	links_fini(&links);
}
