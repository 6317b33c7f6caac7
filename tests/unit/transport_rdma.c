/* The RDMA transport, on the guest's devices. The linker routes its calls through the wrappers
 * here, which fail the n-th one. */
#include <linux/capability.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/rdma/internal.h"
#include "net/rdma/rdma.h"
#include "unit/links.h"

static struct links links;
static struct end *const client = &links.client, *const server = &links.server;

static atomic_int calls_until_fault = -1, events_until_fault = -1;

static bool fault_is_due(atomic_int *countdown)
{
	errno = EIO;
	return *countdown >= 0 && (*countdown)-- == 0;
}

#define WRAP(type, name, failed, parameters, arguments)                                     \
	type __real_##name parameters;                                                      \
	type __wrap_##name parameters;                                                      \
	type __wrap_##name parameters                                                       \
	{                                                                                   \
		return fault_is_due(&calls_until_fault) ? failed : __real_##name arguments; \
	}

/* clang-format off */
WRAP(struct rdma_event_channel *, rdma_create_event_channel, NULL, (void), ())
WRAP(int, rdma_create_id, -1,
     (struct rdma_event_channel *a, struct rdma_cm_id **b, void *c, enum rdma_port_space d),
     (a, b, c, d))
WRAP(int, rdma_migrate_id, -1, (struct rdma_cm_id *a, struct rdma_event_channel *b), (a, b))
WRAP(int, rdma_resolve_addr, -1,
     (struct rdma_cm_id *a, struct sockaddr *b, struct sockaddr *c, int d), (a, b, c, d))
WRAP(int, rdma_resolve_route, -1, (struct rdma_cm_id *a, int b), (a, b))
WRAP(int, rdma_create_qp, -1,
     (struct rdma_cm_id *a, struct ibv_pd *b, struct ibv_qp_init_attr *c), (a, b, c))
WRAP(int, rdma_connect, -1, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b))
WRAP(int, rdma_accept, -1, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b))
WRAP(struct ibv_pd *, ibv_alloc_pd, NULL, (struct ibv_context *a), (a))
WRAP(struct ibv_comp_channel *, ibv_create_comp_channel, NULL, (struct ibv_context *a), (a))
WRAP(struct ibv_cq *, ibv_create_cq, NULL,
     (struct ibv_context *a, int b, void *c, struct ibv_comp_channel *d, int e), (a, b, c, d, e))
WRAP(struct ibv_mr *, ibv_reg_mr_iova2, NULL,
     (struct ibv_pd *a, void *b, size_t c, uint64_t d, unsigned e), (a, b, c, d, e))
/* clang-format on */

static atomic_int refusals_to_destroy;

int __real_ibv_destroy_qp(struct ibv_qp *pair);
int __wrap_ibv_destroy_qp(struct ibv_qp *pair);
int __wrap_ibv_destroy_qp(struct ibv_qp *pair)
{
	if (!refusals_to_destroy)
		return __real_ibv_destroy_qp(pair);
	refusals_to_destroy--;
	return EIO;
}

static int forged_status = -EIO;
static enum rdma_cm_event_type forged_event;

int __real_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int __wrap_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int __wrap_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int result = __real_rdma_get_cm_event(channel, event);

	if (!result && (*event)->event != RDMA_CM_EVENT_CONNECT_REQUEST &&
	    fault_is_due(&events_until_fault)) {
		(*event)->event = forged_event;
		(*event)->status = forged_status;
		(*event)->param.conn.private_data_len = 0;
	}
	return result;
}

static bool attempt_is_over(void)
{
	if (links.connect_request)
		links_accept(&links);
	if (client->established && !client->error)
		client->link->ops->expose_pool(client->link, client->pool);
	return client->error || server->error || (client->registered && server->established);
}

/* Returns whether the attempt failed. The next one must work either way. */
static bool connect_with_fault(atomic_int *countdown, int step)
{
	struct failure failure;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	client->close_on = server->close_on = EVENT_FAILED;
	*countdown = step;
	links_dial(&links);
	links_run_until(&links, attempt_is_over());

	bool failed = client->error || server->error;

	step = *countdown;
	*countdown = -1;
	if (failed) {
		links_reset(&links);
		links_connect(&links);
	}
	links_fini(&links);
	*countdown = step;
	return failed;
}

