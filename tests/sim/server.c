/* The service's owner: slow storage that counts effects, and reply caches that survive it. */
#include <stdlib.h>

#include "sim/sim.h"

struct stored_reply_cache {
	struct list link;
	struct net_id session;
	unsigned lane;
	void *memory;
	size_t size;
	struct sim_server *user;
};

/* A running call, in its scratch space. */
struct job {
	struct list link;
	struct sim_server *server;
	struct service_call *call;
	struct sim_op *op;
	struct timer timer;
	bool took_effect;
};

static void reply(struct job *job)
{
	struct service_call *call = job->call;
	uint32_t bulk_length = call->direction == BULK_TO_CLIENT ? call->bulk_length : 0;

	list_remove(&job->link);
	if (bulk_length)
		op_fill(job->op, call->bulk);
	memcpy(call->reply, &job->op->id, sizeof(job->op->id));
	service_reply(call, sizeof(job->op->id), sizeof(job->op->id), bulk_length);
}

static void take_effect(struct job *job)
{
	struct sim_op *op = job->op;
	unsigned crashes = job->server->sim->crashes;

	job->took_effect = true;
	if (job->server->crashed)
		return;
	INSIST(op->direction != BULK_TO_SERVER || op_matches(op, job->call->bulk),
	       "operation %u wrote the wrong bytes", op->id);
	op->effects++;
	INSIST(!job->call->keep || op->effects <= 1 + (job->call->redo ? crashes : 0),
	       "mutation %u ran twice", op->id);
}

static void work(struct timer *timer)
{
	struct job *job = container_of(timer, struct job, timer);

	if (job->took_effect) {
		reply(job);
		return;
	}
	take_effect(job);
	timer_start(job->server->loops[job->call->thread], timer,
	            job->call->standing ? 0 : job->op->storage_ns);
}

static void serve(void *owner, struct service_call *call)
{
	struct sim_server *server = owner;
	struct job *job = call->scratch;
	uint32_t id;

	INSIST(call->peer->context, "a call started after `closing`");
	if (call->request_length != sizeof(id) ||
	    (memcpy(&id, call->request, sizeof(id)), id >= server->sim->op_count)) {
		service_reply(call, 0, 0, 0); /* to a mock client */
		return;
	}
	*job = (struct job){.server = server, .call = call, .op = server->sim->ops[id]};
	INSIST(call->bulk_length == job->op->length, "operation %u changed on its way", id);
	job->timer.fire = work;
	job->op->starts += !server->crashed;
	list_append(&server->jobs, &job->link);
	if (job->op->storage_ns) {
		timer_start(server->loops[call->thread], &job->timer, job->op->storage_ns);
	} else {
		take_effect(job);
		reply(job);
	}
}

static int keys(void *owner, const char *target, const union address *from, struct key *found,
                struct failure *refusal)
{
	if (strcmp(target, SIM_TARGET) != 0 && strcmp(target, SIM_OTHER_TARGET) != 0)
		return fail(refusal, -ENOENT, "no export %.100s", target);
	found[0] = (struct key){{99}};
	found[1] = strcmp(target, SIM_TARGET) == 0 ? sim_key : sim_other_key;
	return 2;
}

static int must_encrypt(void *owner, const char *target, const union address *from,
                        const struct key *key)
{
	const struct sim_server *server = owner;

	return server->sim->requires_encryption;
}

static int begin(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	struct sim_server *server = owner;

	server->begun++;
	peer->context = server;
	if (server->evicts_in_begin)
		INSIST(!service_evict(server->service, &peer->id, "revoked", false), "too early");
	return 0;
}

static int join(void *owner, struct peer *peer, const struct key *key, const union address *from,
                struct failure *refusal)
{
	INSIST(peer->context, "a connection joined a session that is not live");
	return 0;
}

static void closing(void *owner, struct peer *peer)
{
	struct sim_server *server = owner;

	INSIST(peer->context, "`closing` ran twice");
	peer->context = NULL;
	list_for_each(job, &server->jobs, struct job, link)
		if (job->call->peer == peer && job->call->standing)
			timer_start(server->loops[job->call->thread], &job->timer, 0);
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
	struct sim_server *server = owner;

	INSIST(!peer->context, "`end` ran before `closing`");
	list_for_each(job, &server->jobs, struct job, link)
		INSIST(job->call->peer != peer, "a session ended under a running call");
	server->ended++;
	server->last_end = why;
}

static struct stored_reply_cache *find_reply_cache(struct sim *sim, const struct peer *peer,
                                                   unsigned lane)
{
	list_for_each(stored, &sim->reply_caches, struct stored_reply_cache, link)
		if (net_id_equal(&stored->session, &peer->id) && stored->lane == lane)
			return stored;

	struct stored_reply_cache *stored = xcalloc(1, sizeof(*stored));

	stored->session = peer->id;
	stored->lane = lane;
	list_append(&sim->reply_caches, &stored->link);
	return stored;
}

