/* Sessions on the server. The first connection to prove itself begins one, and the rest join it.
 *
 * A session ends as a whole. Each lane's thread stops starting calls; the last to do so tells the
 * owner; each lane goes once its calls and connections have; the last to go ends the session. A
 * connection that arrives meanwhile waits, so two incarnations never overlap. */
#include <stdio.h>
#include <stdlib.h>

#include "net/service/internal.h"

#define TOMBSTONES_MAX 1024u /* of each kind; the oldest is forgotten */

static void tombstone_add(struct tombstones *tombstones, const struct service_peer *peer)
{
	struct tombstone *tombstone;

	if (tombstones->count == TOMBSTONES_MAX) {
		tombstone = list_pop(&tombstones->list, struct tombstone, link);
	} else {
		tombstone = xmalloc(sizeof(*tombstone));
		tombstones->count++;
	}
	tombstone->id = peer->public.id;
	memcpy(tombstone->reason, peer->reason, sizeof(tombstone->reason));
	list_append(&tombstones->list, &tombstone->link);
}

static bool has_tombstone(struct tombstones *tombstones, const struct net_id *id,
                          struct failure *refusal)
{
	list_for_each(tombstone, &tombstones->list, struct tombstone, link) {
		if (net_id_equal(&tombstone->id, id)) {
			failure_set(refusal, "%s", tombstone->reason);
			return true;
		}
	}
	return false;
}

void service_peers_fini(struct service *service)
{
	list_splice(&service->banned.list, &service->closed.list);
	list_for_each(tombstone, &service->banned.list, struct tombstone, link)
		free(tombstone);
	hash_fini(&service->peers_by_id);
}

static struct service_peer *find_peer(struct service *service, const struct net_id *id)
{
	hash_for_each(peer, &service->peers_by_id, service_hash_id(id), struct service_peer, by_id)
		if (net_id_equal(&peer->public.id, id))
			return peer;
	return NULL;
}

/* Under the lock. */
static struct service_peer *peer_new(struct service_thread *thread,
                                     const struct service_admission *admission)
{
	struct service *service = thread->service;
	const struct hello *hello = &admission->hello;
	struct service_peer *peer = xcalloc(1, sizeof(*peer));

	peer->target = xstrdup(hello->target);
	peer->label = xstrdup(hello->label);
	peer->public = (struct peer){
		.id = admission->session,
		.target = peer->target,
		.label = peer->label,
	};
	/* Even and not 0: see INCARNATION_OF_OLD_SERVER. */
	peer->incarnation = service_thread_random(thread) << 1;
	peer->begun_ns = monotonic_ns();
	hash_insert(&service->peers_by_id, &peer->by_id, service_hash_id(&peer->public.id));
	list_append(&service->peers, &peer->link);
	service->holds++;
	return peer;
}

static void peer_free(struct service *service, struct service_peer *peer)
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
static void start_ending(struct service *service, struct service_peer *peer, enum peer_end why,
                         const char *reason, bool ban)
{
	if (peer->must_end)
		return;
	peer->must_end = true;
	peer->why = why;
	peer->banned = ban;
	snprintf(peer->reason, sizeof(peer->reason), "%s", reason);
	if (peer->state == PEER_LIVE)
		peer->state = PEER_ENDING;
	/* After a goodbye, a handshake that was on its way must not begin the session again. */
	if (ban || why == PEER_LEFT)
		tombstone_add(ban ? &service->banned : &service->closed, peer);
	service_wake_threads(service);
}

void service_peers_shut_down(struct service *service)
{
	pthread_mutex_lock(&service->lock);
	list_for_each(peer, &service->peers, struct service_peer, link)
		start_ending(service, peer, PEER_SHUTDOWN, "the server is shutting down", false);
	pthread_mutex_unlock(&service->lock);
	service_wake_threads(service);
}

