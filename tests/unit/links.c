#include "unit/links.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/rdma/rdma.h"
#include "net/tcp/tcp.h"

#define WAIT_NS (20 * NS_PER_S)

const struct link_intro links_intro = {"an intro of thirty-one letters."};

bool links_use_rdma(void)
{
	return getenv("PLAITFS_GUEST") != NULL;
}

bool links_use_iwarp(void)
{
	const char *fabric = getenv("PLAITFS_FABRIC");

	return fabric && !strcmp(fabric, "iwarp");
}

const char *links_driver(void)
{
	return links_use_iwarp() ? "siw" : "rxe";
}

union address links_address(int family)
{
	static const char *const hosts[2][2] = {{"127.0.0.1", "::1"}, {"198.18.0.1", "fd00:0::1"}};
	union address address;
	socklen_t size = sizeof(address);
	int fd = socket(family, SOCK_STREAM, 0);

	ck_assert_int_eq(address_parse(&address, hosts[links_use_rdma()][family == AF_INET6]), 0);
	ck_assert_int_eq(bind(fd, &address.any, address_length(&address)), 0);
	ck_assert_int_eq(getsockname(fd, &address.any, &size), 0);
	close(fd);
	return address;
}

/* Leaves out librdmacm's own, which it keeps for each device that it has seen. */
unsigned open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	unsigned count = 0;

	for (struct dirent *entry; (entry = readdir(directory));) {
		char target[256] = "";

		if (readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1) > 0)
			count += strstr(target, "/uverbs") ? -1u : 1; /* Each has an event file. */
	}
	closedir(directory);
	return count;
}

static void end_saw(struct end *end, enum link_event event)
{
	if (end->close_on == event)
		end_close(end);
}

/* Check's own assertions write to a file even when they hold, which is too slow here. */
static struct end *live_end(void *owner)
{
	struct end *end = owner;

	REQUIRE(end->link && !end->error);
	return end;
}

static void on_established(void *owner)
{
	struct end *end = live_end(owner);

	REQUIRE(!end->established);
	end->established = true;
	end_saw(end, EVENT_ESTABLISHED);
}

static void on_received(void *owner, const void *message, size_t length)
{
	struct end *end = live_end(owner);
	const uint8_t *bytes = message;

	REQUIRE(end->established);
	end_saw(end, EVENT_RECEIVED); /* The bytes must outlast a close. */
	REQUIRE(bytes[0] == (uint8_t)end->received && !memcmp(bytes, bytes + 1, length - 1));
	end->received++;
	end->last_length = length;
	if (end->on_received)
		end->on_received(end);
}

static void on_writable(void *owner)
{
	live_end(owner)->writable++;
}

static void on_registered(void *owner)
{
	live_end(owner)->registered++;
}

static void on_progressed(void *owner)
{
	live_end(owner);
}

static void *on_locate(void *owner, uint32_t tag, uint64_t offset, uint32_t length,
                       enum bulk_direction direction)
{
	bool inside = offset <= LINKS_POOL_SIZE && length <= LINKS_POOL_SIZE - offset;

	return tag == LINKS_TAG && inside ? live_end(owner)->memory + offset : NULL;
}

static void on_failed(void *owner, int error, const char *reason)
{
	struct end *end = live_end(owner);

	REQUIRE(error < 0 && reason[0]);
	end->error = error;
	failure_set(&end->failure, "%s", reason);
	end_saw(end, EVENT_FAILED);
}

static const struct link_events events = {
	.established = on_established,
	.received = on_received,
	.writable = on_writable,
	.registered = on_registered,
	.progressed = on_progressed,
	.locate = on_locate,
	.failed = on_failed,
};

static void on_connect(void *owner, struct connect_request *connect_request)
{
	struct links *links = owner;

	ck_assert_mem_eq(&connect_request->intro, &links_intro, sizeof(links_intro));
	if (links->connect_request)
		links->connect_request->ops->refuse(links->connect_request);
	links->connect_request = connect_request;
}

static void on_done(struct transfer *transfer, int error)
{
	struct end *end = container_of(transfer, struct test_transfer, transfer)->end;

	REQUIRE(error ? end->is_fencing : end->link != NULL);
	end->done += !error;
	end->cancelled += !!error;
	end_saw(end, EVENT_DONE);
}

static void end_init(struct end *end, struct loop *loop)
{
	ck_assert_int_eq(pool_new(loop, LINKS_POOL_SIZE, &end->pool), 0);
	end->memory = pool_base(end->pool);
	end->transport =
		(links_use_rdma() ? transport_rdma_new : transport_tcp_new)(NULL, loop, end->pool);
}

static void on_fenced(struct fence *fence)
{
	struct end *end = container_of(fence, struct end, fence);

	REQUIRE(end->is_fencing);
	end->is_fencing = false;
}

void end_close(struct end *end)
{
	struct link *link = end->link;

	if (!link)
		return;
	end->link = NULL;
	end->is_fencing = true;
	end->fence.done = on_fenced;
	link->ops->close(link, &end->fence);
}

struct remote_buffer end_expose(struct end *end)
{
	struct remote_buffer remote;

