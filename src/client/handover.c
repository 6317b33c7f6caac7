#include "client/handover.h"

#include <stdlib.h>

#include "client/call/call.h"
#include "client/snapshot.h"
#include "client/state/node.h"

#define ANSWER_NS (5 * NS_PER_S)

bool client_server_answers(struct client *client)
{
	struct file_request request = {.op = OP_STATFS, .node = client_root(client)};
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;

	return !client_exchange_within(client, &request, &reply, buffer, ANSWER_NS);
}

void client_set_pausing(struct client *client, bool is_pausing)
{
	client->is_pausing = is_pausing;
	if (is_pausing)
		return;
	cache_resume(client);
	loop_post(client->lanes[0].loop, &client->upkeep);
	loop_post(client->lanes[0].loop, &client->recalls_done);
}

bool client_lane_is_at_rest(const struct client_lane *lane)
{
	list_for_each(call, &lane->running, struct call, lane_link)
		if (call != lane->client->notices_call &&
		    (call->state != CALL_ASLEEP || call->is_cancelled))
			return false;
	return true;
}

bool client_lane_awaits_server(const struct client_lane *lane)
{
	return lane_inflight(lane->net);
}

static void serialize_config(struct archive *archive, struct client_config *config)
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
	ARCHIVE(archive, config->encrypt);
	archive_expect(archive, config->lane_count && config->lane_count <= NET_LANES_MAX &&
	                                config->heartbeat_ms && config->cache <= CACHE_LOOSE);
}

static void serialize_state(struct archive *archive, struct client *client)
{
	session_serialize(archive, client->session);
	archive_bytes(archive, &client->server.server, sizeof(client->server.server));
	archive_bytes(archive, &client->server.boot, sizeof(client->server.boot));
	archive_bytes(archive, &client->first_server, sizeof(client->first_server));
	ARCHIVE(archive, client->server.incarnation);
	ARCHIVE(archive, client->server.revision);
	ARCHIVE(archive, client->epoch);
	ARCHIVE(archive, client->attach_flags);
	ARCHIVE(archive, client->kernel_skips_checks);
	if (archive->version == 2)
		archive_get(archive); /* when the pause began */
	archive_text(archive, client->no_rdma_path, sizeof(client->no_rdma_path));
	snapshot_serialize(archive, client);
}

void client_save(struct archive *archive, struct client *client)
{
	struct client_config config = client->config;

	config.target = session_target(client->session);
	serialize_config(archive, &config);
	serialize_state(archive, client);
}

int client_load(struct archive *archive, struct client **out, struct failure *failure)
{
	struct client_config config = {0};

	serialize_config(archive, &config);

	int error = archive->error ? archive->error : client_make(&config, out, failure);

	free((void *)config.target);
	if (!error)
		serialize_state(archive, *out);
	return archive->error ? fail(failure, archive->error, "the state is damaged") : error;
}

int client_resume(struct client *client, struct failure *failure)
{
	snapshot_loaded(client);
	for (unsigned i = 0; i < client->lane_count; i++)
		client->lanes[i].epoch = client->epoch;
	client_set_pausing(client, false);
	return client_start_lanes(client, failure);
}