RDMA_TEST(failed_call_at_any_step_of_connecting_leaves_nothing_behind)
{
	int failures = 0;

	for (int step = 0; calls_until_fault < 0; step++)
		failures += connect_with_fault(&calls_until_fault, step);
	calls_until_fault = -1;
	ck_assert_int_ge(failures, 18);
}

RDMA_TEST(error_event_at_any_step_of_connecting_never_meets_a_destroyed_id)
{
	/* In place of the address, the route, and the first end's establishment. */
	static const enum rdma_cm_event_type errors[][3] = {
		{RDMA_CM_EVENT_ADDR_ERROR, RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_ADDR_CHANGE},
		{RDMA_CM_EVENT_ROUTE_ERROR, RDMA_CM_EVENT_DEVICE_REMOVAL,
	         RDMA_CM_EVENT_ADDR_CHANGE},
		{RDMA_CM_EVENT_UNREACHABLE, RDMA_CM_EVENT_CONNECT_ERROR,
	         RDMA_CM_EVENT_DISCONNECTED},
	};

	for (int step = 0; step < (int)ARRAY_SIZE(errors); step++) {
		for (int i = 0; i < 3; i++) {
			forged_event = errors[step][i];
			ck_assert(connect_with_fault(&events_until_fault, step));
		}
	}
}

RDMA_TEST(rejection_for_a_stale_connection_asks_for_another_try)
{
	forged_event = RDMA_CM_EVENT_REJECTED;
	forged_status = 10;
	events_until_fault = 2;
	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &client->failure), 0);
	links_dial(&links);
	links_run_until(&links, links.connect_request);
	links.connect_request->ops->refuse(links.connect_request);
	links.connect_request = NULL;
	links_run_until(&links, client->error);
	ck_assert_int_eq(client->error, -EAGAIN);
	links_fini(&links);
}

RDMA_TEST(fence_waits_until_the_queue_pair_is_really_destroyed)
{
	links_init(&links);
	links_connect(&links);
	refusals_to_destroy = 3;
	end_close(client);
	links_run_until(&links, !client->is_fencing);
	ck_assert_int_eq(refusals_to_destroy, 0);
	links_fini(&links);
}

/* A second connection between the same two transports. */
static void connect_another(struct links *another)
{
	*another = (struct links){.loop = links.loop, .address = links_address(AF_INET)};
	another->client = (struct end){.transport = client->transport, .memory = client->memory};
	another->server = (struct end){.transport = server->transport, .memory = server->memory};
	links_establish(another);
	links_unlisten(another);
	ck_assert(end_send(&another->client, 1)); /* On iWARP the dialler must speak first. */
	links_run_until(another, another->server.received);
}

/* Keys can be guessed, so here the stranger is simply told the right one. */
RDMA_TEST(pool_is_out_of_reach_of_a_server_that_has_not_been_trusted)
{
	struct test_transfer transfer;
	struct links stranger;

	links_init(&links);
	links_connect(&links);
	connect_another(&stranger);
	server->memory[0] = 1;
	stranger.client.close_on = EVENT_FAILED;
	end_transfer(&stranger.server, &transfer, BULK_TO_CLIENT, end_expose(client), 0, 1);
	links_run_until(&links, stranger.server.error);
	ck_assert_uint_eq(client->memory[0], 0);
	links_reset(&stranger);
	links_fini(&links);
}

static bool client_can_write_to(struct links *from, const struct ibv_mr *target)
{
	struct rdma_link *link = rdma_link_of(from->client.link);
	struct ibv_sge part = {(uintptr_t)link->queue.ring, 1, link->queue.region->lkey};
	struct ibv_send_wr *bad, write = {.sg_list = &part,
	                                  .num_sge = 1,
	                                  .opcode = IBV_WR_RDMA_WRITE,
	                                  .wr.rdma = {(uintptr_t)target->addr, target->rkey}};
	const volatile uint8_t *byte = target->addr;

	link->queue.ring[0] = 0x5a;
	ck_assert_int_eq(ibv_post_send(link->id->qp, &write, &bad), 0);
	links_run_until(from, *byte == 0x5a || from->client.error || from->server.error);
	return *byte == 0x5a;
}

RDMA_TEST(client_cannot_write_where_the_server_keeps_another_clients_data)
{
	struct links other;

	links_init(&links);
	links_connect(&links);

	struct rdma_link *victim = rdma_link_of(server->link);

	connect_another(&other);
	ck_assert(!client_can_write_to(&other, links_use_iwarp() ? victim->queue.staging_region
	                                                         : victim->pool_region));
	links_reset(&other);
	if (links_use_iwarp()) {
		ck_assert_ptr_null(victim->pool_region);
		ck_assert(client_can_write_to(&links, victim->queue.staging_region));
	}
	links_fini(&links);
}