	REQUIRE(!end->link->ops->expose(end->link, NULL, end->memory, LINKS_TAG, &remote, NULL));
	return remote;
}

static void end_reset(struct end *end)
{
	*end = (struct end){.transport = end->transport, .pool = end->pool, .memory = end->memory};
}

static void end_fini(struct end *end)
{
	end->transport->ops->free(end->transport);
	pool_free(end->pool);
}

bool end_send(struct end *end, size_t length)
{
	void *room = end->link->ops->reserve(end->link);

	if (room) {
		memset(room, (uint8_t)end->sent++, length);
		end->link->ops->send(end->link, length);
	}
	return room;
}

void links_init(struct links *links)
{
	*links = (struct links){.descriptors = open_descriptors()};
	links->address = links_address(AF_INET);
	ck_assert_int_eq(loop_new(&links->loop), 0);
	end_init(&links->client, links->loop);
	end_init(&links->server, links->loop);
}

static void refuse_request(struct links *links)
{
	if (links->connect_request)
		links->connect_request->ops->refuse(links->connect_request);
	links->connect_request = NULL;
}

/* siw_destroy_qp() waits until a dial is answered, or for MPAREQ_TIMEOUT, which is 10 s. */
static bool are_fenced(struct links *links)
{
	if (links_use_iwarp())
		refuse_request(links);
	return !links->client.is_fencing && !links->server.is_fencing;
}

void links_reset(struct links *links)
{
	end_close(&links->client);
	end_close(&links->server);
	links_run_until(links, are_fenced(links));
	end_reset(&links->client);
	end_reset(&links->server);
	refuse_request(links);
}

void links_fini(struct links *links)
{
	links_reset(links);
	links_unlisten(links);
	end_fini(&links->client);
	end_fini(&links->server);
	loop_free(links->loop);
	ck_assert_uint_eq(open_descriptors(), links->descriptors);
}

int links_listen(struct links *links, const union address *address, struct failure *failure)
{
	struct transport *transport = links->server.transport;

	return transport->ops->listen(transport, address, on_connect, links, &links->listener,
	                              failure);
}

void links_unlisten(struct links *links)
{
	if (links->listener)
		links->server.transport->ops->unlisten(links->listener);
	links->listener = NULL;
}

int links_dial(struct links *links)
{
	struct end *end = &links->client;

	end->error =
		end->transport->ops->dial(end->transport, &links->address, &links->from,
	                                  &links_intro, &events, end, &end->link, &end->failure);
	return end->error;
}

int links_accept(struct links *links)
{
	struct end *end = &links->server;
	struct connect_request *connect_request = links->connect_request;

	links->connect_request = NULL;
	end->error = connect_request->ops->accept(end->transport, connect_request, &events, end,
	                                          &end->link, &end->failure);
	return end->error;
}

void links_establish(struct links *links)
{
	struct end *client = &links->client, *server = &links->server;
	struct failure failure;

	if (!links->listener)
		ck_assert_msg(!links_listen(links, &links->address, &failure), "%s", failure.text);
	links_dial(links);
	links_run_until(links, links->connect_request || client->error);
	ck_assert_msg(!client->error, "%s", client->failure.text);
	ck_assert_msg(!links_accept(links), "%s", server->failure.text);
	links_run_until(links, client->established && server->established);
}

void links_connect(struct links *links)
{
	links_establish(links);

	struct link *link = links->client.link;

	if (link->ops->expose_pool(link, links->client.pool) == -EINPROGRESS)
		links_run_until(links, links->client.registered);
	ck_assert_int_eq(link->ops->expose_pool(link, links->client.pool), 0);
}

struct nap {
	struct timer timer;
	struct loop *loop;
};

static void stop_loop(struct timer *timer)
{
	loop_stop(container_of(timer, struct nap, timer)->loop);
}

uint64_t links_turn(struct links *links, uint64_t deadline_ns, const char *awaited)
{
	struct nap nap = {.timer.fire = stop_loop, .loop = links->loop};

	if (deadline_ns && monotonic_ns() > deadline_ns)
		ck_abort_msg("never saw %s (client: %s; server: %s)", awaited,
		             links->client.failure.text, links->server.failure.text);
	/* An idle loop really sleeps, so that the way to wake it is tested too. */
	if (!loop_step(links->loop)) {
		timer_start(links->loop, &nap.timer, NS_PER_MS);
		loop_run(links->loop);
	}
	return deadline_ns ? deadline_ns : monotonic_ns() + WAIT_NS;
}

void end_transfer(struct end *end, struct test_transfer *transfer, enum bulk_direction direction,
                  struct remote_buffer remote, size_t offset, size_t length)
{
	remote.address += offset;
	transfer->end = end;
	transfer->transfer = (struct transfer){.done = on_done,
	                                       .direction = direction,
	                                       .data = end->memory + offset,
	                                       .length = (uint32_t)length,
	                                       .remote = remote};
	end->link->ops->transfer(end->link, &transfer->transfer);
}

void links_transfer(struct links *links, struct test_transfer *transfer,
                    enum bulk_direction direction, size_t offset, size_t length)
{
	end_transfer(&links->server, transfer, direction, end_expose(&links->client), offset,
	             length);
}
