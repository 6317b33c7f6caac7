#include "server/server.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "net/rdma/rdma.h"
#include "net/tcp/tcp.h"
#include "server/ops/op.h"
#include "server/session/admission.h"
#include "util/log.h"

#define WORKERS_MAX 256
#define DESCRIPTORS_MAX (1u << 20)
#define CACHED_DESCRIPTORS_MAX 4096u
#define CHORES_EVERY_NS (100 * NS_PER_MS)
#define KEEP_DESCRIPTORS_NS NS_PER_S

static bool has_id(struct tenant *tenant, void *session)
{
	return net_id_equal(&tenant->id, session);
}

static bool is_enrolled_with_id(struct tenant *tenant, void *session)
{
	return tenant->enrolled && has_id(tenant, session);
}

static bool is_present(void *roster, const struct net_id *session)
{
	return roster_visit(roster, has_id, (void *)session);
}

static bool is_enrolled(void *roster, const struct net_id *session)
{
	return roster_visit(roster, is_enrolled_with_id, (void *)session);
}

static void do_chores(struct work *work)
{
	struct server *server = container_of(work, struct server, chores);

	identity_become_server();
	roster_age(&server->roster);
	watches_sweep(&server->watches);
	ledgers_sweep(&server->ledgers, is_present, &server->roster);
	grace_conclude(&server->grace);
	descriptors_expire(&server->descriptors, monotonic_ns() - KEEP_DESCRIPTORS_NS);
	fds_flush();
}

static void chores_done(struct post *post)
{
	struct server *server = container_of(post, struct server, chores.done);

	timer_start(server->main_loop, &server->chore_timer, CHORES_EVERY_NS);
}

static void start_chores(struct timer *timer)
{
	struct server *server = container_of(timer, struct server, chore_timer);

	workers_submit(server->workers, &server->chores);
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
	unsigned cached = MAX(MIN(total / 16, CACHED_DESCRIPTORS_MAX), 1);

	config->max_handshakes = MIN(settings->max_handshakes, total / 8);
	config->max_connections = MIN(settings->max_connections, total / 4);
	server->file_budget.limit =
		total - total / 8 - 2 * cached - config->max_handshakes - config->max_connections;
	descriptors_init(&server->descriptors, cached);
}

