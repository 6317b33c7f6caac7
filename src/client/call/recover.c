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

static void fail_waiter(struct call *call)
{
	call_end(call, call->child_error);
}

/* `fatal` tells the server's refusal from a failure to reach it. */
static void conclude(struct recovery *recovery, int error, bool fatal)
{
	struct client *client = recovery->lane->client;
	struct file *file = recovery->file;
	bool was_open = file->ticket_length;

	client_lock(client);
	file->recovering = false;
	file->epoch = error ? 0 : recovery->epoch;
	if (fatal && was_open) {
		log_warning("cannot have %s back from the server (%s), so it answers with I/O "
		            "errors until it is closed",
		            file->node->name ? file->node->name : "a removed file",
		            recovery->lock_count ? "its locks are lost" : error_text(error));
		file->dead = true;
		held_drop_file(file->node->activity, file);
		cache_node_changed(client, file->node, INVALIDATE_PAGES);
	}
	for (struct call *call;
	     (call = list_pop(&file->recovery_waiters, struct call, wait_link));) {
		call->child_error = was_open ? -EIO : error;
		call_resume(call, error ? fail_waiter : call_dispatch);
	}
	client_unlock(client);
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
	struct call *call = call_new(recovery->lane, step_done, recovery);

	call_set_caller(call, 0, &recovery->file->opener);
	call_set_file(call, op, recovery->file);
	call->recovers = true;
	return call;
}

/* A file that was opened with no request is first opened here. */
static void open_again(struct recovery *recovery)
{
	struct file *file = recovery->file;
	struct call *call = new_step(recovery, file->ticket_length ? OP_RECLAIM : OP_OPEN);

	call_set_node(call, call->request.op, file->node);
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
	if (call->error == -ESTALE && call->request.op == OP_RECLAIM && !recovery->has_searched &&
	    (call->lane->features & FEATURE_SEARCH)) {
		recovery->has_searched = true;
		open_again(recovery);
		return;
	}
	if (call->error) {
		if (!call->unsure)
			give_back_locks(recovery);
		conclude(recovery, call->error, !call->unsure);
		return;
	}
	client_lock(call->lane->client);
	if (call->request.op == OP_OPEN)
		file_store_ticket(file, call->reply.ticket);
	else
		file->opens++;
	client_unlock(call->lane->client);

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
	client_lock(lane->client);
	recovery->epoch = lane->client->epoch;
	recovery->locks = held_copy(file->node->activity, file, &recovery->lock_count);
	file->was_sent = true;
	client_unlock(lane->client);
	open_again(recovery);
}

void recover_file(struct call *call, struct file *file)
{
	struct client *client = call->lane->client;

	client_lock(client);

	bool dead = file->dead, first = !dead && !file->recovering;

	if (!dead) {
		call->state = CALL_AWAITING_RECOVERY;
		list_append(&file->recovery_waiters, &call->wait_link);
		file->recovering = true;
	}
	client_unlock(client);
	if (dead)
		call_end(call, -EIO);
	else if (first)
		begin(call->lane, file_get(file));
}

static struct file *take_unopened(struct client *client, struct node *node)
{
	struct file *found = NULL;

	client_lock(client);
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (!file->was_sent && !file->recovering)
				found = file;
	if (found)
		file_get(found)->recovering = true;
	client_unlock(client);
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

	if (lookup->unsure)
		call->child_error = lookup->error;
	if (--call->children_left)
		return;
	call->unsure |= call->child_error != 0;
	if (call->child_error)
		call_end(call, call->child_error);
	else
		call_dispatch(call);
}

/* If the parent is lost too, the lookup comes back here, and so on up to the root. */
static void show(struct call *call, struct node *node)
{
	struct call *lookup = NULL;

	client_lock(call->lane->client);
	if (node && node->parent) {
		lookup = call_new_child(call, OP_LOOKUP, shown);
		call_set_node(lookup, OP_LOOKUP, node->parent);
		REQUIRE(call_set_name(lookup, node->name));
		/* One try for each level, or a path that is gone would cost a power of its depth.
		 */
		lookup->recoveries = RECOVERIES_MAX - 1;
		call->children_left++;
	}
	client_unlock(call->lane->client);
	if (lookup)
		call_start(lookup);
}

void recover_nodes(struct call *call)
{
	call->state = CALL_AWAITING_RECOVERY;
	call->child_error = 0;
	show(call, call->node ? call->node : call->file ? call->file->node : NULL);
	show(call, call->node2);
	if (!call->children_left)
		call_end(call, -ESTALE);
}

static void lose_unsynced(struct hash_link *link, void *count)
{
	struct node *node = container_of(link, struct node, by_ino);

	*(size_t *)count += node->unsynced;
	node->lost_writes |= node->unsynced;
	node->unsynced = false;
}

static void note_reboot(struct client *client)
{
	size_t count = 0;

	client->boot_epoch++;
	hash_visit(&client->nodes_by_ino, lose_unsynced, &count);
	list_for_each(file, &client->files, struct file, link)
		if (file->node->lost_writes && (file->access & OPEN_WRITE) && !file->error)
			file->error = -EIO;
	list_for_each(file, &client->files, struct file, link)
		if (file->access & OPEN_WRITE)
			file->node->lost_writes = false;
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
		if (file->dead || file->recovering || !file->ticket_length)
			continue;
		file->recovering = true;
		files[(*count)++] = file_get(file);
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
	lane->features = identity->features;
	lane->epoch = client->epoch;
	lane->boot_epoch = client->boot_epoch;
	client_unlock(client);

	for (size_t i = 0; i < count; i++)
		begin(lane, files[i]);
	free(files);
}
