#include <stdio.h>
#include <stdlib.h>

#include "net/session/internal.h"

int session_new(const struct session_config *config, struct session **out, struct failure *failure)
{
	REQUIRE(config->lane_count >= 1 && config->lane_count <= NET_LANES_MAX);
	REQUIRE(config->heartbeat_ms > 0);
	if (strlen(config->target) >= NET_TARGET_MAX)
		return fail(failure, -ENAMETOOLONG, "the export's path is longer than %u bytes",
		            NET_TARGET_MAX - 1);

	struct session *session = xcalloc(1, sizeof(*session));

	session->config = *config;
	session->policy = config->policy;
	session->open_lanes = config->lane_count;
	snprintf(session->target, sizeof(session->target), "%s", config->target);
	snprintf(session->label, sizeof(session->label), "%s", config->label ? config->label : "");
	loop_random(config->loops[0], &session->token, sizeof(session->token));
	session->id = handshake_session_id(&session->token, session->target);
	pthread_mutex_init(&session->lock, NULL);

	for (unsigned i = 0; i < config->lane_count; i++) {
		int error = lane_new(session, i, failure);

		if (error) {
			session_free(session);
			return error;
		}
	}
	*out = session;
	return 0;
}

void session_wake_lanes(struct session *session)
{
	for (unsigned i = 0; i < session->config.lane_count; i++)
		loop_post(session->lanes[i]->loop, &session->lanes[i]->wake);
}

void session_close(struct session *session, void (*closed)(void *owner))
{
	pthread_mutex_lock(&session->lock);
	session->closing = true;
	session->closed = closed;
	session_wake_lanes(session);
	pthread_mutex_unlock(&session->lock);
}

void session_lane_closed(struct session *session)
{
	if (--session->open_lanes == 0 && session->closed)
		session->closed(session->config.owner);
}

void session_free(struct session *session)
{
	if (!session)
		return;
	for (unsigned i = 0; i < session->config.lane_count; i++)
		lane_free(session->lanes[i]);
	pthread_mutex_destroy(&session->lock);
	explicit_bzero(session, sizeof(*session));
	free(session);
}

struct lane *session_lane(struct session *session, unsigned index)
{
	REQUIRE(index < session->config.lane_count);
	return session->lanes[index];
}

const char *session_target(const struct session *session)
{
	return session->target;
}

void session_set_policy(struct session *session, enum policy policy)
{
	session->policy = policy;
}

uint32_t session_transfer_max(const struct session *session)
{
	return session->transfer_max;
}

static void describe_path(const struct session *session, const struct path *path,
                          struct path_status *status)
{
	uint64_t rtt_ns = 0, rtt_count = 0;

	*status = (struct path_status){
		.url = path->url,
		.state = path->state,
		.error = path->error,
		.failed_attempts = path->failed_attempts,
		.remote = path->remote,
		.cipher =
			path->state == PATH_CONNECTED && !(path->up_lanes & ~path->encrypted_lanes)
				? CIPHER_NAME
				: "",
		.reconnects = path->reconnects,
	};
	memcpy(status->reason, path->reason, sizeof(status->reason));
	memcpy(status->device, path->device, sizeof(status->device));

	for (unsigned i = 0; i < session->config.lane_count; i++) {
		const struct route *route = session->lanes[i]->routes[path - session->paths];

		if (!route || route->serial != path->serial)
			continue;

		const struct route_counters *counters = &route->counters;
		uint64_t lane_rtt_ns = local_counter_get(&counters->rtt_ns);

		status->inflight += local_counter_get(&counters->inflight);
		status->requests += local_counter_get(&counters->requests);
		status->read_bytes += local_counter_get(&counters->read_bytes);
		status->written_bytes += local_counter_get(&counters->written_bytes);
		status->failovers += local_counter_get(&counters->failovers);
		status->integrity_errors += local_counter_get(&counters->integrity_errors);
		if (path->state == PATH_CONNECTED && local_counter_get(&counters->silent))
			strcpy(status->reason, "no answer: the server is busy, or the path is cut");
		rtt_ns += lane_rtt_ns;
		rtt_count += lane_rtt_ns > 0;
	}
	if (rtt_count)
		status->rtt_us = ROUND_UP(rtt_ns / rtt_count, NS_PER_US) / NS_PER_US;
}

static const struct path *path_added_after(const struct session *session, uint64_t serial)
{
	const struct path *next = NULL;

	for (const struct path *path = session->paths; path < session->paths + NET_PATHS_MAX;
	     path++)
		if (path->serial > serial && !path_is_hidden(path) &&
		    (!next || path->serial < next->serial))
			next = path;
	return next;
}

void session_get_status(struct session *session, struct session_status *status)
{
	bool rdma_is_up = false;

	*status = (struct session_status){
		.id = session->id,
		.policy = session->policy,
		.lane_count = session->config.lane_count,
	};
	for (unsigned i = 0; i < status->lane_count; i++) {
		status->credit_waits += local_counter_get(&session->lanes[i]->credit_waits);
		status->slot_waits += local_counter_get(&session->lanes[i]->slot_waits);
	}

	pthread_mutex_lock(&session->lock);
	status->queue_depth = session->queue_depth;
	status->fingerprint = key_fingerprint(&session->config.key);
	status->transfer_max = session->transfer_max;
	memcpy(status->rdma_problem, session->rdma_problem, sizeof(status->rdma_problem));
	for (const struct path *path = path_added_after(session, 0); path;
	     path = path_added_after(session, path->serial)) {
		describe_path(session, path, &status->paths[status->path_count++]);
		rdma_is_up |= path->state == PATH_CONNECTED && path->url.scheme == SCHEME_RDMA;
	}
	pthread_mutex_unlock(&session->lock);

	for (struct path_status *path = status->paths; path < status->paths + status->path_count;
	     path++)
		path->standby = rdma_is_up && path->state == PATH_CONNECTED &&
		                path->url.scheme == SCHEME_TCP;
}
