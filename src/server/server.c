#include "server/server.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "net/rdma/rdma.h"
#include "net/tcp/tcp.h"
#include "server/clean_stop.h"
#include "server/ops/op.h"
#include "server/session/admission.h"
#include "util/log.h"

#define WORKERS_MAX 512 /* of which one file system gets half at most */
#define DESCRIPTORS_MAX (1u << 20)
#define CACHED_DESCRIPTORS_MAX 4096u
#define MAINTENANCE_EVERY_NS (100 * NS_PER_MS)
#define KEEP_DESCRIPTORS_NS NS_PER_S

static bool has_id(struct subscriber *subscriber, void *session_id)
{
	return net_id_equal(&server_session_of(subscriber)->id, session_id);
}

static bool has_lock_record_with_id(struct subscriber *subscriber, void *session_id)
{
	return server_session_of(subscriber)->has_lock_record && has_id(subscriber, session_id);
}

static bool is_present(void *subscribers, const struct net_id *session_id)
{
	return subscribers_visit(subscribers, has_id, (void *)session_id);
}

static bool has_lock_record(void *subscribers, const struct net_id *session_id)
{
	return subscribers_visit(subscribers, has_lock_record_with_id, (void *)session_id);
}

static void do_maintenance(struct work *work)
{
	struct server *server = container_of(work, struct server, maintenance);
	uint64_t unused_since_ns = monotonic_ns() - KEEP_DESCRIPTORS_NS;

	credentials_become_server();
	holders_sweep(&server->sessions.holders);
	watches_sweep(&server->sessions.watches);
	lock_queues_sweep(&server->sessions.lock_queues);
	reply_caches_sweep(&server->sessions.reply_caches, is_present,
	                   &server->sessions.subscribers);
	grace_conclude(&server->sessions.grace);
	leftovers_expire(&server->sessions.leftovers);
	descriptors_expire_all(&server->descriptors, unused_since_ns);
	fds_flush();
}

static void maintenance_done(struct post *post)
{
	struct server *server = container_of(post, struct server, maintenance.done);

	timer_start(server->main_loop, &server->maintenance_timer, MAINTENANCE_EVERY_NS);
}

static void start_maintenance(struct timer *timer)
{
	struct server *server = container_of(timer, struct server, maintenance_timer);

	workers_submit(server->workers, &server->maintenance);
}

/* Returns how many descriptors the process may have. */
static unsigned raise_descriptor_limit(void)
{
	struct rlimit limit;

	REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	limit.rlim_cur = MIN(limit.rlim_max, DESCRIPTORS_MAX);
	setrlimit(RLIMIT_NOFILE, &limit);
	REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	return (unsigned)MIN(limit.rlim_cur, DESCRIPTORS_MAX);
}

/* Each use gets a share that no other can take, so that accepting a client never fails for want of
 * a descriptor. An eighth is left for the calls that are running. */
static void share_descriptors(struct server *server, const struct settings *settings,
                              struct service_config *config)
{
	unsigned total = raise_descriptor_limit();
	unsigned cached = MAX(MIN(total / 24, CACHED_DESCRIPTORS_MAX), 1);

	config->max_handshakes = MIN(settings->max_handshakes, total / 8);
	config->max_connections = MIN(settings->max_connections, total / 4);
	server->sessions.file_budget.limit = total - total / 8 - DESCRIPTOR_OPEN * cached -
	                                     config->max_handshakes - config->max_connections;
	descriptors_init(&server->descriptors, cached);
}

static void start_urings(struct server *server, bool may_pin_pools)
{
	int error = 0, pin_error = may_pin_pools ? 0 : -ENOMEM;

	for (unsigned i = 0; !error && i < server->io_thread_count; i++) {
		struct io_thread *io_thread = &server->io_threads[i];

		error = uring_new(io_thread->loop, &io_thread->uring);
		if (!error && !pin_error)
			pin_error =
				uring_register(io_thread->uring, service_pool(server->service, i));
	}
	if (error)
		log_info("storage engine: thread pool (io_uring: %s)", error_text(error));
	else if (pin_error)
		log_info("storage engine: io_uring, with unregistered buffers (raise the "
		         "locked-memory limit to register them)");
	else
		log_info("storage engine: io_uring");
}

