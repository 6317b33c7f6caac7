/* The session's owner: it submits operations and judges how each one ends. */
#include <stdlib.h>

#include "sim/sim.h"

#define FILL_STRIDE 509u

/* Only a sample of the bytes, and the last: touching them all would be most of a seed's cost. */
void op_fill(const struct sim_op *op, void *buffer)
{
	uint8_t *bytes = buffer;

	for (uint32_t at = 0; at < op->length; at += FILL_STRIDE)
		bytes[at] = (uint8_t)(op->id * 7 + at);
	bytes[op->length - 1] = (uint8_t)(op->id + 1);
}

bool op_matches(const struct sim_op *op, const void *buffer)
{
	const uint8_t *bytes = buffer;

	for (uint32_t at = 0; at < op->length - 1; at += FILL_STRIDE)
		if (bytes[at] != (uint8_t)(op->id * 7 + at))
			return false;
	return bytes[op->length - 1] == (uint8_t)(op->id + 1);
}

static struct lane *lane_of(const struct sim_op *op)
{
	return session_lane(op->sim->session, op->lane);
}

static bool error_has_cause(const struct sim_op *op, int error)
{
	const struct sim *sim = op->sim;
	uint64_t timeout_ns = MS(sim->client_config.outage_timeout_ms);
	bool once = (op->flags & (REQUEST_KEEP | REQUEST_REDO)) == REQUEST_KEEP;

	switch (error) {
	case -ENOTRECOVERABLE:
		return once && sim->crashes > op->crashes_before;
	case -ETIMEDOUT:
		return timeout_ns && sim_now_ns(sim) >= op->submitted_ns + timeout_ns &&
		       !(op->flags & (REQUEST_NO_TIMEOUT | REQUEST_STANDING));
	case -EMSGSIZE:
		return op->length > NET_TRANSFER_MIN && !(once && op->effects);
	case -ECANCELED:
		return op->canceled;
	case -ESHUTDOWN:
		return sim->closing;
	default:
		return false;
	}
}

static void finish(struct sim_op *op, int error)
{
	INSIST(!op->done, "operation %u ended twice", op->id);
	op->done = true;
	op->error = error;
	op->done_ns = sim_now_ns(op->sim);
	op->sim->unfinished -= !(op->flags & REQUEST_STANDING);
}

static void request_done(struct request *request, int error, const void *reply, size_t length,
                         uint32_t bulk_length)
{
	struct sim_op *op = container_of(request, struct sim_op, request);

	finish(op, error);
	if (error) {
		INSIST(error_has_cause(op, error), "operation %u: %s", op->id, error_text(error));
	} else {
		INSIST(length == sizeof(op->id) && !memcmp(reply, &op->id, length),
		       "operation %u got another's reply", op->id);
		INSIST(op->effects > 0, "operation %u was answered but never ran", op->id);
		INSIST(op->direction != BULK_TO_CLIENT ||
		               (bulk_length == op->length && op_matches(op, request->bulk)),
		       "operation %u read the wrong bytes", op->id);
	}
	if (request->bulk) {
		INSIST(!fabric_can_reach(&op->sim->fabric, request->bulk),
		       "operation %u ended while its buffer was reachable", op->id);
		pool_put(lane_pool(lane_of(op)), request->bulk, op->length);
	}
}

static void submit(struct pool_wait *wait, void *buffer)
{
	struct sim_op *op = container_of(wait, struct sim_op, wait);

	if (op->direction == BULK_TO_SERVER)
		op_fill(op, buffer);
	op->submitted_ns = sim_now_ns(op->sim);
	op->request = (struct request){
		.done = request_done,
		.flags = op->flags,
		.head = &op->id,
		.head_length = 1,
		.tail = (const uint8_t *)&op->id + 1,
		.tail_length = sizeof(op->id) - 1,
		.direction = op->direction,
		.bulk = buffer,
		.bulk_length = op->length,
	};
	lane_submit(lane_of(op), &op->request);
}

struct sim_op *sim_submit(struct sim *sim, struct sim_op model)
{
	struct sim_op *op = xmemdup(&model, sizeof(model));
	void *buffer = NULL;

