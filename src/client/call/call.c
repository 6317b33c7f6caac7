/* A call's life: making it, its waits, and its end. send.c has its trip to the server. */
#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/cache/pages.h"
#include "client/cache/retries.h"
#include "client/call/internal.h"

#define SPARE_CALLS_MAX 512
#define CALL_SIZE_MAX (sizeof(struct call) + 256) /* of any type's struct */
#define SLOW_CALL_NS (100 * NS_PER_MS)

const struct call_type plain_call = {.size = sizeof(struct call)};

static void turn_came(struct post *post)
{
	call_dispatch(container_of(post, struct call, turn.came));
}

struct call *call_new(const struct requester *from, const struct call_type *type, enum op op)
{
	struct client_lane *lane = from->lane;
	struct call *call = list_pop(&lane->spare, struct call, lane_link);

	REQUIRE(type->size <= CALL_SIZE_MAX);
	if (call)
		lane->spare_count--;
	else
		call = xmalloc(CALL_SIZE_MAX + sizeof(struct call_buffers));
	memset(call, 0, type->size);
	call->type = type;
	call->lane = call->turn.lane = call->wait.lane = lane;
	call->done = from->done;
	call->recheck_caller = from->recheck_caller;
	call->context = from->context;
	call->tid = from->tid;
	call->hints = from->hints;
	call->is_on_path = from->is_on_path;
	call->request.op = op;
	call->started_ns = loop_now_ns(lane->loop);
	call->may_await_room = true;
	call->turn.came.run = turn_came;
	call->buffers = (void *)((char *)call + CALL_SIZE_MAX);
	call->buffers->name[0] = '\0';
	call_set_caller(call, &from->caller);
	list_init(&call->children);
	list_append(&lane->running, &call->lane_link);
	if (from->call)
		*from->call = call;
	return call;
}

struct call *call_new_child(struct call *parent, const struct call_type *type, enum op op,
                            void (*done)(struct call *))
{
	struct requester from = {.lane = parent->lane,
	                         .tid = parent->tid,
	                         .caller = parent->request.caller,
	                         .hints = parent->hints,
	                         .done = done};
	struct call *child = call_new(&from, type, op);

	child->parent = parent;
	child->no_timeout = parent->no_timeout;
	list_append(&parent->children, &child->child_link);
	return child;
}

static void released(struct call *call)
{
	call->lane->client->releases--;
}

void call_release(struct client_lane *lane, uint64_t file_id, uint32_t uid, bool may_wait)
{
	struct requester from = {.lane = lane, .caller.uid = uid, .done = released};
	struct call *release = call_new(&from, &plain_call, OP_RELEASE);

	lane->client->releases++;
	release->request.file = file_id;
	release->no_timeout = true;
	if (may_wait)
		call_send_with_next(release);
	else
		call_send(release);
}

/* Returns whether that was the last reference. A recovery takes others from the list of all files,
 * under the client's lock. */
static bool put_reference(struct client *client, struct file *file)
{
	for (unsigned count = file->references; count > 1;)
		if (atomic_compare_exchange_weak(&file->references, &count, count - 1))
			return false;
	if (!file->node)
		return true;
	client_lock(client);

	bool is_last = file_detach_if_last(client, file);

	client_unlock(client);
	return is_last;
}

void file_put(struct client_lane *lane, struct file *file)
{
	struct client *client = lane->client;
	bool is_new_program = false;

	if (!file || !put_reference(client, file))
		return;
	if (file->node) {
		/* The server cannot run it until it has the release. */
		is_new_program =
			(file->access & OPEN_WRITE) &&
			(cache_attributes(client, file->node).mode & (S_IXUSR | S_IXGRP | S_IXOTH));
		node_lock(client, file->node);
		pages_closed(client, file->node);
		node_unlock(client, file->node);
	}
	if (file->was_sent)
		call_release(lane, file->id, file->opener.uid, !is_new_program);
	file_free(client, file);
}

void call_free_memory(struct call *call)
{
	if (call->memory)
		pool_put(call->lane->pool, call->memory, call->memory_size);
	call->memory = call->bulk = NULL;
}

