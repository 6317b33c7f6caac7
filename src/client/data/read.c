/* Reading files. */
#include "client/data/data.h"
#include "client/data/io_call.h"

/* A file that keeps changing under a read for this long is given as it was last found. */
#define REPEAT_NS (10 * NS_PER_S)

struct read_call {
	struct io_call io;
	enum read_route route;
	uint64_t deadline_ns;
};

struct read_file_call {
	struct call call;
	bool has_repeated;
};

/* What fits in a message is faster there. */
static void use_region(struct call *call, struct io_bytes into)
{
	call->request.length = into.length;
	if (into.region && into.length > INLINE_DATA_MAX) {
		call->region = into.region;
		call->bulk = into.at;
	}
}

/* With the node's lock held. A write further on decides whether a range is a hole or past the end.
 */
static void join_order(struct call *call)
{
	order_join(&call->turn, call->file->node,
	           (struct extent){call->request.offset, ALL_BYTES.end}, NO_BYTES);
}

static void read_again(struct cache_wait *wait)
{
	struct call *call = call_of_wait(wait);

	order_leave(&call->turn);
	node_lock(call->lane->client, call->file->node);
	join_order(call);
	node_unlock(call->lane->client, call->file->node);
	/* The writes that it now follows may be waiting for its memory. */
	call_free_memory(call);
	call_start(call);
}

static bool has_read(struct call *call)
{
	struct read_call *read = container_of(call, struct read_call, io.call);
	struct extent wanted = read->io.extent;
	uint64_t now_ns = loop_now_ns(call->lane->loop);

	io_call_finish(call);
	if (call->error || read->route != READ_FOR_CACHE)
		return true;
	if (!read->deadline_ns)
		read->deadline_ns = now_ns + REPEAT_NS;

	enum read_verdict verdict =
		pages_read_ended(call->lane->client, call->file->node, call->tid, wanted,
	                         call->reply.data, call->asked,
	                         now_ns < read->deadline_ns && !call->wait.is_futile &&
	                                 !call->lane->client->closing);

	if (verdict == READ_IS_GOOD)
		return true;
	if (verdict == READ_IS_OUTDATED ||
	    !cache_await_probe(call_wait(call, read_again), call->file->node,
	                       read->deadline_ns - now_ns))
		read_again(&call->wait);
	return false;
}

void client_read(const struct requester *from, struct file *file, uint64_t offset,
                 struct io_bytes into, enum read_route route)
{
	static const struct call_type type = {.size = sizeof(struct read_call),
	                                      .prepare = io_call_split,
	                                      .finish = has_read,
	                                      .cuts_to_size = true};
	struct call *call = call_new(from, &type, OP_READ);
	struct read_call *read = container_of(call, struct read_call, io.call);
	struct client *client = call->lane->client;

	read->route = route;
	io_call_init(&read->io, file, offset, into.length);
	use_region(call, into);
	if (route == READ_FOR_CACHE && client->cache_mode != CACHE_STATIC)
		call->hints |= HINT_WATCH;
	node_lock(client, file->node);
	if (route == READ_FOR_CACHE)
		pages_read_began(client, file, call->tid, read->io.extent);
	else if (route == READ_ROUND_CACHE)
		pages_read_directly(file);
	join_order(call);
	node_unlock(client, file->node);
	call_start(call);
}

static bool fit_to_server(struct call *call)
{
	call->request.length =
		MIN(call->request.length, session_transfer_max(call->lane->client->session));
	return true;
}

/* Only the reply tells which file the path leads to. If writes to that one may have been pending,
 * the call goes once more, behind them. */
static bool has_read_file(struct call *call)
{
	struct read_file_call *read = container_of(call, struct read_file_call, call);
	struct client *client = call->lane->client;
	uint64_t ino = call->reply.ino;

	if (call->error || read->has_repeated)
		return true;
	pthread_mutex_lock(&node_shard(client, ino)->lock);
	node_for_each(node, client, ino) {
		if (!call->turn.node && node->activity && node->activity->write_count)
			order_join(&call->turn, node, ALL_BYTES, NO_BYTES);
	}
	pthread_mutex_unlock(&node_shard(client, ino)->lock);
	read->has_repeated = call->turn.node || cache_raced(client, call->asked, ino, NO_NAME);
	if (!read->has_repeated)
		return true;
	call_take_turn(call);
	return false;
}

void client_read_file(const struct requester *from, struct node *directory, const char *path,
                      uint64_t offset, struct io_bytes into, uint32_t flags)
{
	static const struct call_type type = {.size = sizeof(struct read_file_call),
	                                      .prepare = fit_to_server,
	                                      .finish = has_read_file,
	                                      .cuts_to_size = true};
	struct call *call = call_new(from, &type, OP_READ_FILE);

	use_region(call, into);
	call_set_node(call, directory);
	call->request.path = span_of_text(path);
	call->request.offset = offset;
	call->request.flags = flags;
	/* For the status. */
	*(char *)mempcpy(call->buffers->name, path, MIN(call->request.path.length, FILE_NAME_MAX)) =
		'\0';
	call_start(call);
}