void service_peer_leave(struct service_lane *lane)
{
	struct service *service = lane->thread->service;

	pthread_mutex_lock(&service->lock);
	start_ending(service, lane->peer, PEER_LEFT, "the session has ended", false);
	pthread_mutex_unlock(&service->lock);
}

int service_evict(struct service *service, const struct net_id *id, const char *reason, bool ban)
{
	pthread_mutex_lock(&service->lock);

	struct service_peer *peer = find_peer(service, id);
	bool live = peer && !peer->must_end;

	if (live)
		start_ending(service, peer, PEER_EVICTED, reason, ban);
	pthread_mutex_unlock(&service->lock);
	return live ? 0 : -ENOENT;
}

/* Under the lock. The session cannot end before this thread next reviews the lane. */
static struct service_lane *get_lane(struct service_thread *thread, struct service_peer *peer,
                                     unsigned index)
{
	if (!peer->lanes[index]) {
		struct service_lane *lane = xcalloc(1, sizeof(*lane));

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

static int open_reply_cache(struct service_lane *lane, struct failure *refusal)
{
	const struct service_config *config = &lane->thread->service->config;
	size_t size = reply_cache_size(config->queue_depth + 1);
	void *memory = config->ops->reply_cache_open(config->owner, &lane->peer->public,
	                                             lane->index, &size, refusal);

	if (!memory)
		return -EACCES;
	lane->reply_cache = reply_cache_attach(memory, size, service_thread_random(lane->thread));
	lane->reply_cache_size = size;
	/* Perhaps more than the depth: requests from before it was lowered must still finish. */
	lane->slot_count = reply_cache_slot_count(size);
	lane->slots = xcalloc(lane->slot_count, sizeof(*lane->slots));
	for (unsigned i = 0; i < lane->slot_count; i++)
		lane->slots[i].sequence = reply_cache_sequence(lane->reply_cache, i);
	return 0;
}

/* Under the lock. Finds the session or makes one, and counts the connection. */
static int reserve(struct service_conn *conn, struct service_peer **out, struct failure *refusal)
{
	struct service *service = conn->thread->service;
	const struct service_config *config = &service->config;
	const struct service_admission *admission = conn->admission;
	struct service_peer *peer = find_peer(service, &admission->session);
	const struct service_lane *lane = peer ? peer->lanes[admission->lane] : NULL;

	if (!peer && (has_tombstone(&service->banned, &admission->session, refusal) ||
	              has_tombstone(&service->closed, &admission->session, refusal)))
		return -EACCES;
	if (service->stopping || (peer && peer->state != PEER_LIVE))
		return -EAGAIN;

	const struct service_conn *replaced = lane ? lane->conns[admission->hello.path] : NULL;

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
	(*out)->public.revision = admission->hello.revision;
	return 0;
}

static struct service_lane *begin(struct service_conn *conn, struct service_peer *peer,
                                  struct failure *refusal)
{
	struct service *service = conn->thread->service;
	const struct service_config *config = &service->config;

	if (config->ops->begin(config->owner, &peer->public, &conn->key, &conn->address.remote,
	                       refusal)) {
		peer_free(service, peer);
		return NULL;
	}
	pthread_mutex_lock(&service->lock);

	struct service_lane *lane = get_lane(conn->thread, peer, conn->admission->lane);

	pthread_mutex_unlock(&service->lock);

	int error = open_reply_cache(lane, refusal);

	pthread_mutex_lock(&service->lock);
	if (error)
		start_ending(service, peer, PEER_EXPIRED, refusal->text, false);
	if (peer->must_end)
		error = fail(refusal, -EACCES, "%s", peer->reason);
	peer->state = error ? PEER_ENDING : PEER_LIVE;
	pthread_mutex_unlock(&service->lock);
	service_wake_threads(service);
	return error ? NULL : lane;
}

static struct service_lane *join(struct service_conn *conn, struct service_lane *lane,
                                 struct failure *refusal)
{
	const struct service_config *config = &conn->thread->service->config;

	if (config->ops->join(config->owner, &lane->peer->public, &conn->key, &conn->address.remote,
	                      refusal))
		return NULL;
	return lane->reply_cache || !open_reply_cache(lane, refusal) ? lane : NULL;
}

int service_peer_attach(struct service_conn *conn, struct failure *refusal)
{
	struct service *service = conn->thread->service;
	struct service_lane *lane = NULL;
	struct service_peer *peer = NULL;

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
		service_conn_close(lane->conns[conn->path]);

	pthread_mutex_lock(&service->lock);
	conn->lane = lane;
	if (lane) {
		lane->conns[conn->path] = conn;
		local_counter_set(&lane->silent_ms, 0);
	} else {
		service->connection_count--;
	}
	pthread_mutex_unlock(&service->lock);
	return lane ? 0 : -EACCES;
}

void service_peer_detach(struct service_conn *conn)
{
	struct service_thread *thread = conn->thread;

	pthread_mutex_lock(&thread->service->lock);
	conn->lane->conns[conn->path] = NULL;
	thread->service->connection_count--;
	pthread_mutex_unlock(&thread->service->lock);
	if (conn->lane->closing)
		loop_post(thread->loop, &thread->wake);
}

static void stop_serving(struct service_lane *lane)
{
	struct service *service = lane->thread->service;

	lane->closing = true;
	for (unsigned path = 0; path < NET_PATHS_MAX; path++)
		if (lane->conns[path])
			service_calls_drop_unstarted(lane->conns[path]);

	pthread_mutex_lock(&service->lock);

	bool last = --lane->peer->serving_lanes == 0;

	pthread_mutex_unlock(&service->lock);
	if (last)
		service->config.ops->closing(service->config.owner, &lane->peer->public);
}

static void lane_end(struct service_lane *lane)
{
	struct service *service = lane->thread->service;
	const struct service_config *config = &service->config;
	struct service_peer *peer = lane->peer;

	if (lane->reply_cache)
		config->ops->reply_cache_close(config->owner, &peer->public, lane->index,
		                               lane->reply_cache, lane->reply_cache_size,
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

void service_lane_review(struct service_lane *lane)
{
	const struct service_peer *peer = lane->peer;
	bool busy = false;

	if (peer->state != PEER_ENDING)
		return;
	if (!lane->closing)
		stop_serving(lane);
	for (unsigned path = 0; path < NET_PATHS_MAX; path++) {
		struct service_conn *conn = lane->conns[path];

		if (conn && (peer->why == PEER_LEFT || peer->why == PEER_EXPIRED))
			service_conn_close(conn);
		else if (conn && !lane->running && conn->state == CONN_READY)
			service_conn_refuse(conn, peer->reason);
		busy |= lane->conns[path] != NULL;
	}
	if (!busy && !lane->running)
		lane_end(lane);
}

uint64_t service_peer_silent_ms(const struct service_peer *peer)
{
	uint64_t silent_ms = UINT64_MAX;

	for (unsigned i = 0; i < NET_LANES_MAX; i++)
		if (peer->lanes[i])
			silent_ms = MIN(silent_ms, local_counter_get(&peer->lanes[i]->silent_ms));
	return silent_ms;
}

void service_lane_sweep(struct service_lane *lane, unsigned elapsed_ms)
{
	struct service *service = lane->thread->service;
	unsigned timeout_ms = service->config.session_timeout_ms;

	local_counter_add(&lane->silent_ms, elapsed_ms);
	if (local_counter_get(&lane->silent_ms) <= timeout_ms)
		return;
	pthread_mutex_lock(&service->lock);
	if (service_peer_silent_ms(lane->peer) > timeout_ms)
		start_ending(service, lane->peer, PEER_EXPIRED, "the session expired", false);
	pthread_mutex_unlock(&service->lock);
}
