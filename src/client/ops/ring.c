#include "client/ops/ring.h"

#include "client/call/order.h"
#include "client/ops/io.h"

static void end_wait(struct call *call)
{
	call_end(call, 0);
}

bool client_write_back_pages(struct client_lane *lane, struct file *file,
                             void (*done)(struct call *), void *context)
{
	client_lock(lane->client);

	bool waits = cache_may_have_dirty_pages(file->node);

	if (waits) {
		struct call *call = call_new(lane, done, context);

		call_set_node(call, OP_FSYNC, file->node); /* which is never sent */
		/* All of them, so that the calls that follow need not wait. */
		cache_write_back_mappings(lane->client, file->node);
		if (!call_wait(call, file->node, 0, end_wait))
			call_resume(call, end_wait);
	}
	client_unlock(lane->client);
	return waits;
}

struct call *client_ring_expect_write(struct client_lane *lane, struct file *file)
{
	struct call *call = call_new(lane, NULL, NULL);

	call_set_node(call, OP_WRITE_BATCH, file->node); /* which is never sent */
	client_lock(lane->client);
	order_join(call, file->node, NO_BYTES, QUEUED_WRITES);
	client_unlock(lane->client);
	return call;
}

/* What fits in a message is faster there. */
static void use_bytes(struct call *call, struct ring_bytes bytes)
{
	call->is_from_ring = true;
	if (bytes.region && bytes.length > INLINE_DATA_MAX) {
		call->region = bytes.region;
		call->bulk = bytes.at;
	}
}

void client_ring_read(struct call *call, struct file *file, uint64_t offset, struct ring_bytes into)
{
	use_bytes(call, into);
	client_read(call, file, offset, into.length);
}

void client_ring_write(struct call *call, struct file *file, uint64_t offset,
                       struct ring_bytes from, uint32_t flags, bool continues)
{
	use_bytes(call, from);
	call->continues = continues;
	client_write(call, file, offset, span_of(from.at, from.length), false, flags);
}

static bool fit_to_server(struct call *call)
{
	if (!(call->lane->features & FEATURE_READ_FILE)) {
		call_end(call, -EOPNOTSUPP);
		return false;
	}
	call->request.length =
		MIN(call->request.length, session_transfer_max(call->lane->client->session));
	return true;
}

/* Only the reply tells which file the path leads to. If writes to that one may have been pending,
 * the call goes once more, behind them. */
static bool must_follow_writes(struct call *call)
{
	struct client *client = call->lane->client;
	bool must = false;

	client_lock(client);
	node_for_each(node, client, call->reply.ino) {
		if (!must && node->activity && node->activity->write_count) {
			order_join(call, node, ALL_BYTES, NO_BYTES);
			must = true;
		}
	}
	must |= cache_raced(client, call->asked, call->reply.ino, (struct span){0});
	client_unlock(client);
	return must;
}

static bool has_read_file(struct call *call)
{
	if (call->error)
		return true;
	if (!call->was_early && must_follow_writes(call)) {
		call->was_early = true;
		call_take_turn(call);
		return false;
	}

	return true;
}

void client_ring_read_file(struct call *call, struct node *directory, const char *path,
                           uint64_t offset, struct ring_bytes into, uint32_t flags)
{
	use_bytes(call, into);
	call_set_node(call, OP_READ_FILE, directory);
	call->request.path = span_of_text(path);
	call->request.offset = offset;
	call->request.length = into.length;
	call->request.flags = flags;
	memcpy(call->name, path, MIN(call->request.path.length, FILE_NAME_MAX)); /* for status */
	call->name[MIN(call->request.path.length, FILE_NAME_MAX)] = '\0';
	call->prepare = fit_to_server;
	call->finish = has_read_file;
	call_start(call);
}
