/* A client's life: its threads, its session, and the order in which they end. */
#include "client/client.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/ops/directory.h"
#include "client/ops/notices.h"
#include "client/ops/pins.h"
#include "client/ops/refresh.h"
#include "net/rdma/rdma.h"
#include "net/tcp/tcp.h"

#define CORES_PER_LANE 4
#define DEFAULT_LANES_MAX 8
#define POOLS_SIZE (32 * MIB) /* all lanes together */
#define POOL_WANTED_MIN (8 * MIB)
#define PATHS_DISCOVERED 4u /* that a small locked-memory limit should leave room for */
#define POOL_LEAST (4 * NET_TRANSFER_MIN)

void client_config_init(struct client_config *config)
{
	cpu_set_t cores;
	int count = sched_getaffinity(0, sizeof(cores), &cores) ? CPU_SETSIZE : CPU_COUNT(&cores);

	*config = (struct client_config){
		.policy = POLICY_MIN_INFLIGHT,
		.lane_count = (unsigned)MIN(MAX(count / CORES_PER_LANE, 1), DEFAULT_LANES_MAX),
		.heartbeat_ms = 200,
		.path_timeout_ms = 800,
		.max_reconnects = -1,
	};
}

static void paths_changed(void *client)
{
	client_announce_change(client);
}

static void greeted(void *owner, unsigned index, const struct server_identity *identity)
{
	struct client *client = owner;
	unsigned epoch = client->lanes[index].epoch;

	calls_recover(&client->lanes[index], identity);
	if (index == 0 && epoch != client->lanes[index].epoch)
		notices_start_again(client);
}

static size_t choose_pool_size(const struct client_config *config)
{
	size_t wanted = MAX(ROUND_UP(POOLS_SIZE / config->lane_count, MIB), POOL_WANTED_MIN);

	/* An RDMA path may be added at any time, so the pools must always fit. */
	return transport_rdma_pool_size(wanted, POOL_LEAST, config->lane_count,
	                                config->discover ? PATHS_DISCOVERED : config->path_count,
	                                0);
}

static int open_session(struct client *client, const struct client_config *config,
                        struct failure *failure)
{
	char host[256] = "";
	struct loop *loops[NET_LANES_MAX];
	struct session_config session = {
		.loops = loops,
		.pool_size = client->config.pool_size,
		.transports =
			{[SCHEME_TCP] = {transport_tcp_new}, [SCHEME_RDMA] = {transport_rdma_new}},
	};

	for (unsigned i = 0; i < client->lane_count; i++) {
		int error = loop_new(&client->lanes[i].loop);

		if (error)
			return fail(failure, error, "cannot make an event loop: %s",
			            error_text(error));
		loops[i] = client->lanes[i].loop;
	}
	gethostname(host, sizeof(host) - 1);
	session.target = config->target;
	session.label = host;
	session.key = config->key;
	session.revision = PROTO_REVISION;
	session.policy = config->policy;
	session.heartbeat_ms = config->heartbeat_ms;
	session.path_timeout_ms = config->path_timeout_ms;
	session.outage_timeout_ms = config->outage_timeout_ms;
	session.max_reconnects = config->max_reconnects;
	session.tos = (uint8_t)config->tos;
	session.encrypt = config->encrypt;
	session.lane_count = client->lane_count;
	session.greeted = greeted;
	session.paths_changed = paths_changed;
	session.owner = client;

	int error = session_new(&session, &client->session, failure);

	for (unsigned i = 0; !error && i < client->lane_count; i++) {
		client->lanes[i].net = session_lane(client->session, i);
		client->lanes[i].pool = lane_pool(client->lanes[i].net);
	}
	return error;
}

int client_start_lanes(struct client *client, struct failure *failure)
{
	for (unsigned i = 0; i < client->lane_count; i++) {
		struct client_lane *lane = &client->lanes[i];
		char name[24];

		snprintf(name, sizeof(name), "lane-%u", i);

		int error = loop_start(lane->loop, name);

		if (error)
			return fail(failure, error, "cannot start a thread: %s", error_text(error));
	}
	client->running = true;
	return 0;
}

static struct client *client_allocate(const struct client_config *config)
{
	struct client *client = xcalloc(1, sizeof(*client));

	client->cache_mode = config->cache;
	client->lane_count = config->lane_count;
	client->lanes = xcalloc(config->lane_count, sizeof(*client->lanes));
	pthread_mutex_init(&client->lock, NULL);
	pthread_cond_init(&client->changed, NULL);
	list_init(&client->files);
	list_init(&client->directories);
	list_init(&client->idle_batches);
	list_init(&client->lock_waits);
	list_init(&client->removed);
	list_init(&client->pinned);
	nodes_init(client);
	cache_init(client);
	notices_init(client);
	callers_init(&client->callers);
	refresh_init(client);
	for (unsigned i = 0; i < client->lane_count; i++) {
		client->lanes[i].client = client;
		list_init(&client->lanes[i].unanswered);
		calls_init(&client->lanes[i]);
	}
	return client;
}