static int start_service(struct server *server, struct service_config *config,
                         struct failure *failure)
{
	const struct settings *settings = server->sessions.export_table->settings;
	size_t wanted = settings->buffer_memory, least = 4 * (size_t)NET_TRANSFER_MIN;
	unsigned count = settings->threads;

	server->io_threads = xcalloc(count, sizeof(*server->io_threads));
	server->loops = xcalloc(count, sizeof(*server->loops));
	for (; server->io_thread_count < count; server->io_thread_count++) {
		struct loop **loop = &server->loops[server->io_thread_count];
		int error = loop_new(loop);

		if (error)
			return fail(failure, error, "cannot make an event loop: %s",
			            error_text(error));
		server->io_threads[server->io_thread_count].loop = *loop;
		server->io_threads[server->io_thread_count].addresses = &server->addresses;
	}
	server->sessions.watches.reports_own = server->sessions.export_table->overlaps;
	config->server = server->state.server;
	config->boot = server->state.boot;
	config->thread_count = count;
	config->loops = server->loops;
	config->pool_size = transport_rdma_pool_size(wanted, least, count, 0, 0);
	for (unsigned i = 0; i < count; i++)
		server->io_threads[i].early_bytes_max = config->pool_size / 2;

	int error = service_new(config, &server->service, failure);

	if (error)
		return error;
	error = addresses_listen(&server->addresses, server->service, settings, failure);
	if (error || (error = clean_stop_take_up(&server->state, &server->sessions, failure)))
		return error;
	server->has_served = true;
	leftovers_load(&server->sessions.leftovers, &server->state, settings->session_timeout_ms);
	grace_begin(&server->sessions.grace, settings->grace_period_ms, has_lock_record,
	            &server->sessions.subscribers);
	/* When locked memory is short, RDMA has the better use for it. */
	start_urings(server, transport_rdma_pool_size(wanted, least, count, 0, 1) == wanted &&
	                             config->pool_size == wanted);
	for (unsigned i = 0; !error && i < count; i++)
		if ((error = loop_start(server->loops[i], "io")))
			failure_set(failure, "cannot start a thread: %s", error_text(error));
	return error;
}

static int open_storage(struct server *server, const struct settings *settings,
                        struct failure *failure)
{
	int error = workers_new(WORKERS_MAX, &server->workers);

	if (error)
		return fail(failure, error, "cannot start a thread: %s", error_text(error));
	server->sessions.workers = server->workers;
	if ((error = fds_init(server->workers, failure)) ||
	    (error = state_open(&server->state, settings->state_dir, failure)) ||
	    (error = reply_caches_init(&server->sessions.reply_caches, &server->state,
	                               settings->state_dir, failure)))
		return error;
	return grace_init(&server->sessions.grace, &server->state, failure);
}

static int open_exports(struct server *server, struct settings *settings,
                        struct export_table **table, struct failure *failure)
{
	return export_table_new(settings, server->sessions.export_table, &server->state.secret,
	                        &server->descriptors, &server->name_cache, table, failure);
}

static struct server *server_of(void *owner)
{
	return container_of(owner, struct server, sessions);
}

static void serve(void *owner, struct service_call *call)
{
	op_serve(&server_of(owner)->io_threads[call->thread], call);
}

int server_new(struct settings *settings, struct loop *main_loop, struct server **out,
               struct failure *failure)
{
	struct server *server = xcalloc(1, sizeof(*server));
	struct service_config config = {
		.ops = &server->service_ops,
		.owner = &server->sessions,
		.revision = PROTO_REVISION,
		.oldest_revision = PROTO_REVISION_OLDEST,
		.scratch_size = sizeof(struct server_op),
		.queue_depth = settings->queue_depth,
		.session_timeout_ms = settings->session_timeout_ms,
		.handshake_timeout_ms = settings->handshake_timeout_ms,
		.max_sessions = settings->max_sessions,
		.transfer_max = settings->max_message_size,
		.listen_loop = main_loop,
		.tos = (uint8_t)settings->tos,
		.transports = {[SCHEME_TCP] = {.make = transport_tcp_new},
	                       [SCHEME_RDMA] = {.make = transport_rdma_new}},
	};
	int error = credentials_init(settings_admit_root(settings), failure);