RDMA_TEST(address_on_no_device_is_named)
{
	links_init(&links);
	address_parse(&links.address, "127.0.0.1");
	address_set_port(&links.address, DEFAULT_RDMA_PORT);
	links_dial(&links);
	links_run_until(&links, client->error);
	ck_assert_str_eq(client->failure.text, "no RDMA device here has a route to 127.0.0.1");
	links_fini(&links);
}

RDMA_TEST(one_turn_rings_one_doorbell_and_few_sends_complete)
{
	struct rdma_counts counts;

	links_init(&links);
	links_connect(&links);
	for (int i = 0; i < 20; i++)
		ck_assert(end_send(client, 40));
	links_run_until(&links, server->received == 20);
	transport_rdma_counts(&counts);
	ck_assert_uint_eq(counts.doorbells, 1);
	ck_assert_uint_eq(counts.sends, 20);
	ck_assert_uint_eq(counts.inline_sends, 20);
	ck_assert_uint_eq(counts.completions, 20); /* the receives' */
	links_fini(&links);
}

TEST_WITH(queue_pairs_never_wait_for_a_receive, links_use_rdma() && !links_use_iwarp(), 120)
{
	links_init(&links);
	links_connect(&links);
	for (int i = 0; i < 2; i++) {
		struct ibv_qp *pair = rdma_link_of((i ? client : server)->link)->id->qp;
		struct ibv_qp_init_attr initial;
		struct ibv_qp_attr state;

		ck_assert_int_eq(ibv_query_qp(pair, &state, IBV_QP_RNR_RETRY, &initial), 0);
		ck_assert_uint_eq(state.rnr_retry, 0);
	}
	links_fini(&links);
}

RDMA_TEST(ports_have_their_interfaces_and_addresses)
{
	struct rdma_port_info ports[8];
	unsigned count = transport_rdma_ports(ports, ARRAY_SIZE(ports)), i = 0;
	union address v4 = links_address(AF_INET), v6 = links_address(AF_INET6);

	ck_assert_uint_eq(count, 4);
	while (strcmp(ports[i].device + 3, "0"))
		ck_assert_uint_lt(++i, count);
	ck_assert(ports[i].active);
	ck_assert_str_eq(ports[i].fabric, links_use_iwarp() ? "iWARP" : "RoCE");
	ck_assert_str_eq(ports[i].interface, "rail0");
	ck_assert_uint_eq(ports[i].mtu, 4096);
	ck_assert_uint_eq(ports[i].address_count, 2);
	ck_assert(address_same_host(&ports[i].addresses[0].address, &v4));
	ck_assert(address_same_host(&ports[i].addresses[1].address, &v6));
}

static size_t pinned_bytes(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	while (fgets(line, sizeof(line), status) && strncmp(line, "VmPin:", 6))
		;
	fclose(status);
	return strtoul(line + 6, NULL, 10) * KIB;
}

/* The strict NIC locks a queue's memory, as hardware does. */
RDMA_TEST(link_counts_all_that_it_locks)
{
	links_init(&links);
	links_establish(&links);

	size_t pools = links_use_iwarp() ? 0 : LINKS_POOL_SIZE;

	ck_assert_uint_le(pinned_bytes() - pools,
	                  rdma_link_of(client->link)->queue.locked_size +
	                          rdma_link_of(server->link)->queue.locked_size);
	links_fini(&links);
}

static void limit_locked_memory(size_t size)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

	ck_assert_int_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){size, size}), 0);
	ck_assert_int_eq(syscall(SYS_capset, &header, none), 0);
}

static struct ibv_mr *use_up_locked_memory(void)
{
	struct ibv_mr *region = NULL;

	for (size_t size = LINKS_POOL_SIZE; !region; size -= 32 * KIB)
		region = rdma_register(rdma_link_of(client->link)->domain, client->memory, size, 0);
	return region;
}

