/* Sessions on the server. The first connection to prove itself begins one, and the rest join it.
 *
 * A session ends as a whole. Each lane's thread stops starting calls; the last to do so tells the
 * owner; each lane goes once its calls and connections have; the last to go ends the session. A
 * connection that arrives meanwhile waits, so two incarnations never overlap. */
#include <stdio.h>
#include <stdlib.h>

#include "net/service/internal.h"

#define GRAVES_MAX 1024u /* of each kind; the oldest is forgotten */

static void bury(struct svc_graveyard *yard, const struct svc_peer *peer)
{
	struct svc_grave *grave;

	if (yard->count == GRAVES_MAX) {
		grave = list_pop(&yard->graves, struct svc_grave, link);
	} else {
		grave = xmalloc(sizeof(*grave));
		yard->count++;
	}
	grave->id = peer->public.id;
	memcpy(grave->reason, peer->reason, sizeof(grave->reason));
	list_append(&yard->graves, &grave->link);
}

static bool is_buried(struct svc_graveyard *yard, const struct net_id *id, struct failure *refusal)
{
	list_for_each(grave, &yard->graves, struct svc_grave, link) {
		if (net_id_equal(&grave->id, id)) {
			failure_set(refusal, "%s", grave->reason);
			return true;
		}
	}
	return false;
}

void svc_peers_fini(struct service *service)
{
	list_splice(&service->banned.graves, &service->departed.graves);
	list_for_each(grave, &service->banned.graves, struct svc_grave, link)
		free(grave);
	hash_fini(&service->peers_by_id);
}

static struct svc_peer *find_peer(struct service *service, const struct net_id *id)
{
	hash_for_each(peer, &service->peers_by_id, service_hash_id(id), struct svc_peer, by_id)
		if (net_id_equal(&peer->public.id, id))
			return peer;
	return NULL;
}

/* Under the lock. */
static struct svc_peer *peer_new(struct svc_thread *thread, const struct svc_admission *admission)
{
	struct service *service = thread->service;
	const struct hello *hello = &admission->hello;
	struct svc_peer *peer = xcalloc(1, sizeof(*peer));

	peer->target = xstrdup(hello->target);
	peer->label = xstrdup(hello->label);
	peer->public = (struct peer){
		.id = admission->session,
		.target = peer->target,
		.label = peer->label,
		.features = hello->features & service->config.features,
	};
	peer->incarnation = svc_thread_random(thread);
	peer->begun_ns = monotonic_ns();
	hash_insert(&service->peers_by_id, &peer->by_id, service_hash_id(&peer->public.id));
	list_append(&service->peers, &peer->link);
	service->holds++;
	return peer;
}

static void peer_free(struct service *service, struct svc_peer *peer)
{
	pthread_mutex_lock(&service->lock);
	hash_remove(&service->peers_by_id, &peer->by_id);
	list_remove(&peer->link);
	pthread_mutex_unlock(&service->lock);
	free(peer->target);
	free(peer->label);
	free(peer);
	service_wake_threads(service);
	service_release(service);
}

/* Under the lock. A session that is still beginning is left for its own thread to end. */
static void start_ending(struct service *service, struct svc_peer *peer, enum peer_end why,
                         const char *reason, bool ban)
{
	if (peer->doomed)
		return;
	peer->doomed = true;
	peer->why = why;
	peer->banned = ban;
	snprintf(peer->reason, sizeof(peer->reason), "%s", reason);
	if (peer->state == PEER_LIVE)
		peer->state = PEER_ENDING;
	/* After a goodbye, a handshake that was on its way must not begin the session again. */
	if (ban || why == PEER_LEFT)
		bury(ban ? &service->banned : &service->departed, peer);
	service_wake_threads(service);
}

void svc_peers_shut_down(struct service *service)
{
	pthread_mutex_lock(&service->lock);
	list_for_each(peer, &service->peers, struct svc_peer, link)
		start_ending(service, peer, PEER_SHUTDOWN, "the server is shutting down", false);
	pthread_mutex_unlock(&service->lock);
	service_wake_threads(service);
}

void svc_peer_leave(struct svc_lane *lane)
{
	struct service *service = lane->thread->service;

	pthread_mutex_lock(&service->lock);
	start_ending(service, lane->peer, PEER_LEFT, "the session has ended", false);
	pthread_mutex_unlock(&service->lock);
}

