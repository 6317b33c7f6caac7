#include "client/ops/refresh.h"

#include <sys/stat.h>

#include "client/cache/twins.h"
#include "client/ops/pins.h"

#define REFRESHES_MAX 32

static bool refreshed(struct call *call)
{
	struct attributes *attributes = &call->reply.entry.attributes;
	bool is_sound = !call->error && (attributes->mode & S_IFMT) == call->node->type;

	cache_renewed(call->lane->client, call->node, is_sound ? attributes : NULL, call->asked);
	return true;
}

static const struct call_type refresh_type = {.size = sizeof(struct call), .finish = refreshed};

void refresh_file(struct call *parent, struct file *file, bool wants_stable,
                  void (*done)(struct call *))
{
	struct call *call = call_new_child(parent, &refresh_type, OP_GETATTR, done);

	parent->state = CALL_AWAITING_CHILDREN;
	call->hints |= wants_stable && client_takes_grants(call->lane->client) ? HINT_STABLE : 0;
	call_set_node(call, file->node);
	call_set_file(call, file);
	call_set_dentry(call);
	call_start(call);
}

static bool is_unopened(const struct file *file)
{
	return !file->ticket_length && (!file->was_sent || file->recovering);
}

static bool is_live(const struct file *file)
{
	return !file->dead && (file->ticket_length || file->recovering);
}

/* A reference to a file that suits, or NULL. One that may be mapped comes first, since the server
 * says in each reply about it whether it is shared. */
static struct file *get_file(struct client *client, struct node *node,
                             bool (*suits)(const struct file *))
{
	struct file *found = NULL;

	node_lock(client, node);
	if (node->activity)
		list_for_each(file, &node->activity->files, struct file, node_link)
			if (suits(file) && (!found || file_is_mappable(file)))
				found = file;
	if (found)
		file_get(found);
	node_unlock(client, node);
	return found;
}

static void file_was_opened(struct call *refresh)
{
	call_dispatch(refresh->parent);
}

bool open_files_first(struct call *call, struct node *node)
{
	struct client_lane *lane = call->lane;
	struct file *file = lane->client->cache_mode == CACHE_LOOSE
	                            ? get_file(lane->client, node, is_unopened)
	                            : NULL;

	if (!file)
		return true;
	refresh_file(call, file, false, file_was_opened);
	file_put(lane, file);
	return false;
}

static void renewal_done(struct call *call)
{
	struct client *client = call->lane->client;

	client->refreshes--;
	loop_post(call->lane->loop, &client->upkeep);
}

/* Takes over the reference. */
static void renew(struct client *client, struct node *node)
{
	struct requester from = {.lane = &client->lanes[0], .done = renewal_done};

	files_open_at_server(from.lane, node);

	struct file *file = get_file(client, node, is_live);
	struct call *call = call_new(&from, &refresh_type, OP_GETATTR);

	client->refreshes++;
	call_set_node(call, node);
	if (file)
		call_set_file(call, file);
	call_set_dentry(call);
	call_join(call, node, ALL_BYTES, NO_BYTES);
	call_start(call);
	file_put(from.lane, file);
	node_put(client, node);
}

static void keep_up(struct post *post)
{
	struct client *client = container_of(post, struct client, upkeep);
	struct loop *loop = client->lanes[0].loop;
	uint64_t renewal_ns = cache_find_renewals(client), pins_ns = pins_do_what_is_due(client);
	uint64_t twins_ns = twins_trim(client), due_ns = MIN(MIN(renewal_ns, pins_ns), twins_ns);
	struct node *node;

	if (due_ns == UINT64_MAX)
		timer_stop(loop, &client->upkeep_timer);
	else
		timer_start(loop, &client->upkeep_timer, due_ns - MIN(due_ns, loop_now_ns(loop)));
	while (!client->closing && !client->is_pausing && client->refreshes < REFRESHES_MAX &&
	       (node = cache_take_renewal(client)))
		renew(client, node);
}

static void upkeep_is_due(struct timer *timer)
{
	keep_up(&container_of(timer, struct client, upkeep_timer)->upkeep);
}

void refresh_init(struct client *client)
{
	client->upkeep.run = keep_up;
	client->upkeep_timer.fire = upkeep_is_due;
}
