/* Mending what a server has forgotten, after a restart or after it gave up on us.
 *
 * Files are reclaimed as soon as the new incarnation is met, since locks can only be had back
 * during its grace period, and again whenever it says that it does not know one. Calls on a file
 * wait while that goes on. A file that cannot be had back, with all its locks, is dead: it answers
 * EIO. */
#include <stdlib.h>

#include "client/call/internal.h"
#include "client/state/held.h"
#include "util/log.h"

struct recovery {
	struct client_lane *lane;
	struct file *file;
	unsigned epoch;
	struct held *locks;
	size_t lock_count, next_lock;
	bool has_searched;
};

static void recovery_free(struct recovery *recovery)
{
	free(recovery->locks);
	free(recovery);
}

static const struct call_type step_type = {.size = sizeof(struct call), .is_recovery = true};

static void recovery_ended(struct post *post)
{
	struct call *call = container_of(post, struct call, woken);

	if (call->child_error)
		call_end(call, call->child_error);
	else
		call_dispatch(call);
}

/* `fatal` tells the server's refusal from a failure to reach it. */
static void conclude(struct recovery *recovery, int error, bool fatal)
{
	struct client *client = recovery->lane->client;
	struct file *file = recovery->file;
	bool dies = fatal && file->ticket_length;

	names_lock(client);
	if (dies)
		log_warning("cannot have %s back from the server (%s), so it answers with I/O "
		            "errors until it is closed",
		            file->node->dentry.name ? file->node->dentry.name : "a removed file",
		            recovery->lock_count ? "its locks are lost" : error_text(error));
	names_unlock(client);
	node_lock(client, file->node);
	file->recovering = false;
	file->epoch = error ? 0 : recovery->epoch;
	file->dead |= dies;
	if (dies)
		held_drop_file(file->node->activity, file);
	for (struct call *call;
	     (call = list_pop(&file->recovery_waiters, struct call, wait_link));) {
		call->child_error = error && file->ticket_length ? -EIO : error;
		call->woken.run = recovery_ended;
		loop_post(call->lane->loop, &call->woken);
	}
	node_unlock(client, file->node);
	if (dies)
		cache_node_changed(client, file->node, NOTICE_CONTENTS);
	file_put(recovery->lane, file);
	recovery_free(recovery);
}

static void step_done(struct call *call);
static void begin(struct client_lane *lane, struct file *file);

/* A server that has restarted once more has forgotten what we had got back so far. */
static bool begin_again_if_overtaken(struct recovery *recovery)
{
	if (recovery->epoch >= recovery->lane->epoch)
		return false;
	begin(recovery->lane, recovery->file);
	recovery_free(recovery);
	return true;
}

static struct call *new_step(struct recovery *recovery, enum op op)
{
	struct requester from = {.lane = recovery->lane,
	                         .caller = recovery->file->opener,
	                         .done = step_done,
	                         .context = recovery};
	struct call *call = call_new(&from, &step_type, op);

	call_set_file(call, recovery->file);
	return call;
}

/* A file that was opened with no request is first opened here. */
static void open_again(struct recovery *recovery)
{
	struct file *file = recovery->file;
	struct call *call = new_step(recovery, file->ticket_length ? OP_RECLAIM : OP_OPEN);

	call_set_node(call, file->node);
	call->request.ticket = span_of(file->ticket, file->ticket_length);
	call->request.flags =
		file->ticket_length
			? (file->access & NO_ATIME) | (recovery->has_searched ? RECLAIM_SEARCH : 0)
			: file->access;
	call->hints = file->ticket_length ? 0 : HINT_OWNER; /* The kernel has allowed it. */
	for (size_t i = 0; i < recovery->lock_count; i++)
		call->request.flags |= recovery->locks[i].is_doubtful ? 0 : RECLAIM_LOCKED;
	call_start(call);
}

/* A dead file can unlock nothing, so the locks that it did get back would outlive it. */
static void give_back_locks(struct recovery *recovery)
{
	for (size_t i = 0; i < recovery->next_lock; i++) {
		if (recovery->locks[i].is_doubtful)
			continue;

		struct call *unlock = new_step(recovery, OP_LOCK);

		unlock->done = NULL;
		unlock->no_timeout = true;
		unlock->request.lock = recovery->locks[i].lock;
		unlock->request.lock.type = LOCK_TYPE_NONE;
		unlock->request.flags = recovery->locks[i].is_flock ? LOCK_FLOCK : 0;
		call_start(unlock);
	}
}

static void step_done(struct call *call)
{
	struct recovery *recovery = call->context;
	struct file *file = recovery->file;

	if ((!call->error || call->error == -EIO) && begin_again_if_overtaken(recovery))
		return;
	if (call->error == -ESTALE && call->request.op == OP_RECLAIM && !recovery->has_searched) {
		recovery->has_searched = true;
		open_again(recovery);
		return;
	}
	if (call->error) {
		if (!call->is_unsure)
			give_back_locks(recovery);
		conclude(recovery, call->error, !call->is_unsure);
		return;
	}
	node_lock(call->lane->client, file->node);
	if (call->request.op == OP_OPEN)
		file_store_ticket(file, call->reply.ticket);
	else
		file->opens++;
	node_unlock(call->lane->client, file->node);

	while (recovery->next_lock < recovery->lock_count) {
		const struct held *held = &recovery->locks[recovery->next_lock++];

		if (held->is_doubtful)
			continue;

		struct call *lock = new_step(recovery, OP_LOCK);

		lock->request.lock = held->lock;
		lock->request.flags = LOCK_RECLAIM | (held->is_flock ? LOCK_FLOCK : 0);
		call_start(lock);
		return;
	}
	conclude(recovery, 0, false);
}