RDMA_TEST(pools_shrink_to_the_locked_memory_limit_and_a_miss_names_it)
{
	limit_locked_memory(8 * MIB);
	ck_assert_uint_eq(transport_rdma_pool_size(64 * MIB, 256 * KIB, 2, 0, 0), 512 * KIB);
	ck_assert_uint_eq(transport_rdma_pool_size(64 * MIB, 256 * KIB, 1, 8, 0), 512 * KIB);
	ck_assert_uint_eq(transport_rdma_pool_size(64 * MIB, 256 * KIB, 8, 0, 1), 256 * KIB);
	ck_assert_uint_eq(transport_rdma_pool_size(64 * MIB, 256 * KIB, 64, 0, 1), 64 * MIB);

	struct failure failure;

	links_init(&links);
	limit_locked_memory(MIB);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	links_dial(&links);
	links_run_until(&links, links.connect_request);

	struct ibv_mr *filler = use_up_locked_memory();

	links_accept(&links);
	links_run_until(&links, server->error);
	ck_assert_int_eq(ibv_dereg_mr(filler), 0);
	ck_assert_int_eq(server->error, -ENOMEM);
	ck_assert_ptr_nonnull(strstr(server->failure.text, "(RLIMIT_MEMLOCK) is 1024 KiB"));
	links_run_until(&links, client->error);
	ck_assert_ptr_nonnull(strstr(client->failure.text, "server has reached its locked-memory"));
	links_reset(&links);

	limit_locked_memory(64 * KIB);
	links_dial(&links);
	links_run_until(&links, client->error);
	ck_assert_int_eq(client->error, -ENOMEM);
	ck_assert_ptr_nonnull(strstr(client->failure.text, "(RLIMIT_MEMLOCK) is 64 KiB"));
	links_fini(&links);
}

/* The loop must run meanwhile: removing a device waits for its users. $0 is the driver. */
static void run_beside_loop(const char *command)
{
	char *arguments[] = {(char *)"sh", (char *)"-c", (char *)command, (char *)links_driver(),
	                     NULL};
	pid_t child;
	int status;

	ck_assert_int_eq(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ), 0);
	links_run_until(&links, waitpid(child, &status, WNOHANG) == child);
	ck_assert_int_eq(status, 0);
}

static bool dialling_works(void)
{
	if (client->error || server->error)
		links_reset(&links);
	if (!client->link)
		links_dial(&links);
	return attempt_is_over() && !client->error && !server->error;
}

static void remove_and_return(struct end *end, const char *remove, const char *add)
{
	links_run_until(&links, dialling_works());
	client->close_on = server->close_on = EVENT_FAILED;
	run_beside_loop(remove);
	/* Soft-iWARP may end the connection before it says why. */
	if (!links_use_iwarp() || end->error != -ECONNRESET) {
		ck_assert_int_eq(end->error, -ENODEV);
		ck_assert_ptr_nonnull(strstr(end->failure.text, "was removed"));
	}
	links_reset(&links);
	run_beside_loop(add);
	links_run_until(&links, dialling_works());
	ck_assert(end_send(client, 1));
	links_run_until(&links, server->received);
}

RDMA_TEST(removed_device_is_released_and_used_again_when_it_returns)
{
	struct failure failure;

	links_init(&links);
	ck_assert_int_eq(links_listen(&links, &links.address, &failure), 0);
	remove_and_return(client, "rdma link delete ${0}0c",
	                  "rdma link add ${0}0c type $0 netdev peer0");
	remove_and_return(server, "rdma link delete ${0}0",
	                  "rdma link add ${0}0 type $0 netdev rail0");
	links_fini(&links);
}

#define REMOVE_ALL "printf 'link delete %s\\n' ${0}0 ${0}0c ${0}1 ${0}1c | rdma -b -"
#define ADD_ALL                                        \
	"printf \"link add %s type $0 netdev %s\\n\" " \
	"${0}0 rail0 ${0}0c peer0 ${0}1 rail1 ${0}1c peer1 | rdma -b -"

RDMA_TEST(wildcard_listener_waits_for_the_first_device)
{
	union address wildcard = {.any.sa_family = AF_INET};
	struct failure failure;

	links_init(&links);
	run_beside_loop(REMOVE_ALL);
	address_set_port(&wildcard, address_port(&links.address));
	ck_assert_int_eq(links_listen(&links, &wildcard, &failure), 0);
	links_dial(&links);
	links_run_until(&links, client->error);
	ck_assert_str_eq(client->failure.text, "no RDMA device on this machine");
	run_beside_loop(ADD_ALL);
	links_run_until(&links, dialling_works());
	links_fini(&links);
}