	server->main_loop = main_loop;
	server->service_ops = admission_ops;
	server->service_ops.serve = serve;
	server->state_dir = xstrdup(settings->state_dir);
	server->state.directory_fd = server->state.lock_fd = -1;
	server->sessions.reply_caches.directory_fd = server->sessions.grace.directory_fd = -1;
	pthread_mutex_init(&server->sessions.export_table_mutex, NULL);
	share_descriptors(server, settings, &config);
	name_cache_init(&server->name_cache);
	leftovers_init(&server->sessions.leftovers);
	subscribers_init(&server->sessions.subscribers);
	holders_init(&server->sessions.holders);
	lock_queues_init(&server->sessions.lock_queues);
	ledger_init(&server->sessions.ledger);
	watches_init(&server->sessions.watches, main_loop, &server->sessions.subscribers);
	if (error || (error = open_storage(server, settings, failure)))
		settings_free(settings);
	else
		error = open_exports(server, settings, &server->sessions.export_table, failure);
	umask(0); /* Each request brings its own. */
	if (error || (error = start_service(server, &config, failure))) {
		server_free(server);
		return error;
	}
	if (server->sessions.file_budget.limit < 1024)
		log_warning("clients can have only %u files open between them; raise the limit on "
		            "descriptors",
		            server->sessions.file_budget.limit);
	server->maintenance = (struct work){.run = do_maintenance,
	                                    .loop = main_loop,
	                                    .done.run = maintenance_done,
	                                    .slow = true};
	server->maintenance_timer.fire = start_maintenance;
	timer_start(main_loop, &server->maintenance_timer, MAINTENANCE_EVERY_NS);
	*out = server;
	return 0;
}

int server_reload(struct server *server, struct settings *settings, struct failure *failure)
{
	struct export_table *table;
	int error = open_exports(server, settings, &table, failure);

	if (!error)
		admission_replace_exports(&server->sessions, server->service, table);
	return error;
}

static void service_stopped(void *owner)
{
	loop_stop(server_of(owner)->main_loop);
}

void server_stop(struct server *server)
{
	service_stop(server->service, service_stopped);
}

void server_free(struct server *server)
{
	for (unsigned i = 0; i < server->io_thread_count; i++)
		loop_join(server->loops[i]);
	sessions_release_deferred(&server->sessions);
	workers_free(server->workers);
	fds_fini();
	if (server->has_served)
		clean_stop_record(&server->state, &server->sessions);
	leftovers_fini(&server->sessions.leftovers);
	timer_stop(server->main_loop, &server->maintenance_timer);
	for (unsigned i = 0; i < server->io_thread_count; i++)
		uring_free(server->io_threads[i].uring);
	if (server->service)
		service_free(server->service);
	for (unsigned i = 0; i < server->io_thread_count; i++)
		loop_free(server->loops[i]);
	watches_fini(&server->sessions.watches);
	export_table_free(server->sessions.export_table);
	subscribers_fini(&server->sessions.subscribers);
	holders_fini(&server->sessions.holders);
	lock_queues_fini(&server->sessions.lock_queues);
	ledger_fini(&server->sessions.ledger);
	name_cache_fini(&server->name_cache);
	descriptors_fini(&server->descriptors);
	grace_fini(&server->sessions.grace);
	reply_caches_fini(&server->sessions.reply_caches);
	state_close(&server->state);
	pthread_mutex_destroy(&server->sessions.export_table_mutex);
	free(server->state_dir);
	free(server->loops);
	free(server->io_threads);
	free(server);
}
