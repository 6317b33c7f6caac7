/* A call's life: making it, its waits, and its end. send.c has its trip to the server. */
#include <stdlib.h>
#include <sys/stat.h>

#include "client/call/internal.h"
#include "client/call/order.h"

#define SPARE_CALLS_MAX 512

static void resumed(struct post *post)
{
	struct call *call = container_of(post, struct call, post);

	if (call->state == CALL_AWAITING_CACHE)
		timer_stop(call->lane->loop, &call->timer);
	call->state = CALL_WORKING;
	call->resume(call);
}

struct call *call_new(struct client_lane *lane, void (*done)(struct call *), void *context)
{
	struct call *call = list_pop(&lane->spare, struct call, lane_link);

	if (call)
		lane->spare_count--;
	else
		call = xmalloc(sizeof(*call));
	memset(call, 0, offsetof(struct call, name));
	call->lane = lane;
	call->done = done;
	call->context = context;
	call->started_ns = loop_now_ns(lane->loop);
	call->post.run = resumed;
	call->name[0] = '\0';
	list_init(&call->children);
	list_append(&lane->running, &call->lane_link);
	return call;
}

static void released(struct call *call)
{
	call->lane->client->releases--;
}

void call_release(struct client_lane *lane, uint64_t file_id, uint32_t uid, bool may_wait)
{
	struct call *release = call_new(lane, released, NULL);

	lane->client->releases++;
	release->is_ours = true;
	release->request.op = OP_RELEASE;
	release->request.file = file_id;
	release->request.caller.uid = uid;
	release->no_timeout = true;
	if (may_wait)
		call_send_with_next(release);
	else
		call_send(release);
}

void file_put(struct client_lane *lane, struct file *file)
{
	if (!file)
		return;
	/* Under the lock, because a recovery takes references from the list of all files. */
	client_lock(lane->client);

	bool last = atomic_fetch_sub(&file->references, 1) == 1;
	uint64_t id = last && file->was_sent ? file->id : 0;
	uint32_t uid = file->opener.uid;
	/* The server cannot run it until then. */
	bool is_new_program = id && file->node && (file->access & OPEN_WRITE) &&
	                      (cache_attributes(file->node).mode & (S_IXUSR | S_IXGRP | S_IXOTH));

	if (last && file->node)
		cache_closed(file->node);
	if (last)
		file_free(lane->client, file);
	client_unlock(lane->client);
	if (id)
		call_release(lane, id, uid, !is_new_program);
}

/* Lets go of what an invalidation may be waiting for. */
static void let_go(struct call *call)
{
	struct client *client = call->lane->client;

	if (call->memory)
		pool_put(call->lane->pool, call->memory, call->memory_size);
	call->memory = NULL;
	if (call->size_asked_of) {
		client_lock(client);
		cache_size_answered(client, call->size_asked_of);
		client_unlock(client);
	}
	call->size_asked_of = NULL;
}

