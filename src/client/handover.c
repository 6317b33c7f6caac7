#include "client/handover.h"

#include <stdlib.h>

#include "client/cache/retries.h"
#include "client/call/call.h"
#include "client/snapshot.h"
#include "client/state/node.h"

#define ANSWER_NS (5 * NS_PER_S)
#define INVALIDATION_NS (2 * NS_PER_MS)

bool client_server_answers(struct client *client)
{
	struct file_request request = {.op = OP_STATFS, .node = client_root(client)};
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;

	return !client_exchange_within(client, &request, &reply, buffer, ANSWER_NS);
}

void client_set_pausing(struct client *client, bool is_pausing)
{
	client_lock(client);
	/* Programs were held up in the middle of their walks and second tries. */
	if (!is_pausing && monotonic_ns() > client->paused_ns + LATE_WAKE_NS) {
		retries_note_outage(client, client->paused_ns);
		cache_walks_were_held(client);
	}
	client->paused_ns = monotonic_ns();
	client->is_pausing = is_pausing;
	client_unlock(client);
	loop_post(client->lanes[0].loop, &client->upkeep);
}

bool client_hold_invalidations(struct client *client)
{
	client_lock(client);

	bool is_quiet = cache_hold_invalidations(client, monotonic_ns() + INVALIDATION_NS);

	client_unlock(client);
	return is_quiet;
}

void client_release_invalidations(struct client *client)
{
	client_lock(client);
	cache_release_invalidations(client);
	client_unlock(client);
}

bool client_lane_is_at_rest(const struct client_lane *lane)
{
	list_for_each(call, &lane->running, struct call, lane_link)
		if (call != lane->client->notices_call &&
		    (call->state != CALL_AWAITING_LOCK || call->cancelled))
			return false;
	return true;
}

bool client_lane_awaits_server(const struct client_lane *lane)
{
	return lane_inflight(lane->net);
}

static void carry_config(struct archive *archive, struct client_config *config)
{
	archive_string(archive, &config->target);
	ARCHIVE(archive, config->lane_count);
	ARCHIVE(archive, config->pool_size);
	ARCHIVE(archive, config->heartbeat_ms);
	ARCHIVE(archive, config->path_timeout_ms);
	ARCHIVE(archive, config->outage_timeout_ms);
	ARCHIVE(archive, config->max_reconnects);
	ARCHIVE(archive, config->tos);
	ARCHIVE(archive, config->cache);
	if (archive->version >= 2)
		ARCHIVE(archive, config->encrypt);
	archive_expect(archive, config->lane_count && config->lane_count <= NET_LANES_MAX &&
	                                config->heartbeat_ms && config->cache <= CACHE_LOOSE);
}

static void carry_state(struct archive *archive, struct client *client)
{
	session_carry(archive, client->session);
	archive_bytes(archive, &client->server.server, sizeof(client->server.server));
	archive_bytes(archive, &client->server.boot, sizeof(client->server.boot));
	archive_bytes(archive, &client->first_server, sizeof(client->first_server));
	ARCHIVE(archive, client->server.incarnation);
	ARCHIVE(archive, client->server.features);
	ARCHIVE(archive, client->epoch);
	ARCHIVE(archive, client->attach_flags);
	if (archive->version >= 2)
		ARCHIVE(archive, client->kernel_skips_checks);
	ARCHIVE(archive, client->paused_ns);
	archive_text(archive, client->no_rdma_path, sizeof(client->no_rdma_path));
	snapshot_carry(archive, client);
}

void client_save(struct archive *archive, struct client *client)
{
	struct client_config config = client->config;

	config.target = session_target(client->session);
	carry_config(archive, &config);
	client_lock(client);
	carry_state(archive, client);
	client_unlock(client);
}

int client_load(struct archive *archive, struct client **out, struct failure *failure)
{
	struct client_config config = {0};

	carry_config(archive, &config);

	int error = archive->error ? archive->error : client_make(&config, out, failure);

	free((void *)config.target);
	if (!error)
		carry_state(archive, *out);
	return archive->error ? fail(failure, archive->error, "the state is damaged") : error;
}

int client_resume(struct client *client, struct failure *failure)
{
	client_lock(client);
	snapshot_loaded(client);
	cache_resume(client);
	client_unlock(client);
	client_set_pausing(client, false);
	for (unsigned i = 0; i < client->lane_count; i++) {
		client->lanes[i].epoch = client->epoch;
		client->lanes[i].features = client->server.features;
	}

	int error = client_start_lanes(client, failure);

	if (!error)
		client_start_notices(client);
	return error;
}
