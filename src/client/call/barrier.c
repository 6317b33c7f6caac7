/* Waiting until other mounts have dropped what a call has changed. The call has left its file's
 * order by then, so that nothing which those mounts wait for in turn is queued behind it. */
#include "client/call/internal.h"

struct barrier_call {
	struct call call;
	struct barrier barrier;
	struct file *file;
	uint64_t recalls; /* of that file's node, when it began */
};

static const struct call_type barrier_type = {.size = sizeof(struct barrier_call)};

/* The change has been made, so it succeeds even if this has failed. */
static void passed(struct call *call)
{
	struct barrier_call *wait = container_of(call, struct barrier_call, call);
	struct client *client = call->lane->client;

	cache_barrier_ended(client, &wait->barrier);
	if (wait->file && !call->error) {
		struct activity *activity = wait->file->node->activity;

		node_lock(client, wait->file->node);
		activity->recalls_awaited = MAX(activity->recalls_awaited, wait->recalls);
		node_unlock(client, wait->file->node);
	}
	call->parent->state = CALL_WORKING;
	call->parent->has_waited = true;
	call_conclude(call->parent);
}

bool barrier_begin(struct call *call)
{
	struct client *client = call->lane->client;
	struct file *file = call->file2 ? call->file2 : call->file;
	bool is_needed = call->reply.signs & SIGN_RECALLING;
	uint64_t recalls = 0;

	if (file) {
		node_lock(client, file->node);
		recalls = file->node->activity->recalls;
		is_needed |= recalls != file->node->activity->recalls_awaited;
		node_unlock(client, file->node);
	}
	if (!is_needed)
		return false;

	struct barrier_call *wait = container_of(
		call_new_child(call, &barrier_type, OP_BARRIER, passed), struct barrier_call, call);
	uint32_t fields = op_table[call->request.op].request_fields;

	wait->file = file;
	wait->recalls = recalls;
	wait->barrier.directories[0] = call->node;
	wait->barrier.directories[1] = fields & HAS_NAME2 ? call->node2 : NULL;
	cache_barrier_began(client, &wait->barrier);
	call->state = CALL_AWAITING_CHILDREN;
	call_start(&wait->call);
	return true;
}