static void start_rings(struct server *server, bool may_pin_pools)
{
	int error = 0, pin_error = may_pin_pools ? 0 : -ENOMEM;

	for (unsigned i = 0; !error && i < server->shift_count; i++) {
		struct shift *shift = &server->shifts[i];

		error = ring_new(shift->loop, &shift->ring);
		if (!error && !pin_error)
			pin_error = ring_register(shift->ring, service_pool(server->service, i));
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
	const struct settings *settings = server->catalog->settings;
	size_t wanted = settings->buffer_memory, least = 4 * (size_t)NET_TRANSFER_MIN;
	unsigned count = settings->threads;

	server->shifts = xcalloc(count, sizeof(*server->shifts));
	server->loops = xcalloc(count, sizeof(*server->loops));
	for (; server->shift_count < count; server->shift_count++) {
		struct loop **loop = &server->loops[server->shift_count];
		int error = loop_new(loop);

		if (error)
			return fail(failure, error, "cannot make an event loop: %s",
			            error_text(error));
		server->shifts[server->shift_count].loop = *loop;
	}
	server->watches.echoes = server->catalog->overlaps;
	config->server = server->state.server;
	config->boot = server->state.boot;
	config->thread_count = count;
	config->loops = server->loops;
	config->pool_size = transport_rdma_pool_size(wanted, least, count, 0);

	int error = service_new(config, &server->service, failure);

	if (error)
		return error;
	error = addresses_listen(&server->addresses, server->service, settings, failure);
	if (error)
		return error;
	grace_begin(&server->grace, settings->grace_period_ms, is_enrolled, &server->roster);
	/* When locked memory is short, RDMA has the better use for it. */
	start_rings(server, transport_rdma_pool_size(wanted, least, count, 1) == wanted &&
	                            config->pool_size == wanted);
	for (unsigned i = 0; !error && i < count; i++)
		if ((error = loop_start(server->loops[i], "shift")))
			failure_set(failure, "cannot start a thread: %s", error_text(error));
	return error;
}

static int open_storage(struct server *server, const struct settings *settings,
                        struct failure *failure)
{
	int error = workers_new(WORKERS_MAX, &server->workers);

	if (error)
		return fail(failure, error, "cannot start a thread: %s", error_text(error));
	if ((error = fds_init(server->workers, failure)) ||
	    (error = state_open(&server->state, settings->state_dir, failure)) ||
	    (error = ledgers_init(&server->ledgers, &server->state, settings->state_dir, failure)))
		return error;
	return grace_init(&server->grace, &server->state, failure);
}

int server_new(struct settings *settings, struct loop *main_loop, struct server **out,
               struct failure *failure)
{
	struct server *server = xcalloc(1, sizeof(*server));
	struct service_config config = {
		.ops = &admission_ops,
		.owner = server,
		.features = PROTO_FEATURES,
		.scratch_size = sizeof(struct call),
		.queue_depth = settings->queue_depth,
		.session_timeout_ms = settings->session_timeout_ms,
		.handshake_timeout_ms = settings->handshake_timeout_ms,
		.max_sessions = settings->max_sessions,
		.transfer_max = settings->max_message_size,
		.listen_loop = main_loop,
		.transports = {[SCHEME_TCP] = {.make = transport_tcp_new},
	                       [SCHEME_RDMA] = {.make = transport_rdma_new}},
	};
	int error = identity_init(settings_admit_root(settings), failure);

	server->main_loop = main_loop;
	server->state_dir = xstrdup(settings->state_dir);
	server->state.directory_fd = server->state.lock_fd = -1;
	server->ledgers.directory_fd = server->grace.directory_fd = -1;
	pthread_mutex_init(&server->catalog_mutex, NULL);
	share_descriptors(server, settings, &config);
	places_init(&server->places);
	roster_init(&server->roster);
	watches_init(&server->watches, main_loop, &server->roster);
	if (error || (error = open_storage(server, settings, failure)))
		settings_free(settings);
	else
		error = catalog_new(server, settings, NULL, &server->catalog, failure);
	umask(0); /* Each request brings its own. */
	if (error || (error = start_service(server, &config, failure))) {
		server_free(server);
		return error;
	}
	if (server->file_budget.limit < 1024)
		log_warning("clients can have only %u files open between them; raise the limit on "
		            "descriptors",
		            server->file_budget.limit);
	server->chores = (struct work){
		.run = do_chores, .loop = main_loop, .done.run = chores_done, .slow = true};
	server->chore_timer.fire = start_chores;
	timer_start(main_loop, &server->chore_timer, CHORES_EVERY_NS);
	*out = server;
	return 0;
}

static void service_stopped(void *owner)
{
	struct server *server = owner;

	loop_stop(server->main_loop);
}

void server_stop(struct server *server)
{
	service_stop(server->service, service_stopped);
}

void server_free(struct server *server)
{
	for (unsigned i = 0; i < server->shift_count; i++)
		loop_join(server->loops[i]);
	tenants_release_lingering(server);
	workers_free(server->workers);
	fds_fini();
	timer_stop(server->main_loop, &server->chore_timer);
	for (unsigned i = 0; i < server->shift_count; i++)
		ring_free(server->shifts[i].ring);
	if (server->service)
		service_free(server->service);
	for (unsigned i = 0; i < server->shift_count; i++)
		loop_free(server->loops[i]);
	watches_fini(&server->watches);
	catalog_free(server->catalog);
	roster_fini(&server->roster);
	places_fini(&server->places);
	descriptors_fini(&server->descriptors);
	grace_fini(&server->grace);
	ledgers_fini(&server->ledgers);
	state_close(&server->state);
	pthread_mutex_destroy(&server->catalog_mutex);
	free(server->state_dir);
	free(server->loops);
	free(server->shifts);
	free(server);
}
