/* What every transport promises. */
#include <string.h>

#include "unit/links.h"
#include "util/hash.h"

static struct links links;
static struct end *const client = &links.client, *const server = &links.server;
static struct test_transfer transfers[300];

static void start_connected(void)
{
	links_init(&links);
	links_connect(&links);
}

static void fill(uint8_t *memory, size_t length)
{
	for (size_t i = 0; i + sizeof(uint64_t) <= length; i += sizeof(uint64_t))
		memcpy(memory + i, &(uint64_t){hash_number(i + 1)}, sizeof(uint64_t));
}

static bool pools_agree(size_t length)
{
	return memcmp(client->memory, server->memory, length) == 0;
}

TEST_LOOP(wildcard_listener_takes_both_families, 2)
{
	union address wildcard;
	struct failure failure;

	links_init(&links);
	address_parse(&wildcard, _i ? "::" : "0.0.0.0");
	address_set_port(&wildcard, address_port(&links.address));
	ck_assert_int_eq(links_listen(&links, &wildcard, &failure), 0);
	for (int v6 = 0; v6 < 2; v6++) {
		links.address = links_address(v6 ? AF_INET6 : AF_INET);
		address_set_port(&links.address, address_port(&wildcard));
		links_connect(&links);
		ck_assert(address_same_host(&server->link->local, &links.address));
		ck_assert(address_same_host(&server->link->remote, &client->link->local));
		ck_assert_uint_eq(server->link->peer_window, client->link->window);
		ck_assert_uint_eq(client->link->peer_window, server->link->window);
		ck_assert_str_eq(client->link->device, !links_use_rdma()   ? ""
		                                       : links_use_iwarp() ? "siw0c"
		                                                           : "rxe0c");
		links_reset(&links);
	}
	links_fini(&links);
}

TEST(dialler_uses_the_source_address_that_it_is_given)
{
	links_init(&links);
	address_parse(&links.from, links_use_rdma() ? "198.18.0.2" : "127.0.0.9");
	links_connect(&links);
	ck_assert(address_same_host(&server->link->remote, &links.from));
	links_reset(&links);
	address_parse(&links.from, "198.19.9.9");
	links_dial(&links);
	links_run_until(&links, client->error);
	ck_assert_ptr_nonnull(strstr(client->failure.text, "cannot send from 198.19.9.9"));
	links_fini(&links);
}

TEST(listening_on_a_taken_port_or_a_foreign_address_says_why)
{
	struct failure failure;
	union address foreign;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), -EADDRINUSE);
	ck_assert_ptr_nonnull(strstr(failure.text, "already in use"));
	address_parse(&foreign, "198.19.9.9");
	ck_assert_int_lt(links_listen(&links, &foreign, &failure), 0);
	ck_assert_ptr_nonnull(strstr(failure.text, "198.19.9.9"));
	links_fini(&links);
}

TEST(dialling_a_port_where_nobody_listens_says_so)
{
	links_init(&links);
	links_dial(&links);
	links_run_until(&links, client->error);
	ck_assert_int_eq(client->error, -ECONNREFUSED);
	ck_assert_ptr_nonnull(strstr(client->failure.text, "nothing listens"));
	links_fini(&links);
}

TEST(refused_dialler_fails_and_may_try_again)
{
	struct failure failure;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	client->close_on = EVENT_FAILED;
	links_dial(&links);
	links_run_until(&links, links.connect_request);
	links.connect_request->ops->refuse(links.connect_request);
	links.connect_request = NULL;
	links_run_until(&links, client->error);
	ck_assert_ptr_nonnull(strstr(client->failure.text, "the server"));
	links_reset(&links);
	links_connect(&links);
	links_fini(&links);
}

TEST(connect_request_outlives_its_listener)
{
	struct failure failure;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	links_dial(&links);
	links_run_until(&links, links.connect_request);
	links_unlisten(&links);
	ck_assert_int_eq(links_accept(&links), 0);
	links_run_until(&links, client->established && server->established);
	links_fini(&links);
}

/* The i-th run closes one end after i turns that did something. */
TEST_LOOP(either_end_may_close_at_any_moment_of_connecting, 2)
{
	struct end *closer = _i ? server : client;
	bool connected = false;

	for (int moment = 0; !connected; moment++) {
		struct failure failure;

		links_init(&links);
		ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
		ck_assert_int_eq(links_dial(&links), 0);
		for (int turn = 0; turn < moment && !connected; turn++) {
			if (links.connect_request)
				ck_assert_int_eq(links_accept(&links), 0);
			else
				while (!loop_step(links.loop))
					;
			connected = client->established && server->established;
		}

		bool had_link = closer->link;

		end_close(closer);
		if (had_link && closer == server)
			links_run_until(&links, client->error);
		if (closer == client && server->link)
			links_run_until(&links, server->error);
		links_fini(&links);
	}
}

static size_t length_for(unsigned number)
{
	static const size_t edges[] = {1, 63, 64, 65, 256, 257, 4096, NET_MESSAGE_MAX};

	return number % 3 ? edges[number % ARRAY_SIZE(edges)]
	                  : 1 + hash_number(number) % NET_MESSAGE_MAX;
}

static void check_length(struct end *end)
{
	REQUIRE(end->last_length == length_for(end->received - 1));
}

/* The test knows what the peer has taken, which stands in for credits. */
static bool send_up_to(struct end *from, const struct end *to, unsigned count)
{
	while (from->sent < count && from->sent - to->received < from->link->peer_window &&
	       end_send(from, length_for(from->sent)))
		;
	return to->received == count;
}

