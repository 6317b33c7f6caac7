#include "client/ops/holds.h"

#include <stdlib.h>
#include <sys/stat.h>

/* In client->removed until it is due, in no list while the server is asked, then in client->held.
 */
struct hold {
	struct list link;
	struct node *node; /* referenced */
	uint64_t due_ns, file_id;
};

void holds_note_removal(struct client *client, struct node *node)
{
	struct loop *loop = client->lanes[0].loop;

	if (!node || node->is_removed || (!S_ISDIR(node->type) && cache_attributes(node).nlink > 1))
		return;
	node->is_removed = true;
	if (!S_ISREG(node->type) || !(client->server.features & FEATURE_SYSTEM_TOOLS))
		return;

	struct hold *hold = xmalloc(sizeof(*hold));

	*hold = (struct hold){.node = node_get(node),
	                      .due_ns = ROUND_UP(loop_clock_ns(loop) + WAKE_NS, WAKE_NS)};
	if (list_is_empty(&client->removed))
		loop_post(loop, &client->upkeep);
	list_append(&client->removed, &hold->link);
}

static void hold_free(struct client *client, struct hold *hold)
{
	list_remove(&hold->link);
	node_put(client, hold->node);
	free(hold);
}

static void begin_holding(struct client *client, struct hold *hold)
{
	hold->node->is_held = hold->node->is_removed = true;
	client->holds_have_ended |= !hold->node->lookups;
	client->hold_count++;
	list_append(&client->held, &hold->link);
}

/* After an error too, since that may have come of an outage. */
static void held(struct call *call)
{
	struct client *client = call->lane->client;

	client_lock(client);
	begin_holding(client, call->context);
	client_unlock(client);
	loop_post(call->lane->loop, &client->upkeep);
}

static void ask_to_hold(struct client *client, struct hold *hold)
{
	struct call *call = call_new(&client->lanes[0], held, hold);

	call_set_node(call, OP_HOLD, hold->node);
	call->request.file = hold->file_id = ++client->last_file_id;
	call->is_ours = true;
	client_unlock(client);
	call_start(call);
	client_lock(client);
}

/* Only this lane changes the list. */
static void release_forgotten(struct client *client)
{
	client->holds_have_ended = false;
	list_for_each(hold, &client->held, struct hold, link) {
		if (hold->node->lookups)
			continue;
		client_unlock(client);
		call_release(&client->lanes[0], hold->file_id, 0, false);
		client_lock(client);
		client->hold_count--;
		hold_free(client, hold);
	}
}

uint64_t holds_do_what_is_due(struct client *client)
{
	uint64_t now_ns = loop_now_ns(client->lanes[0].loop);
	struct hold *hold;

	if (client->closing || client->is_pausing)
		return UINT64_MAX;
	client_lock(client);
	if (client->holds_have_ended)
		release_forgotten(client);
	while ((hold = list_first(&client->removed, struct hold, link)) && hold->due_ns <= now_ns) {
		list_remove(&hold->link);
		if (hold->node->lookups)
			ask_to_hold(client, hold);
		else
			hold_free(client, hold);
	}

	uint64_t due_ns = hold ? hold->due_ns : UINT64_MAX;

	client_unlock(client);
	return due_ns;
}

static void carry_list(struct archive *archive, struct client *client, struct list *list)
{
	size_t count = archive_count(archive, list_length(list));

	if (!archive->is_loading)
		list_for_each(hold, list, struct hold, link) {
			archive_put(archive, hold->file_id);
			node_carry_reference(archive, client, &hold->node);
		}
	for (size_t i = 0; archive->is_loading && i < count; i++) {
		struct hold hold = {.file_id = archive_get(archive)};

		if (!node_carry_reference(archive, client, &hold.node))
			return;

		struct hold *copy = xmemdup(&hold, sizeof(hold));

		if (hold.file_id)
			begin_holding(client, copy);
		else
			list_append(list, &copy->link);
	}
}

void holds_carry(struct archive *archive, struct client *client)
{
	carry_list(archive, client, &client->removed);
	carry_list(archive, client, &client->held);
}

void holds_free(struct client *client)
{
	list_for_each(hold, &client->removed, struct hold, link)
		hold_free(client, hold);
	list_for_each(hold, &client->held, struct hold, link)
		hold_free(client, hold);
}