static void call_free(struct call *call)
{
	struct client_lane *lane = call->lane;

	REQUIRE(list_is_empty(&call->children));
	let_go(call);
	free(call->held_data);
	file_put(lane, call->file);
	file_put(lane, call->file2);
	client_put_node(lane->client, call->node);
	client_put_node(lane->client, call->node2);
	client_put_node(lane->client, call->subject);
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

void call_set_caller(struct call *call, uint32_t tid, const struct caller *caller)
{
	uint32_t count = MIN(caller->group_count, GROUPS_MAX);

	call->tid = tid;
	call->request.caller = (struct caller){caller->uid, caller->gid, count, call->groups};
	if (count)
		memcpy(call->groups, caller->groups, count * sizeof(uint32_t));
}

struct call *call_new_child(struct call *parent, enum op op, void (*done)(struct call *))
{
	struct call *child = call_new(parent->lane, done, NULL);

	call_set_caller(child, parent->tid, &parent->request.caller);
	child->request.op = op;
	child->hints = parent->hints;
	child->parent = parent;
	child->no_timeout = parent->no_timeout;
	list_append(&parent->children, &child->child_link);
	return child;
}

void call_set_node(struct call *call, enum op op, struct node *node)
{
	call->request.op = op;
	call->node = node_get(node);
	call->request.node = node_handle(node);
}

void call_set_node2(struct call *call, struct node *node)
{
	call->node2 = node_get(node);
	call->request.node2 = node_handle(node);
}

void call_set_file(struct call *call, enum op op, struct file *file)
{
	call->request.op = op;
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
	return copy_name(call, &call->request.name, call->name, name);
}

bool call_set_name2(struct call *call, const char *name)
{
	return copy_name(call, &call->request.name2, call->name2, name);
}

void call_set_place(struct call *call)
{
	if (!call->node->parent)
		return;
	call_set_node2(call, call->node->parent);
	REQUIRE(call_set_name(call, call->node->name));
}

void call_resume(struct call *call, void (*resume)(struct call *))
{
	call->resume = resume;
	loop_post(call->lane->loop, &call->post);
}

static void stop_waiting(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	client_lock(call->lane->client);
	if (list_is_linked(&call->wait.link)) /* or else it has been posted */
		loop_post(call->lane->loop, &call->post);
	list_remove(&call->wait.link);
	client_unlock(call->lane->client);
}

bool call_wait(struct call *call, struct node *node, uint64_t timeout_ns,
               void (*resume)(struct call *))
{
	call->wait = (struct cache_wait){.node = node,
	                                 .for_extension =
	                                         node && (call->request.change.bits & CHANGE_SIZE),
	                                 .loop = call->lane->loop,
	                                 .post = &call->post};
	call->resume = resume;
	if (!cache_wait(call->lane->client, &call->wait))
		return false;
	call->state = CALL_AWAITING_CACHE;
	call->timer.fire = stop_waiting;
	if (timeout_ns)
		timer_start(call->lane->loop, &call->timer, timeout_ns);
	return true;
}

void call_dispatch(struct call *call)
{
	call->state = CALL_WORKING;
	if (call->cancelled)
		call_end(call, -EINTR);
	else if (!call->prepare || call->prepare(call))
		call_send(call);
}

void call_take_turn(struct call *call)
{
	if (call->subject && order_must_wait(call))
		return;
	call_dispatch(call);
}

static void take_memory(struct call *call, void *memory)
{
	struct span *data = &call->request.data;

	call->memory = call->bulk = memory;
	if (data->length)
		data->at = memcpy(memory, data->at, data->length);
	free(call->held_data);
	call->held_data = NULL;
}

static void memory_granted(struct pool_wait *wait, void *memory)
{
	struct call *call = container_of(wait, struct call, memory_wait);

	take_memory(call, memory);
	call_take_turn(call);
}

/* Returns false if the call must wait. Memory is asked for in the order in which calls took their
 * places, so one that holds some never waits for one that has none. */
static bool find_memory(struct call *call)
{
	struct span *data = &call->request.data;
	size_t size = call_payload_length(call);

	if (call->bulk)
		return true;
	if (size <= INLINE_DATA_MAX) {
		if (data->length)
			data->at = memcpy(call->inline_data, data->at, data->length);
		return true;
	}

	call->memory_size = size;
	call->memory_wait.granted = memory_granted;

	void *memory = pool_get_or_wait(call->lane->pool, &call->memory_wait, size);

	if (memory) {
		take_memory(call, memory);
		return true;
	}
	if (data->length)
		data->at = call->held_data = xmemdup(data->at, data->length);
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

void call_start_after_writes(struct call *call, struct node *subject)
{
	client_lock(call->lane->client);
	order_join(call, subject, ALL_BYTES, NO_BYTES);
	client_unlock(call->lane->client);
	call_start(call);
}

void call_answer_early(struct call *call)
{
	void (*done)(struct call *) = call->done;

	call->done = NULL;
	if (done)
		done(call);
}

/* The call may have changed what it names, without the user knowing. */
static void report_doubt(struct call *call)
{
	struct client *client = call->lane->client;
	uint32_t fields = op_table[call->request.op].request_fields;
	struct file *file = call->file2 ? call->file2 : call->file;

	client_lock(client);
	if (call->node && (fields & HAS_NAME))
		cache_name_changed(client, call->node, call->request.name);
	else if (call->node || file)
		cache_node_changed(client, call->node ? call->node : file->node, INVALIDATE_PAGES);
	if (call->node2 && (fields & HAS_NAME2))
		cache_name_changed(client, call->node2, call->request.name2);
	else if (call->node2 && (fields & HAS_NODE2))
		cache_node_changed(client, call->node2, INVALIDATE_ATTRIBUTES);
	client_unlock(client);
}

void call_conclude(struct call *call)
{
	checks_note_end(call); /* Again, since it may have waited for the kernel. */
	call_answer_early(call);
	call_free(call);
}

static void pause_is_over(struct timer *timer)
{
	call_conclude(container_of(timer, struct call, timer));
}

static void conclude_after_invalidation(struct call *call)
{
	let_go(call);
	if (!call->awaited) {
		call->timer.fire = pause_is_over;
		timer_start(call->lane->loop, &call->timer, call->patience_ns);
		return;
	}
	client_lock(call->lane->client);

	bool waits = call_wait(call, call->awaited, call->patience_ns, call_conclude);

	client_unlock(call->lane->client);
	if (!waits)
		call_conclude(call);
}

void call_end(struct call *call, int error)
{
	/* Whoever cancelled it has stopped listening, so a success would be one that nobody undoes.
	 */
	if (call->cancelled && call->request.op != OP_LOCK) {
		call->unsure = true;
		error = -EINTR;
	}
	call->state = CALL_WORKING;
	call->error = error;
	checks_note_end(call);
	if (call->finish && !call->finish(call))
		return;
	if ((call->unsure || call->error == -EIO) && !call->raw &&
	    (request_traits(&call->request) & OP_MODIFIES))
		report_doubt(call);
	if (call->subject)
		order_leave(call);
	list_remove(&call->child_link);
	if (call->error == -ESTALE && !call->parent && !call->raw && !call->recovers &&
	    !call->is_ours)
		checks_conclude_stale(call);
	else if (call->awaited || call->patience_ns)
		conclude_after_invalidation(call);
	else
		call_conclude(call);
}

void call_cancel(struct call *call)
{
	if (call->cancelled)
		return;
	call->cancelled = true;
	switch (call->state) {
	case CALL_AWAITING_MEMORY:
		pool_cancel_wait(call->lane->pool, &call->memory_wait);
		call_end(call, -EINTR);
		break;
	case CALL_AWAITING_TURN:
		if (order_stop_waiting(call))
			call_end(call, -EINTR);
		break;
	case CALL_AWAITING_LOCK:
		call->stop_waiting(call);
		break;
	case CALL_SENT:
		lane_cancel(call->lane->net, &call->net);
		break;
	case CALL_AWAITING_PARTS:
	case CALL_AWAITING_RECOVERY:
		/* Children wait for no memory, turn or lock, so none of them ends in here. */
		list_for_each(child, &call->children, struct call, child_link)
			call_cancel(child);
		break;
	case CALL_WORKING:
	case CALL_AWAITING_GRACE:
	case CALL_AWAITING_CACHE:
		break;
	}
}