static void call_free(struct call *call)
{
	struct client_lane *lane = call->lane;

	REQUIRE(list_is_empty(&call->children));
	if (call->type->fini)
		call->type->fini(call);
	call_free_memory(call);
	free(call->own_data);
	file_put(lane, call->file);
	file_put(lane, call->file2);
	node_put(lane->client, call->node);
	node_put(lane->client, call->node2);
	list_remove(&call->lane_link);
	if (lane->spare_count < SPARE_CALLS_MAX) {
		lane->spare_count++;
		list_prepend(&lane->spare, &call->lane_link);
	} else {
		free(call);
	}
	if (lane->client->closing && list_is_empty(&lane->running))
		client_announce_change(lane->client);
}

void call_set_caller(struct call *call, const struct caller *caller)
{
	uint32_t count = MIN(caller->group_count, GROUPS_MAX);

	call->request.caller =
		(struct caller){caller->uid, caller->gid, count, call->buffers->groups};
	if (count)
		memcpy(call->buffers->groups, caller->groups, count * sizeof(uint32_t));
}

void call_set_node(struct call *call, struct node *node)
{
	call->node = node_get(node);
	call->request.node = node_handle(node);
}

void call_set_node2(struct call *call, struct node *node)
{
	call->node2 = node_get(node);
	call->request.node2 = node_handle(node);
}

void call_set_file(struct call *call, struct file *file)
{
	call->file = file_get(file);
	call->request.file = file->id;
	call->request.node = node_handle(file->node);
}

static bool copy_name(struct call *call, struct span *span, char *room, const char *name)
{
	size_t length = strlen(name);

	if (length > FILE_NAME_MAX) {
		call_end(call, -ENAMETOOLONG);
		return false;
	}
	*span = span_of(memcpy(room, name, length + 1), length);
	return true;
}

bool call_set_name(struct call *call, const char *name)
{
	return copy_name(call, &call->request.name, call->buffers->name, name);
}

bool call_set_name2(struct call *call, const char *name)
{
	return copy_name(call, &call->request.name2, call->buffers->name2, name);
}

void call_set_dentry(struct call *call)
{
	const struct dentry *dentry = &call->node->dentry;

	names_lock(call->lane->client);
	if (dentry->parent) {
		call_set_node2(call, dentry->parent);
		REQUIRE(call_set_name(call, dentry->name));
	}
	names_unlock(call->lane->client);
}

void call_join(struct call *call, struct node *node, struct extent awaits, struct extent claims)
{
	node_lock(call->lane->client, node);
	order_join(&call->turn, node, awaits, claims);
	node_unlock(call->lane->client, node);
}

void call_dispatch(struct call *call)
{
	call->state = CALL_WORKING;
	if (call->is_cancelled)
		call_end(call, -EINTR);
	else if (!call->type->prepare || call->type->prepare(call))
		call_send(call);
}

void call_take_turn(struct call *call)
{
	call->state = CALL_AWAITING_TURN;
	if (!order_must_wait(&call->turn))
		call_dispatch(call);
}

static void take_memory(struct call *call, void *memory)
{
	struct span *data = &call->request.data;

	call->memory = call->bulk = memory;
	if (data->length)
		data->at = memcpy(memory, data->at, data->length);
	free(call->own_data);
	call->own_data = NULL;
}

static void memory_granted(struct pool_wait *wait, void *memory)
{
	struct call *call = container_of(wait, struct call, memory_wait);

	take_memory(call, memory);
	call_take_turn(call);
}

/* Returns false if the call must wait. Memory is asked for in the order in which calls took their
 * turns, so one that has some never waits for one that has none. */
static bool find_memory(struct call *call)
{
	struct span *data = &call->request.data;
	size_t size = call_payload_length(call);

	if (call->bulk)
		return true;
	if (size <= INLINE_DATA_MAX) {
		if (data->length)
			data->at = memcpy(call->buffers->inline_data, data->at, data->length);
		return true;
	}

	call->memory_size = size;
	call->memory_wait.granted = memory_granted;

	void *memory = pool_get_or_wait(call->lane->pool, &call->memory_wait, size);

	if (memory) {
		take_memory(call, memory);
		return true;
	}
	if (data->length && !call->own_data)
		data->at = call->own_data = xmemdup(data->at, data->length);
	call->state = CALL_AWAITING_MEMORY;
	return false;
}

