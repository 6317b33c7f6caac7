#include "client/ops/exchange.h"

#include "client/call/call.h"

struct exchange {
	struct post post;
	struct timer deadline;
	struct client_lane *lane;
	struct call *call;
	uint64_t timeout_ns;
	const struct file_request *request;
	struct file_reply *reply;
	char *buffer;
	int error;
	sem_t finished;
};

static const struct call_type raw_type = {.size = sizeof(struct call), .is_raw = true};

static void keep(struct exchange *exchange, struct span *span)
{
	if (span->length)
		memcpy(exchange->buffer, span->at, span->length);
	span->at = exchange->buffer;
	exchange->buffer += span->length;
}

static void finish(struct call *call)
{
	struct exchange *exchange = call->context;

	timer_stop(call->lane->loop, &exchange->deadline);
	exchange->error = call->is_cancelled ? -ETIMEDOUT : call->error;
	if (!exchange->error) {
		*exchange->reply = call->reply;
		keep(exchange, &exchange->reply->entry.handle);
		keep(exchange, &exchange->reply->ticket);
		keep(exchange, &exchange->reply->data);
	}
	sem_post(&exchange->finished);
}

static void give_up(struct timer *timer)
{
	call_cancel(container_of(timer, struct exchange, deadline)->call);
}

static void begin(struct post *post)
{
	struct exchange *exchange = container_of(post, struct exchange, post);
	struct requester from = {.lane = exchange->lane, .done = finish, .context = exchange};
	struct call *call = exchange->call = call_new(&from, &raw_type, exchange->request->op);

	call->request = *exchange->request;
	if (exchange->timeout_ns)
		timer_start(exchange->lane->loop, &exchange->deadline, exchange->timeout_ns);
	call_start(call);
}

int client_exchange_within(struct client *client, const struct file_request *request,
                           struct file_reply *reply, void *buffer, uint64_t timeout_ns)
{
	struct exchange exchange = {.post.run = begin,
	                            .deadline.fire = give_up,
	                            .lane = &client->lanes[0],
	                            .timeout_ns = timeout_ns,
	                            .request = request,
	                            .reply = reply,
	                            .buffer = buffer};

	if (request->op >= OP_COUNT)
		return -ENOSYS;
	sem_init(&exchange.finished, 0, 0);
	loop_post(exchange.lane->loop, &exchange.post);
	semaphore_wait(&exchange.finished);
	sem_destroy(&exchange.finished);
	return exchange.error;
}

int client_exchange(struct client *client, const struct file_request *request,
                    struct file_reply *reply, void *buffer)
{
	return client_exchange_within(client, request, reply, buffer, 0);
}