int service_evict(struct service *service, const struct net_id *id, const char *reason, bool ban)
{
	pthread_mutex_lock(&service->lock);

	struct svc_peer *peer = find_peer(service, id);
	bool live = peer && !peer->doomed;

	if (live)
		start_ending(service, peer, PEER_EVICTED, reason, ban);
	pthread_mutex_unlock(&service->lock);
	return live ? 0 : -ENOENT;
}

/* Under the lock. The session cannot end before this thread next reviews the lane. */
static struct svc_lane *get_lane(struct svc_thread *thread, struct svc_peer *peer, unsigned index)
{
	if (!peer->lanes[index]) {
		struct svc_lane *lane = xcalloc(1, sizeof(*lane));

		lane->peer = peer;
		lane->thread = thread;
		lane->index = index;
		list_append(&thread->lanes, &lane->link);
		peer->lanes[index] = lane;
		peer->lane_count++;
		peer->serving_lanes++;
	}
	REQUIRE(peer->lanes[index]->thread == thread);
	return peer->lanes[index];
}

static int open_ledger(struct svc_lane *lane, struct failure *refusal)
{
	const struct service_config *config = &lane->thread->service->config;
	size_t size = ledger_size(config->queue_depth + 1);
	void *memory = config->ops->ledger_open(config->owner, &lane->peer->public, lane->index,
	                                        &size, refusal);

	if (!memory)
		return -EACCES;
	lane->ledger = ledger_attach(memory, size, svc_thread_random(lane->thread));
	lane->ledger_size = size;
	/* Perhaps more than the depth: requests from before it was lowered must still finish. */
	lane->slot_count = ledger_slot_count(size);
	lane->slots = xcalloc(lane->slot_count, sizeof(*lane->slots));
	for (unsigned i = 0; i < lane->slot_count; i++)
		lane->slots[i].sequence = ledger_sequence(lane->ledger, i);
	return 0;
}

/* Under the lock. Finds the session or makes one, and counts the connection. */
static int reserve(struct svc_conn *conn, struct svc_peer **out, struct failure *refusal)
{
	struct service *service = conn->thread->service;
	const struct service_config *config = &service->config;
	const struct svc_admission *admission = conn->admission;
	struct svc_peer *peer = find_peer(service, &admission->session);
	const struct svc_lane *lane = peer ? peer->lanes[admission->lane] : NULL;

	if (!peer && (is_buried(&service->banned, &admission->session, refusal) ||
	              is_buried(&service->departed, &admission->session, refusal)))
		return -EACCES;
	if (service->stopping || (peer && peer->state != PEER_LIVE))
		return -EAGAIN;

	const struct svc_conn *replaced = lane ? lane->conns[admission->hello.path] : NULL;

	if (replaced && replaced->dial >= admission->hello.dial)
		return -EALREADY;
	if (!replaced && service->connection_count >= config->max_connections)
		return fail(refusal, -EACCES,
		            "the server is at its limit of %u connections "
		            "(max_connections)",
		            config->max_connections);
	if (!peer && service->peers_by_id.count >= config->max_sessions)
		return fail(refusal, -EACCES,
		            "the server is at its limit of %u sessions (max_sessions)",
		            config->max_sessions);
	service->connection_count++;
	*out = peer ? peer : peer_new(conn->thread, admission);
	return 0;
}

static struct svc_lane *begin(struct svc_conn *conn, struct svc_peer *peer, struct failure *refusal)
{
	struct service *service = conn->thread->service;
	const struct service_config *config = &service->config;

	if (config->ops->begin(config->owner, &peer->public, &conn->admission->key,
	                       &conn->address.remote, refusal)) {
		peer_free(service, peer);
		return NULL;
	}
	pthread_mutex_lock(&service->lock);

	struct svc_lane *lane = get_lane(conn->thread, peer, conn->admission->lane);

	pthread_mutex_unlock(&service->lock);

	int error = open_ledger(lane, refusal);

	pthread_mutex_lock(&service->lock);
	if (error)
		start_ending(service, peer, PEER_EXPIRED, refusal->text, false);
	if (peer->doomed)
		error = fail(refusal, -EACCES, "%s", peer->reason);
	peer->state = error ? PEER_ENDING : PEER_LIVE;
	pthread_mutex_unlock(&service->lock);
	service_wake_threads(service);
	return error ? NULL : lane;
}

static struct svc_lane *join(struct svc_conn *conn, struct svc_lane *lane, struct failure *refusal)
{
	const struct service_config *config = &conn->thread->service->config;

	if (config->ops->join(config->owner, &lane->peer->public, &conn->admission->key,
	                      &conn->address.remote, refusal))
		return NULL;
	return lane->ledger || !open_ledger(lane, refusal) ? lane : NULL;
}