void call_start(struct call *call)
{
	if (!call->bulk && call_payload_length(call) > pool_size(call->lane->pool) / 2)
		call_end(call, -E2BIG);
	else if (find_memory(call))
		call_take_turn(call);
}

void call_answer_early(struct call *call)
{
	void (*done)(struct call *) = call->done;

	call->done = NULL;
	if (done)
		done(call);
}

struct cache_wait *call_wait(struct call *call, void (*done)(struct cache_wait *wait))
{
	call->wait.done = done;
	return &call->wait;
}

static void conclude_again(struct cache_wait *wait)
{
	call_of_wait(wait)->has_waited = true;
	call_conclude(call_of_wait(wait));
}

struct cache_wait *call_wait_to_conclude(struct call *call)
{
	/* A drop may need the memory, to write pages back. */
	call_free_memory(call);
	return call_wait(call, conclude_again);
}

void call_conclude(struct call *call)
{
	uint64_t took_ns = loop_now_ns(call->lane->loop) - call->started_ns;

	if (!call->error && call->type->conclude && !call->type->conclude(call))
		return;
	if (took_ns > SLOW_CALL_NS && call->tid && !call->parent)
		retries_note_delay(call->lane->client, call->tid, took_ns);
	call_answer_early(call);
	call_free(call);
}

/* The call may have changed what it names, without the kernel knowing. */
static void report_doubt(struct call *call)
{
	struct client *client = call->lane->client;
	uint32_t fields = op_table[call->request.op].request_fields;
	struct file *file = call->file2 ? call->file2 : call->file;

	if (call->node && (fields & HAS_NAME))
		names_changed(client, call->node, call->request.name);
	else if (call->node || file)
		cache_node_changed(client, call->node ? call->node : file->node, NOTICE_CONTENTS);
	if (call->node2 && (fields & HAS_NAME2))
		names_changed(client, call->node2, call->request.name2);
	else if (call->node2 && (fields & HAS_NODE2))
		cache_node_changed(client, call->node2, NOTICE_ATTRIBUTES);
}

void call_end(struct call *call, int error)
{
	const struct call_type *type = call->type;

	/* Whoever cancelled it has stopped listening, and would not undo a success. */
	if (call->is_cancelled && !type->outlives_cancel) {
		call->is_unsure = true;
		error = -EINTR;
	}
	call->state = CALL_WORKING;
	call->error = error;
	if (type->finish && !type->finish(call))
		return;
	if ((call->is_unsure || call->error == -EIO) && !type->is_raw &&
	    (request_traits(&call->request) & OP_MODIFIES))
		report_doubt(call);
	order_leave(&call->turn);
	list_remove(&call->child_link);
	if (call->error == -ESTALE && call->is_on_path && call->node && !call->file)
		checks_conclude_stale(call);
	else if (call->error || !call->is_barrier || call->is_cancelled || !barrier_begin(call))
		call_conclude(call);
}

void call_cancel(struct call *call)
{
	if (call->is_cancelled)
		return;
	call->is_cancelled = true;
	switch (call->state) {
	case CALL_AWAITING_MEMORY:
		pool_cancel_wait(call->lane->pool, &call->memory_wait);
		call_end(call, -EINTR);
		break;
	case CALL_AWAITING_TURN:
		if (order_stop_waiting(&call->turn))
			call_end(call, -EINTR);
		break;
	case CALL_ASLEEP:
		call->type->cancel(call);
		break;
	case CALL_SENT:
		lane_cancel(call->lane->net, &call->net);
		break;
	case CALL_AWAITING_CHILDREN:
	case CALL_AWAITING_RECOVERY:
		/* Children wait for no memory, turn or lock, so none of them ends in here. */
		list_for_each(child, &call->children, struct call, child_link)
			call_cancel(child);
		break;
	case CALL_WORKING:
	case CALL_AWAITING_GRACE:
		break;
	}
}