int client_make(const struct client_config *config, struct client **out, struct failure *failure)
{
	struct client *client = *out = client_allocate(config);

	client->config = (struct client_config){
		.lane_count = config->lane_count,
		.pool_size = config->pool_size ? config->pool_size : choose_pool_size(config),
		.heartbeat_ms = config->heartbeat_ms,
		.path_timeout_ms = config->path_timeout_ms,
		.outage_timeout_ms = config->outage_timeout_ms,
		.max_reconnects = config->max_reconnects,
		.tos = config->tos,
		.encrypt = config->encrypt,
		.opens_devices = config->opens_devices,
		.cache = config->cache,
	};
	return open_session(client, config, failure);
}

int client_new(const struct client_config *config, struct client **out, struct failure *failure)
{
	if (config->lane_count < 1 || config->lane_count > NET_LANES_MAX || !config->path_count)
		return fail(failure, -EINVAL, "a client needs a path, and from 1 to %u lanes",
		            NET_LANES_MAX);

	struct client *client;
	int error = client_make(config, &client, failure);

	error = error ? error : client_start_lanes(client, failure);
	error = error ? error : client_connect(client, config, failure);
	if (error) {
		client_free(client);
		return error;
	}
	loop_post(client->lanes[0].loop, &client->recalls_done);
	*out = client;
	return 0;
}

static void session_closed(void *owner)
{
	struct client *client = owner;

	client_lock(client);
	client->closed = true;
	pthread_cond_broadcast(&client->changed);
	client_unlock(client);
}

size_t client_close(struct client *client, uint64_t timeout_ns)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ns;

	client->closing = true;
	client_lock(client);
	while (client->behind_bytes &&
	       condition_wait_until(&client->changed, &client->lock, deadline_ns))
		;
	client_unlock(client);

	session_close(client->session, session_closed);
	client_lock(client);
	while (!client->closed || client->behind_bytes)
		pthread_cond_wait(&client->changed, &client->lock);

	size_t lost = client->lost_bytes;

	client_unlock(client);
	return lost;
}

struct idle_check {
	struct client_lane *lane;
	bool is_idle;
};

static void check_idle(void *context)
{
	struct idle_check *check = context;

	check->is_idle = list_is_empty(&check->lane->running);
}

/* Every call of a closed client ends by itself, though one that sleeps does so when it next tries.
 */
static void await_idle(struct client_lane *lane)
{
	struct client *client = lane->client;

	for (struct idle_check check = {lane, false}; !check.is_idle;) {
		client_lock(client);

		uint64_t changes = client->changes;

		client_unlock(client);
		loop_call(lane->loop, check_idle, &check);
		client_lock(client);
		while (!check.is_idle && client->changes == changes)
			pthread_cond_wait(&client->changed, &client->lock);
		client_unlock(client);
	}
}

void client_free(struct client *client)
{
	if (client->running && !client->closing)
		client_close(client, 0);
	for (unsigned i = 0; client->running && i < client->lane_count; i++)
		await_idle(&client->lanes[i]);
	for (unsigned i = 0; i < client->lane_count && client->lanes[i].loop; i++)
		loop_join(client->lanes[i].loop);
	if (client->session)
		session_free(client->session);
	for (unsigned i = 0; i < client->lane_count; i++) {
		list_for_each(call, &client->lanes[i].spare, struct call, lane_link)
			free(call);
		loop_free(client->lanes[i].loop);
	}
	directories_free(client);
	pins_free(client);
	list_for_each(file, &client->files, struct file, link) {
		file->references = 1;
		file_detach_if_last(client, file);
		pages_closed(client, file->node);
		file_free(client, file);
	}
	ids_fini(&client->file_ids);
	cache_fini(client);
	nodes_free(client);
	callers_fini(&client->callers);
	pthread_cond_destroy(&client->changed);
	pthread_mutex_destroy(&client->lock);
	free(client->lanes);
	free(client);
}

struct session *client_session(struct client *client)
{
	return client->session;
}

struct span client_root(const struct client *client)
{
	return node_handle(client->root);
}

bool client_sends_groups(const struct client *client)
{
	return client->attach_flags & ATTACH_USES_GROUPS;
}

size_t client_io_max(struct client *client)
{
	size_t quarter = pool_size(client->lanes[0].pool) / 4 / POOL_UNIT * POOL_UNIT;

	return MIN(NET_TRANSFER_MAX, quarter);
}
