#include <stdlib.h>

#include "net/service/internal.h"

#define SWEEP_MAX_MS 500u

uint64_t service_hash_id(const struct net_id *id)
{
	return hash_bytes(0, id->bytes, NET_ID_SIZE);
}

uint64_t service_thread_random(struct service_thread *thread)
{
	uint64_t number;

	loop_random(thread->loop, &number, sizeof(number));
	return number | 1;
}

void service_wake_threads(struct service *service)
{
	for (unsigned i = 0; i < service->config.thread_count; i++)
		loop_post(service->threads[i].loop, &service->threads[i].wake);
}

void service_release(struct service *service)
{
	if (--service->holds == 0 && service->stopped)
		service->stopped(service->config.owner);
}

static void thread_woken(struct post *post)
{
	struct service_thread *thread = container_of(post, struct service_thread, wake);
	struct list proved;

	list_for_each(lane, &thread->lanes, struct service_lane, link)
		service_lane_review(lane);

	list_init(&proved);
	list_for_each(conn, &thread->conns, struct service_conn, link) {
		if (conn->displaced || (thread->service->stopping && !conn->lane)) {
			service_conn_close(conn);
		} else if (conn->state == CONN_PROVED) {
			list_remove(&conn->link);
			list_append(&proved, &conn->link);
		}
	}
	/* Apart from the walk above, since admitting one connection can close another. */
	for (struct service_conn *conn; (conn = list_pop(&proved, struct service_conn, link));) {
		list_append(&thread->conns, &conn->link);
		service_admit_resume(conn);
	}
}

static void review_encryption(struct post *post)
{
	struct service_thread *thread =
		container_of(post, struct service_thread, review_encryption);

	list_for_each(conn, &thread->conns, struct service_conn, link)
		if (conn->state == CONN_READY)
			service_admit_review_encryption(conn);
}

void service_review_encryption(struct service *service)
{
	for (unsigned i = 0; i < service->config.thread_count; i++)
		loop_post(service->threads[i].loop, &service->threads[i].review_encryption);
}

static void thread_sweep(struct timer *timer)
{
	struct service_thread *thread = container_of(timer, struct service_thread, sweep);
	unsigned elapsed_ms = thread->service->sweep_ms;

	list_for_each(conn, &thread->conns, struct service_conn, link)
		service_conn_sweep(conn, elapsed_ms);
	list_for_each(lane, &thread->lanes, struct service_lane, link)
		service_lane_sweep(lane, elapsed_ms);
	if (!list_is_empty(&thread->conns) || !list_is_empty(&thread->lanes))
		service_thread_start_sweeping(thread);
}

void service_thread_start_sweeping(struct service_thread *thread)
{
	if (!timer_is_running(&thread->sweep))
		timer_start(thread->loop, &thread->sweep, thread->service->sweep_ms * NS_PER_MS);
}

static int thread_init(struct service *service, unsigned index, struct failure *failure)
{
	const struct service_config *config = &service->config;
	struct service_thread *thread = &service->threads[index];

	thread->service = service;
	thread->index = index;
	thread->loop = config->loops[index];
	thread->wake.run = thread_woken;
	thread->review_encryption.run = review_encryption;
	thread->sweep.fire = thread_sweep;
	list_init(&thread->pending_accepts);
	list_init(&thread->conns);
	list_init(&thread->lanes);
	list_init(&thread->spare_calls);
	list_init(&thread->throttled);
	thread->unthrottle.run = service_calls_unthrottle;
	thread->next_turn.run = service_calls_begin_turn;

	int error = pool_new(thread->loop, config->pool_size, &thread->pool);

	if (error)
		return fail(failure, error, "cannot allocate %zu KiB of buffers: %s",
		            config->pool_size / KIB, error_text(error));
	transports_make(thread->transports, config->transports, thread->loop, thread->pool,
	                config->tos);
	return 0;
}

static void thread_fini(struct service_thread *thread)
{
	if (!thread->pool)
		return;
	timer_stop(thread->loop, &thread->sweep);
	timer_stop(thread->loop, &thread->accept_pause);
	task_cancel(&thread->unthrottle);
	service_calls_free_spares(thread);
	transports_free(thread->transports);
	pool_free(thread->pool);
}

static void stop(struct post *post)
{
	struct service *service = container_of(post, struct service, stop);

	service_stop_listening(service);
	service_peers_shut_down(service);
	service_release(service);
}

void service_stop(struct service *service, void (*stopped)(void *owner))
{
	if (atomic_exchange(&service->stopping, true))
		return;
	service->stopped = stopped;
	loop_post(service->config.listen_loop, &service->stop);
}