static bool exchange(unsigned count)
{
	bool there = send_up_to(client, server, count), back = send_up_to(server, client, count);

	return there && back;
}

TEST(messages_of_every_size_arrive_whole_and_in_order)
{
	start_connected();
	client->on_received = server->on_received = check_length;
	links_run_until(&links, exchange(links_use_rdma() ? 600 : 20000));
	links_fini(&links);
}

TEST(full_link_says_when_it_is_writable_again)
{
	start_connected();
	while (end_send(client, NET_MESSAGE_MAX))
		ck_assert_uint_le(client->sent, client->link->peer_window);
	ck_assert_uint_eq(client->writable, 0);
	links_run_until(&links, client->writable && server->received == client->sent);
	ck_assert(end_send(client, NET_MESSAGE_MAX));
	links_fini(&links);
}

TEST_LOOP(more_transfers_than_any_queue_holds_all_complete, 2)
{
	enum bulk_direction direction = _i ? BULK_TO_CLIENT : BULK_TO_SERVER;
	size_t offset = 0;

	start_connected();
	fill((_i ? server : client)->memory, LINKS_POOL_SIZE);
	for (unsigned i = 0; i < ARRAY_SIZE(transfers); i++) {
		size_t length = i % 200 == 1 ? NET_TRANSFER_MAX : hash_number(i) % 9000;

		links_transfer(&links, &transfers[i], direction, offset, length);
		offset += length;
	}
	links_run_until(&links, end_send(server, 1));
	links_run_until(&links, client->received);
	if (direction == BULK_TO_CLIENT)
		ck_assert_msg(pools_agree(offset), "a message overtook the bytes before it");
	links_run_until(&links, server->done == ARRAY_SIZE(transfers));
	ck_assert(pools_agree(offset));
	ck_assert_uint_eq((_i ? client : server)->memory[offset], 0);
	links_fini(&links);
}

TEST(messages_and_transfers_mix_in_both_directions)
{
	const size_t piece = 60000, count = 64;

	start_connected();
	client->on_received = server->on_received = check_length;
	for (size_t i = 0; i < count; i++) {
		fill((i % 2 ? server : client)->memory + i * piece, piece);
		links_transfer(&links, &transfers[i], i % 2 ? BULK_TO_CLIENT : BULK_TO_SERVER,
		               i * piece, piece);
		exchange(200);
		if (i % 5 == 0)
			loop_step(links.loop);
	}
	links_run_until(&links, exchange(200) && server->done == count);
	ck_assert(pools_agree(count * piece));
	links_fini(&links);
}

TEST(read_is_not_done_because_a_later_write_is)
{
	start_connected();
	fill(client->memory, 64 * KIB);
	links_transfer(&links, &transfers[0], BULK_TO_SERVER, 0, 64 * KIB);
	links_transfer(&links, &transfers[1], BULK_TO_CLIENT, MIB, 1);
	links_run_until(&links, server->done == 2);
	ck_assert(pools_agree(64 * KIB));
	links_fini(&links);
}

TEST_LOOP(transfer_outside_the_exposed_memory_fails_the_link, 2)
{
	start_connected();
	links_transfer(&links, &transfers[0], _i ? BULK_TO_CLIENT : BULK_TO_SERVER, 0, 1);
	links_run_until(&links, server->done);
	transfers[0].transfer.remote.address += LINKS_POOL_SIZE - 1;
	transfers[0].transfer.length = 2;
	server->link->ops->transfer(server->link, &transfers[0].transfer);
	client->close_on = EVENT_FAILED;
	links_run_until(&links, server->error);
	links_fini(&links);
}

TEST(closing_ends_every_transfer_once)
{
	start_connected();
	for (unsigned i = 0; i < ARRAY_SIZE(transfers); i++)
		links_transfer(&links, &transfers[i], i % 2 ? BULK_TO_CLIENT : BULK_TO_SERVER, 0,
		               32 * KIB);
	server->close_on = EVENT_DONE;
	links_run_until(&links, !server->link && !server->is_fencing);
	ck_assert_uint_eq(server->done, 1);
	ck_assert_uint_eq(server->cancelled, ARRAY_SIZE(transfers) - 1);
	links_run_until(&links, client->error);
	links_fini(&links);
}

TEST(no_byte_lands_after_the_diallers_fence)
{
	start_connected();
	memset(server->memory, 1, NET_TRANSFER_MAX);
	for (unsigned i = 0; i < 64; i++)
		links_transfer(&links, &transfers[i], BULK_TO_CLIENT, 0, NET_TRANSFER_MAX);
	while (!client->memory[0])
		loop_step(links.loop);
	end_close(client);
	links_run_until(&links, !client->is_fencing);
	memset(client->memory, 0, NET_TRANSFER_MAX);
	links_run_until(&links, server->error);
	ck_assert_ptr_null(memchr(client->memory, 1, NET_TRANSFER_MAX));
	links_fini(&links);
}

TEST(link_may_be_closed_from_inside_an_event)
{
	start_connected();
	server->close_on = EVENT_RECEIVED;
	for (int i = 0; i < 3; i++)
		ck_assert(end_send(client, 100));
	links_run_until(&links, client->error);
	ck_assert_uint_eq(server->received, 1);
	links_reset(&links);

	client->close_on = EVENT_ESTABLISHED;
	links_dial(&links);
	links_run_until(&links, links.connect_request || client->established);
	if (links.connect_request)
		links_accept(&links);
	links_run_until(&links, client->established);
	ck_assert_ptr_null(client->link);
	links_fini(&links);
}