static void *reply_cache_open(void *owner, struct peer *peer, unsigned lane, size_t *size,
                              struct failure *refusal)
{
	struct sim_server *server = owner;

	if (server->crashed)
		return xcalloc(1, *size);

	struct stored_reply_cache *stored = find_reply_cache(server->sim, peer, lane);

	INSIST(!stored->user, "a reply cache was opened twice");
	*size = MAX(*size, stored->size);
	stored->memory = xrealloc(stored->memory, *size);
	memset((uint8_t *)stored->memory + stored->size, 0, *size - stored->size);
	stored->size = *size;
	stored->user = server;
	return stored->memory;
}

static void delete_reply_cache(struct stored_reply_cache *stored)
{
	list_remove(&stored->link);
	free(stored->memory);
	free(stored);
}

static void reply_cache_close(void *owner, struct peer *peer, unsigned lane, void *reply_cache,
                              size_t size, bool discard)
{
	struct sim_server *server = owner;

	if (server->crashed) {
		free(reply_cache);
		return;
	}

	struct stored_reply_cache *stored = find_reply_cache(server->sim, peer, lane);

	stored->user = NULL;
	if (discard)
		delete_reply_cache(stored);
}

void sim_forget_reply_caches(struct sim *sim)
{
	list_for_each(stored, &sim->reply_caches, struct stored_reply_cache, link)
		delete_reply_cache(stored);
}

static const struct service_ops ops = {
	.keys = keys,
	.must_encrypt = must_encrypt,
	.begin = begin,
	.join = join,
	.closing = closing,
	.end = end,
	.reply_cache_open = reply_cache_open,
	.reply_cache_close = reply_cache_close,
	.serve = serve,
};

struct sim_server *sim_start_server(struct sim *sim)
{
	struct sim_server *server = xcalloc(1, sizeof(*server));
	struct service_config config = sim->server_config;
	struct failure failure;

	server->sim = sim;
	server->host = (struct host){&sim->fabric, sim->server_window, .is_product = true};
	server->thread_count = config.thread_count;
	list_init(&server->jobs);
	list_append(&sim->servers, &server->link);
	for (unsigned i = 0; i < config.thread_count; i++) {
		sim_add_actor(sim, &server->actors[i]);
		server->loops[i] = server->actors[i].loop;
	}
	config.ops = &ops;
	config.owner = server;
	config.revision += sim->crashes; /* which tells the client how many came before */
	config.scratch_size = sizeof(struct job);
	config.loops = server->loops;
	config.listen_loop = server->loops[0];
	for (unsigned i = 0; i < SCHEME_COUNT; i++)
		config.transports[i] =
			(struct transport_maker){fabric_transport_new, &server->host};
	INSIST(!service_new(&config, &server->service, &failure), "%s", failure.text);

	for (unsigned rail = 0; rail < FABRIC_RAILS; rail++) {
		struct url url = sim_url(rail);

		sim->fabric.rails[rail].server = &server->host;
		if (!server->host.listeners[url.scheme])
			INSIST(!service_listen(server->service, url.scheme, url.addresses,
			                       &failure),
			       "%s", failure.text);
	}
	return sim->server = server;
}

static void stopped(void *owner)
{
	struct sim_server *server = owner;

	INSIST(!server->stopped && server->begun == server->ended, "it stopped too soon");
	server->stopped = true;
}

void sim_stop_server(struct sim_server *server)
{
	if (!server->stopping)
		service_stop(server->service, stopped);
	server->stopping = true;
}

void sim_crash_server(struct sim_server *server, bool reboot)
{
	struct sim *sim = server->sim;

	if (server->crashed || server->stopped)
		return;
	server->crashed = true;
	sim->crashes++;
	fabric_kill(&server->host, reboot);
	list_for_each(stored, &sim->reply_caches, struct stored_reply_cache, link) {
		if (stored->user == server) {
			stored->memory = xmemdup(stored->memory, stored->size);
			stored->user = NULL;
		}
	}
	if (reboot) {
		sim_forget_reply_caches(sim);
		sim->server_config.boot.bytes[0]++;
	}
	sim_stop_server(server);
}

void sim_reap_server(struct sim_server *server)
{
	for (unsigned i = 0; i < server->thread_count; i++)
		INSIST(!pool_used(service_pool(server->service, i)), "a buffer is still out");
	service_free(server->service);
	server->service = NULL;
	for (unsigned i = 0; i < server->thread_count; i++)
		sim_remove_actor(&server->actors[i]);
}

struct service_status sim_server_status(struct sim *sim)
{
	struct service_status status;

	service_get_status(sim->server->service, &status);
	return status;
}