int svc_peer_attach(struct svc_conn *conn, struct failure *refusal)
{
	struct service *service = conn->thread->service;
	struct svc_lane *lane = NULL;
	struct svc_peer *peer = NULL;

	pthread_mutex_lock(&service->lock);

	int error = reserve(conn, &peer, refusal);

	if (!error && peer->state == PEER_LIVE)
		lane = get_lane(conn->thread, peer, conn->admission->lane);
	pthread_mutex_unlock(&service->lock);
	if (error)
		return error;

	lane = lane ? join(conn, lane, refusal) : begin(conn, peer, refusal);
	conn->path = conn->admission->hello.path;
	conn->dial = conn->admission->hello.dial;
	if (lane && lane->conns[conn->path])
		svc_conn_close(lane->conns[conn->path]);

	pthread_mutex_lock(&service->lock);
	conn->lane = lane;
	if (lane) {
		lane->conns[conn->path] = conn;
		tally_set(&lane->silent_ms, 0);
	} else {
		service->connection_count--;
	}
	pthread_mutex_unlock(&service->lock);
	return lane ? 0 : -EACCES;
}

void svc_peer_detach(struct svc_conn *conn)
{
	struct svc_thread *thread = conn->thread;

	pthread_mutex_lock(&thread->service->lock);
	conn->lane->conns[conn->path] = NULL;
	thread->service->connection_count--;
	pthread_mutex_unlock(&thread->service->lock);
	if (conn->lane->closing)
		loop_post(thread->loop, &thread->wake);
}

static void stop_serving(struct svc_lane *lane)
{
	struct service *service = lane->thread->service;

	lane->closing = true;
	for (unsigned path = 0; path < NET_PATHS_MAX; path++)
		if (lane->conns[path])
			svc_calls_drop_unstarted(lane->conns[path]);

	pthread_mutex_lock(&service->lock);

	bool last = --lane->peer->serving_lanes == 0;

	pthread_mutex_unlock(&service->lock);
	if (last)
		service->config.ops->closing(service->config.owner, &lane->peer->public);
}

static void lane_end(struct svc_lane *lane)
{
	struct service *service = lane->thread->service;
	const struct service_config *config = &service->config;
	struct svc_peer *peer = lane->peer;

	if (lane->ledger)
		config->ops->ledger_close(config->owner, &peer->public, lane->index, lane->ledger,
		                          lane->ledger_size,
		                          peer->why == PEER_LEFT || peer->banned);
	pthread_mutex_lock(&service->lock);
	peer->lanes[lane->index] = NULL;

	bool last = --peer->lane_count == 0;

	pthread_mutex_unlock(&service->lock);
	list_remove(&lane->link);
	free(lane->slots);
	free(lane);
	if (last) {
		config->ops->end(config->owner, &peer->public, peer->why);
		peer_free(service, peer);
	}
}

void svc_lane_review(struct svc_lane *lane)
{
	const struct svc_peer *peer = lane->peer;
	bool busy = false;

	if (peer->state != PEER_ENDING)
		return;
	if (!lane->closing)
		stop_serving(lane);
	for (unsigned path = 0; path < NET_PATHS_MAX; path++) {
		struct svc_conn *conn = lane->conns[path];

		if (conn && (peer->why == PEER_LEFT || peer->why == PEER_EXPIRED))
			svc_conn_close(conn);
		else if (conn && !lane->running && conn->state == CONN_READY)
			svc_conn_dismiss(conn, peer->reason);
		busy |= lane->conns[path] != NULL;
	}
	if (!busy && !lane->running)
		lane_end(lane);
}

uint64_t svc_peer_silent_ms(const struct svc_peer *peer)
{
	uint64_t silent_ms = UINT64_MAX;

	for (unsigned i = 0; i < NET_LANES_MAX; i++)
		if (peer->lanes[i])
			silent_ms = MIN(silent_ms, tally_get(&peer->lanes[i]->silent_ms));
	return silent_ms;
}

void svc_lane_sweep(struct svc_lane *lane, unsigned elapsed_ms)
{
	struct service *service = lane->thread->service;
	unsigned timeout_ms = service->config.session_timeout_ms;

	tally_add(&lane->silent_ms, elapsed_ms);
	if (tally_get(&lane->silent_ms) <= timeout_ms)
		return;
	pthread_mutex_lock(&service->lock);
	if (svc_peer_silent_ms(lane->peer) > timeout_ms)
		start_ending(service, lane->peer, PEER_EXPIRED, "the session expired", false);
	pthread_mutex_unlock(&service->lock);
}