/* The caller has set file->recovering, and gives us a reference. */
static void begin(struct client_lane *lane, struct file *file)
{
	struct recovery *recovery = xcalloc(1, sizeof(*recovery));

	recovery->lane = lane;
	recovery->file = file;
	node_lock(lane->client, file->node);
	recovery->epoch = lane->client->epoch;
	recovery->locks = held_copy(file->node->activity, file, &recovery->lock_count);
	file->was_sent = true;
	node_unlock(lane->client, file->node);
	open_again(recovery);
}

void recover_file(struct call *call, struct file *file)
{
	struct client *client = call->lane->client;

	node_lock(client, file->node);

	bool dead = file->dead, first = !dead && !file->recovering;

	if (!dead) {
		call->state = CALL_AWAITING_RECOVERY;
		list_append(&file->recovery_waiters, &call->wait_link);
		file->recovering = true;
	}
	node_unlock(client, file->node);
	if (dead)
		call_end(call, -EIO);
	else if (first)
		begin(call->lane, file_get(file));
}

static struct file *take_unopened(struct client *client, struct node *node)
{
	struct file *found = NULL;

	node_lock(client, node);
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (!file->was_sent && !file->recovering)
				found = file;
	if (found)
		file_get(found)->recovering = true;
	node_unlock(client, node);
	return found;
}

void files_open_at_server(struct client_lane *lane, struct node *node)
{
	for (struct file *file; (file = take_unopened(lane->client, node));)
		begin(lane, file);
}

static void shown(struct call *lookup)
{
	struct call *call = lookup->parent;

	if (lookup->is_unsure)
		call->child_error = lookup->error;
	if (!list_is_empty(&call->children))
		return;
	call->is_unsure |= call->child_error != 0;
	if (call->child_error)
		call_end(call, call->child_error);
	else
		call_dispatch(call);
}

/* If the parent is lost too, the lookup comes back here, and so on up to the root. */
static struct call *new_lookup(struct call *call, struct node *node)
{
	struct call *lookup = NULL;

	names_lock(call->lane->client);
	if (node && node->dentry.parent) {
		lookup = call_new_child(call, &plain_call, OP_LOOKUP, shown);
		call_set_node(lookup, node->dentry.parent);
		REQUIRE(call_set_name(lookup, node->dentry.name));
		/* One try for each level, or a path that is gone would cost a power of its depth.
		 */
		lookup->recoveries = RECOVERIES_MAX - 1;
	}
	names_unlock(call->lane->client);
	return lookup;
}

void recover_nodes(struct call *call)
{
	struct call *first = new_lookup(call, call->node   ? call->node
	                                      : call->file ? call->file->node
	                                                   : NULL);
	struct call *second = new_lookup(call, call->node2);

	call->state = CALL_AWAITING_RECOVERY;
	call->child_error = 0;
	if (!first && !second)
		call_end(call, -ESTALE);
	if (first)
		call_start(first);
	if (second)
		call_start(second);
}

static void lose_unsynced(struct hash_link *link, void *count)
{
	struct node *node = container_of(link, struct node, link);

	*(size_t *)count += node->unsynced;
	node->lost_writes |= node->unsynced;
	node->unsynced = false;
	if (!node->lost_writes || !node->activity)
		return;
	list_for_each(file, &node->activity->files, struct file, node_link) {
		if (file->access & OPEN_WRITE) {
			file->error = file->error ? file->error : -EIO;
			node->lost_writes = false;
		}
	}
}

/* Files that are open for writing report the loss, and otherwise the node's next writer does. */
static void note_reboot(struct client *client)
{
	size_t count = 0;

	client->boot_epoch++;
	for (size_t i = 0; i < NODE_SHARDS; i++) {
		pthread_mutex_lock(&client->shards[i].lock);
		hash_visit(&client->shards[i].nodes, lose_unsynced, &count);
		pthread_mutex_unlock(&client->shards[i].lock);
	}
	if (count)
		log_warning("the server's machine rebooted: writes to %zu files were never synced, "
		            "and may be lost",
		            count);
}

/* Returns the files to reclaim, each with a reference. */
static struct file **note_incarnation(struct client *client, const struct server_identity *identity,
                                      size_t *count)
{
	struct file **files = xcalloc(client->file_count, sizeof(struct file *));

	if (client->epoch++) {
		log_info("the server has restarted or forgotten this mount: reclaiming %llu open "
		         "files",
		         (unsigned long long)client->file_count);
		if (memcmp(&identity->boot, &client->server.boot, sizeof(identity->boot)) != 0)
			note_reboot(client);
		if (!net_id_equal(&identity->server, &client->first_server))
			log_error("%s", SERVER_WAS_REPLACED);
		cache_all_changed(client);
	} else {
		client->first_server = identity->server;
	}
	client->server = *identity;
	list_for_each(file, &client->files, struct file, link) {
		node_lock(client, file->node);
		if (!file->dead && !file->recovering && file->ticket_length) {
			file->recovering = true;
			files[(*count)++] = file_get(file);
		}
		node_unlock(client, file->node);
	}
	return files;
}

void calls_recover(struct client_lane *lane, const struct server_identity *identity)
{
	struct client *client = lane->client;
	struct file **files = NULL;
	size_t count = 0;

	client_lock(client);
	if (!client->epoch || identity->incarnation != client->server.incarnation)
		files = note_incarnation(client, identity, &count);

	lane->epoch = client->epoch;
	lane->boot_epoch = client->boot_epoch;
	client_unlock(client);

	for (size_t i = 0; i < count; i++)
		begin(lane, files[i]);
	free(files);
}
