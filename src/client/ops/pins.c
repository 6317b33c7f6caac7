#include "client/ops/pins.h"

#include <stdlib.h>
#include <sys/stat.h>

#define FORGET_NS (40 * NS_PER_MS) /* by when the kernel has forgotten any other removed file */

/* In client->removed until it is due, in no list while the server is asked, then in client->pinned.
 */
struct pin {
	struct list link;
	struct node *node; /* referenced */
	uint64_t due_ns, file_id;
};

void pins_note_removal(struct client *client, struct node *directory, struct span name)
{
	struct node *node = node_at(client, directory, name);
	struct loop *loop = client->lanes[0].loop;

	if (!node)
		return;

	bool is_last = S_ISDIR(node->type) || cache_attributes(client, node).nlink <= 1;

	node_lock(client, node);
	is_last &= !node->is_removed;
	node->is_removed |= is_last;
	node_unlock(client, node);
	if (!is_last || !S_ISREG(node->type)) {
		node_put(client, node);
		return;
	}

	struct pin *pin = xmalloc(sizeof(*pin));

	*pin = (struct pin){.node = node,
	                    .due_ns = ROUND_UP(loop_clock_ns(loop) + FORGET_NS, FORGET_NS)};
	client_lock(client);
	if (list_is_empty(&client->removed))
		loop_post(loop, &client->upkeep);
	list_append(&client->removed, &pin->link);
	client_unlock(client);
}

static bool is_in_use(struct client *client, const struct pin *pin)
{
	node_lock(client, pin->node);

	bool is_in_use = pin->node->lookups;

	node_unlock(client, pin->node);
	return is_in_use;
}

static void pin_free(struct client *client, struct pin *pin)
{
	list_remove(&pin->link);
	node_put(client, pin->node);
	free(pin);
}

static void begin_pin(struct client *client, struct pin *pin)
{
	node_lock(client, pin->node);
	pin->node->is_pinned = pin->node->is_removed = true;
	if (!pin->node->lookups)
		client->pins_have_ended = true;
	node_unlock(client, pin->node);
	client->pin_count++;
	list_append(&client->pinned, &pin->link);
}

/* After an error too, since that may have come of an outage. */
static void pinned(struct call *call)
{
	struct client *client = call->lane->client;

	client_lock(client);
	begin_pin(client, call->context);
	client_unlock(client);
	loop_post(call->lane->loop, &client->upkeep);
}

static void ask_to_pin(struct client *client, struct pin *pin)
{
	struct requester from = {.lane = &client->lanes[0], .done = pinned, .context = pin};
	struct call *call = call_new(&from, &plain_call, OP_HOLD);

	call_set_node(call, pin->node);
	call->request.file = pin->file_id = ++client->last_file_id;

	client_unlock(client);
	call_start(call);
	client_lock(client);
}

/* Only this lane changes the list. */
static void release_forgotten(struct client *client)
{
	client->pins_have_ended = false;
	list_for_each(pin, &client->pinned, struct pin, link) {
		if (is_in_use(client, pin))
			continue;
		client_unlock(client);
		call_release(&client->lanes[0], pin->file_id, 0, false);
		client_lock(client);
		client->pin_count--;
		pin_free(client, pin);
	}
}

uint64_t pins_do_what_is_due(struct client *client)
{
	uint64_t now_ns = loop_now_ns(client->lanes[0].loop);
	struct pin *pin;

	if (client->closing || client->is_pausing)
		return UINT64_MAX;
	client_lock(client);
	if (client->pins_have_ended)
		release_forgotten(client);
	while ((pin = list_first(&client->removed, struct pin, link)) && pin->due_ns <= now_ns) {
		list_remove(&pin->link);
		if (is_in_use(client, pin))
			ask_to_pin(client, pin);
		else
			pin_free(client, pin);
	}

	uint64_t due_ns = pin ? pin->due_ns : UINT64_MAX;

	client_unlock(client);
	return due_ns;
}

static void serialize_list(struct archive *archive, struct client *client, struct list *list)
{
	size_t count = archive_count(archive, list_length(list));

	if (!archive->is_loading)
		list_for_each(pin, list, struct pin, link) {
			archive_put(archive, pin->file_id);
			node_serialize_reference(archive, client, &pin->node);
		}
	for (size_t i = 0; archive->is_loading && i < count; i++) {
		struct pin pin = {.file_id = archive_get(archive)};

		if (!node_serialize_reference(archive, client, &pin.node))
			return;

		struct pin *copy = xmemdup(&pin, sizeof(pin));

		if (pin.file_id)
			begin_pin(client, copy);
		else
			list_append(list, &copy->link);
	}
}

void pins_serialize(struct archive *archive, struct client *client)
{
	serialize_list(archive, client, &client->removed);
	serialize_list(archive, client, &client->pinned);
}

void pins_free(struct client *client)
{
	list_for_each(pin, &client->removed, struct pin, link)
		pin_free(client, pin);
	list_for_each(pin, &client->pinned, struct pin, link)
		pin_free(client, pin);
}