	op->sim = sim;
	op->id = sim->op_count++;
	/* A request may be lost on a connection whose server has died without a word. */
	op->crashes_before = sim->crashes_seen[op->lane];
	op->wait.granted = submit;
	sim->ops = xrealloc(sim->ops, ROUND_UP(sim->op_count, 256) * sizeof(struct sim_op *));
	sim->ops[op->id] = op;
	sim->unfinished += !(op->flags & REQUEST_STANDING);
	if (op->length)
		buffer = pool_get_or_wait(lane_pool(lane_of(op)), &op->wait, op->length);
	if (buffer || !op->length)
		submit(&op->wait, buffer);
	return op;
}

struct sim_op *sim_call(struct sim *sim, struct sim_op model)
{
	struct sim_op *op = sim_submit(sim, model);

	SIM_AWAIT(sim, op->done, MS(60000));
	return op;
}

void sim_cancel(struct sim_op *op)
{
	if (op->done)
		return;
	op->canceled = true;
	if (op->request.done) {
		lane_cancel(lane_of(op), &op->request);
	} else {
		pool_cancel_wait(lane_pool(lane_of(op)), &op->wait);
		finish(op, -ECANCELED);
	}
}

static void greeted(void *owner, unsigned lane, const struct server_identity *identity)
{
	struct sim *sim = owner;

	INSIST(identity->incarnation != sim->identities[lane].incarnation, "greeted twice");
	sim->identities[lane] = *identity;
	sim->crashes_seen[lane] = (unsigned)(identity->revision - sim->server_config.revision);
	sim->greetings++;
}

void sim_start_client(struct sim *sim)
{
	struct session_config *config = &sim->client_config;
	struct failure failure;

	for (unsigned i = 0; i < config->lane_count; i++) {
		sim_add_actor(sim, &sim->lanes[i]);
		sim->lane_loops[i] = sim->lanes[i].loop;
	}
	config->loops = sim->lane_loops;
	config->greeted = greeted;
	config->owner = sim;
	for (unsigned i = 0; i < SCHEME_COUNT; i++)
		config->transports[i] =
			(struct transport_maker){fabric_transport_new, &sim->client};
	sim->closing = sim->closed = false;
	INSIST(!session_new(config, &sim->session, &failure), "%s", failure.text);
}

static void closed(void *owner)
{
	struct sim *sim = owner;

	INSIST(!sim->closed, "closed twice");
	sim->closed = true;
}

void sim_close_client(struct sim *sim)
{
	sim->closing = true;
	for (unsigned i = 0; i < sim->op_count; i++)
		if (!sim->ops[i]->request.done)
			sim_cancel(sim->ops[i]);
	session_close(sim->session, closed);
	SIM_AWAIT(sim, sim->closed, MS(1500));

	for (unsigned i = 0; i < sim->op_count; i++)
		INSIST(sim->ops[i]->done, "operation %u outlived its session", i);
	for (unsigned i = 0; i < sim->client_config.lane_count; i++)
		INSIST(!pool_used(lane_pool(session_lane(sim->session, i))),
		       "a buffer is still out");
	session_free(sim->session);
	sim->session = NULL;
	for (unsigned i = 0; i < sim->client_config.lane_count; i++)
		sim_remove_actor(&sim->lanes[i]);
}

struct url sim_url(unsigned rail)
{
	union address address = fabric_address(rail);
	struct url url;

	if (rail != SIM_TCP_RAIL)
		address_set_port(&address, DEFAULT_RDMA_PORT);
	url_from_address(&url, rail == SIM_TCP_RAIL ? SCHEME_TCP : SCHEME_RDMA, &address);
	return url;
}

int sim_add_path(struct sim *sim, unsigned rail, unsigned flags)
{
	struct url url = sim_url(rail);

	return session_add_path(sim->session, &url, flags);
}

int sim_command(struct sim *sim, int (*command)(struct session *, const struct url *),
                unsigned rail)
{
	struct url url = sim_url(rail);

	return command(sim->session, &url);
}

struct path_status sim_path(struct sim *sim, unsigned rail)
{
	union address address = fabric_address(rail);
	struct session_status status;

	session_get_status(sim->session, &status);
	for (unsigned i = 0; i < status.path_count; i++)
		if (address_same_host(&status.paths[i].url.addresses[0], &address))
			return status.paths[i];
	return (struct path_status){.state = PATH_STATE_COUNT};
}

bool sim_is_connected(struct sim *sim, unsigned rail)
{
	return sim_path(sim, rail).state == PATH_CONNECTED;
}