int service_new(const struct service_config *config, struct service **out, struct failure *failure)
{
	REQUIRE(config->thread_count > 0 && config->pool_size >= 4 * NET_TRANSFER_MIN);
	REQUIRE(config->queue_depth > 0 && config->queue_depth <= NET_QUEUE_DEPTH_MAX);
	REQUIRE(config->max_handshakes > 0);

	struct service *service = xcalloc(1, sizeof(*service));
	unsigned shortest_ms = MIN(config->session_timeout_ms, config->handshake_timeout_ms);

	service->config = *config;
	service->transfer_max = (uint32_t)MIN(NET_TRANSFER_MAX, config->pool_size / 4);
	if (config->transfer_max >= NET_TRANSFER_MIN)
		service->transfer_max = MIN(service->transfer_max, config->transfer_max);
	service->transfer_max &= ~(POOL_UNIT - 1);
	service->sweep_ms = MAX(MIN(shortest_ms / 4, SWEEP_MAX_MS), 1);
	service->threads = xcalloc(config->thread_count, sizeof(*service->threads));
	service->holds = 1;
	service->stop.run = stop;
	pthread_mutex_init(&service->lock, NULL);
	list_init(&service->listeners);
	list_init(&service->peers);
	list_init(&service->handshakes);
	list_init(&service->banned.list);
	list_init(&service->closed.list);
	transports_make(service->listen_transports, config->transports, config->listen_loop, NULL,
	                config->tos);

	for (unsigned i = 0; i < config->thread_count; i++) {
		int error = thread_init(service, i, failure);

		if (error) {
			service_free(service);
			return error;
		}
	}
	*out = service;
	return 0;
}

void service_free(struct service *service)
{
	if (!service)
		return;
	service_stop_listening(service);
	for (unsigned i = 0; i < service->config.thread_count; i++)
		thread_fini(&service->threads[i]);
	transports_free(service->listen_transports);
	service_peers_fini(service);
	pthread_mutex_destroy(&service->lock);
	free(service->threads);
	free(service);
}

struct pool *service_pool(struct service *service, unsigned thread)
{
	return service->threads[thread].pool;
}

static void describe_peer(const struct service_peer *peer, struct peer_status *status)
{
	*status = (struct peer_status){
		.peer = &peer->public,
		.age_ms = (monotonic_ns() - peer->begun_ns) / NS_PER_MS,
		.silent_ms = service_peer_silent_ms(peer),
	};
	for (unsigned i = 0; i < NET_LANES_MAX; i++) {
		if (peer->lanes[i]) {
			status->requests += local_counter_get(&peer->lanes[i]->requests);
			status->repeats += local_counter_get(&peer->lanes[i]->repeats);
		}
	}
	for (unsigned path = 0; path < NET_PATHS_MAX; path++) {
		struct peer_path_status *entry = &status->paths[status->path_count];
		unsigned connections = 0, encrypted = 0;

		for (unsigned i = 0; i < NET_LANES_MAX; i++) {
			if (peer->lanes[i] && peer->lanes[i]->conns[path]) {
				*entry = peer->lanes[i]->conns[path]->address;
				entry->connections = ++connections;
				encrypted += peer->lanes[i]->conns[path]->channel.cipher != NULL;
				entry->cipher = encrypted == connections ? CIPHER_NAME : "";
			}
		}
		status->path_count += connections > 0;
	}
}

void service_visit_peers(struct service *service,
                         void (*visit)(void *context, const struct peer_status *status),
                         void *context)
{
	struct peer_status status;

	pthread_mutex_lock(&service->lock);
	list_for_each(peer, &service->peers, struct service_peer, link) {
		if (peer->state == PEER_LIVE) {
			describe_peer(peer, &status);
			visit(context, &status);
		}
	}
	pthread_mutex_unlock(&service->lock);
}

void service_get_status(struct service *service, struct service_status *status)
{
	pthread_mutex_lock(&service->lock);
	*status = (struct service_status){
		.sessions = service->peers_by_id.count,
		.connections = service->connection_count,
		.handshakes = service->handshake_count,
		.refusals = service->refusals,
	};
	pthread_mutex_unlock(&service->lock);
	for (unsigned i = 0; i < service->config.thread_count; i++) {
		status->repeats += local_counter_get(&service->threads[i].repeats);
		status->credit_waits += local_counter_get(&service->threads[i].credit_waits);
		status->buffer_waits += local_counter_get(&service->threads[i].buffer_waits);
		status->integrity_errors +=
			local_counter_get(&service->threads[i].integrity_errors);
	}
}
