#include "client/ops/directory.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/cache/names.h"
#include "client/state/offsets.h"

#define BATCH_SIZE NET_TRANSFER_MIN
/* Of directories that are not being read. Past it, the oldest is dropped and fetched again. */
#define IDLE_BATCHES_MAX 32

struct directory {
	struct list link, idle_link;
	uint64_t fh;
	struct node *node; /* referenced */
	void *batch;
	struct reader rest, after_peek;
	uint64_t offset; /* of `rest`, as the kernel knows it */
	bool spares_atime;
	bool at_end; /* nothing follows the batch */
	struct asked asked;
};

struct directory *directory_new(struct client_lane *lane, struct node *node, bool spares_atime,
                                struct listing_use *use)
{
	struct directory *directory = xcalloc(1, sizeof(*directory));
	struct client *client = lane->client;

	directory->node = node_get(node);
	directory->spares_atime = spares_atime;
	client_lock(client);
	list_append(&client->directories, &directory->link);
	ids_add(&client->directory_ids, &directory->fh);
	client_unlock(client);
	*use = pages_directory_opened(client, node);
	return directory;
}

static void stop_idling(struct client *client, struct directory *directory)
{
	client->idle_batch_count -= list_is_linked(&directory->idle_link);
	list_remove(&directory->idle_link);
}

static void drop_batch(struct client *client, struct directory *directory)
{
	stop_idling(client, directory);
	directory->at_end &= !directory->rest.left;
	directory->rest = (struct reader){0};
	free(directory->batch);
	directory->batch = NULL;
}

void directory_pause(struct client *client, struct directory *directory)
{
	client_lock(client);
	if (directory->rest.left) {
		list_append(&client->idle_batches, &directory->idle_link);
		client->idle_batch_count++;
	} else {
		drop_batch(client, directory);
	}
	if (client->idle_batch_count > IDLE_BATCHES_MAX)
		drop_batch(client, list_first(&client->idle_batches, struct directory, idle_link));
	client_unlock(client);
}

void directory_free(struct client *client, struct directory *directory)
{
	client_lock(client);
	drop_batch(client, directory);
	list_remove(&directory->link);
	ids_remove(&client->directory_ids, directory->fh);
	client_unlock(client);
	node_lock(client, directory->node);
	pages_closed(client, directory->node);
	node_unlock(client, directory->node);
	node_put(client, directory->node);
	free(directory);
}

void directories_free(struct client *client)
{
	list_for_each(directory, &client->directories, struct directory, link)
		directory_free(client, directory);
	ids_fini(&client->directory_ids);
}

uint64_t directory_fh(const struct directory *directory)
{
	return directory->fh;
}

struct directory *client_directory(struct client *client, uint64_t fh)
{
	client_lock(client);

	struct directory *directory =
		ids_find(&client->directory_ids, fh, offsetof(struct directory, fh));

	client_unlock(client);
	REQUIRE(directory);
	return directory;
}

struct listing_call {
	struct call call;
	struct directory *directory;
};

static struct directory *directory_of(struct call *call)
{
	return container_of(call, struct listing_call, call)->directory;
}

static bool batch_is_sound(const struct file_reply *reply)
{
	struct reader reader = reader_of(reply->data.at, reply->data.length);
	struct listed listed;

	while (listed_read(&reader, &listed))
		;
	return !reader.failed && S_ISDIR(reply->entry.attributes.mode) &&
	       (reply->data.length || (reply->flags & READDIR_END));
}

/* A listed name begins with its offset. */
static void shorten_offsets(struct client *client, struct directory *directory)
{
	struct reader reader = directory->rest;
	struct listed listed;

	for (void *at = directory->batch; listed_read(&reader, &listed); at = (void *)reader.at) {
		struct writer writer = writer_of(at, sizeof(uint64_t));

		write_u64(&writer, offset_shorten(client, directory->node, listed.next_offset));
	}
	if (directory->at_end)
		offsets_listing_ended(client, directory->node);
}

static bool fetched(struct call *call)
{
	struct directory *directory = directory_of(call);
	struct file_reply *reply = &call->reply;

	if (!call->node) /* The names were at hand. */
		return true;
	if (!call->error && !batch_is_sound(reply))
		call->error = -EIO;
	/* Listing has no second try, and this is how the kernel says that a directory is gone. */
	if (call->error == -ESTALE)
		call->error = -ENOENT;
	if (call->error)
		return true;
	directory->batch = xmemdup(reply->data.at, reply->data.length);
	directory->rest = reader_of(directory->batch, reply->data.length);
	directory->at_end = reply->flags & READDIR_END;
	directory->asked = call->asked;

	names_lock(call->lane->client);
	shorten_offsets(call->lane->client, directory);
	names_unlock(call->lane->client);
	pages_listed(call->lane->client, call->node, &reply->entry.attributes, call->asked,
	             !call->request.offset);
	return true;
}

static bool conclude_listing(struct call *call)
{
	cache_accessed(call->lane->client, directory_of(call)->node);
	return true;
}

static const struct call_type listing_type = {
	.size = sizeof(struct listing_call), .finish = fetched, .conclude = conclude_listing};

void client_fetch_names(const struct requester *from, struct directory *directory, uint64_t offset,
                        bool plus)
{
	struct call *call = call_new(from, &listing_type, OP_READDIR);
	struct client *client = call->lane->client;
	struct node *node = directory->node;

	container_of(call, struct listing_call, call)->directory = directory;
	client_lock(client);
	stop_idling(client, directory);

	/* Offset 0 is a rewind, which must show the directory as it is now. */
	bool is_at_hand = offset && offset == directory->offset &&
	                  (directory->rest.left || directory->at_end);

	if (!is_at_hand)
		drop_batch(client, directory);
	client_unlock(client);
	if (is_at_hand) {
		call_end(call, 0);
		return;
	}

	bool starts_alone = !offset && pages_open_count(client, node) == 1;

	directory->offset = offset;
	directory->at_end = false;
	names_lock(client);
	if (starts_alone)
		offsets_listing_began(client, node);
	call->request.offset = offset_lengthen(client, node, offset);
	names_unlock(client);
	call_set_node(call, node);
	call->request.length = BATCH_SIZE;
	call->request.flags = (plus ? READDIR_PLUS : 0) | (directory->spares_atime ? NO_ATIME : 0);
	call_start(call);
}

bool directory_peek(struct directory *directory, struct listed *listed)
{
	directory->after_peek = directory->rest;
	return listed_read(&directory->after_peek, listed);
}

void directory_advance(struct directory *directory, const struct listed *listed)
{
	directory->rest = directory->after_peek;
	directory->offset = listed->next_offset;
}

bool directory_end(struct client *client, struct directory *directory)
{
	return pages_listing_ends(client, directory->node);
}

struct node *directory_look_up(struct client_lane *lane, struct directory *directory,
                               struct listed *listed)
{
	struct client *client = lane->client;
	struct entry *entry = &listed->entry;
	struct asked asked = directory->asked;

	/* The batch may be old, and the kernel would take what we say now for news. */
	if (!listed->has_entry || cache_raced(client, asked, directory->node->ino, listed->name) ||
	    cache_raced(client, asked, entry->attributes.ino, NO_NAME) ||
	    (client_takes_grants(client) &&
	     loop_now_ns(lane->loop) > asked.at_ns + entry->attributes.grant_ms * NS_PER_MS))
		return NULL;

	struct node *node =
		names_store_entry(client, directory->node, listed->name, entry, asked, NULL);

	/* An open file's size may have to wait for a drop, which a listing cannot. */
	if (S_ISREG(node->type) && pages_open_count(client, node)) {
		node_forget(client, node_number(node), 1);
		return NULL;
	}
	cache_show(client, node, SHOW_GUARDED, 0, &entry->attributes);
	return node;
}

/* The kernel says where a listing goes on, so no batch is saved. */
void directories_serialize(struct archive *archive, struct client *client)
{
	ids_serialize(archive, &client->directory_ids);

	size_t count = archive_count(archive, list_length(&client->directories));

	if (!archive->is_loading) {
		list_for_each(directory, &client->directories, struct directory, link) {
			archive_put(archive, directory->fh);
			archive_put(archive, directory->spares_atime);
			node_serialize_reference(archive, client, &directory->node);
		}
		return;
	}
	for (size_t i = 0; i < count; i++) {
		struct directory *directory = xcalloc(1, sizeof(*directory));

		directory->fh = archive_get(archive);
		directory->spares_atime = archive_get(archive);
		if (!node_serialize_reference(archive, client, &directory->node) ||
		    !archive_expect(archive, ids_restore(&client->directory_ids, &directory->fh))) {
			free(directory);
			return;
		}
		list_append(&client->directories, &directory->link);
		pages_opened(client, directory->node);
	}
	ids_restored(&client->directory_ids);
}
