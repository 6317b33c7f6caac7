#include "client/state/file.h"

#include <stdlib.h>

#include "client/state/held.h"

#define ACCESS_FLAGS (OPEN_READ | OPEN_WRITE | OPEN_EXECUTE | OPEN_APPEND | NO_ATIME)

struct file *file_new(struct client *client, const struct caller *caller, uint32_t flags)
{
	struct file *file = xcalloc(1, sizeof(*file));

	file->id = ++client->last_file_id;
	file->access = flags & ACCESS_FLAGS;
	file->references = 1;
	file->opener = *caller;
	file->opener.groups = caller->group_count ? xmemdup(caller->groups,
	                                                    caller->group_count * sizeof(uint32_t))
	                                          : NULL;
	list_init(&file->recovery_waiters);
	return file;
}

static void count_file(const struct file *file, int step)
{
	struct activity *activity = file->node->activity;

	activity->mappable_count += (unsigned)(step * file_is_mappable(file));
	activity->direct_writer_count +=
		(unsigned)(step * (file->direct && (file->access & OPEN_WRITE)));
}

void file_attach(struct client *client, struct file *file, struct node *node)
{
	file->node = node_get(node);
	list_append(&client->files, &file->link);
	if (!file->fh)
		ids_add(&client->file_ids, &file->fh);
	client->file_count++;
	node_lock(client, node);
	list_append(&activity_get(node)->files, &file->node_link);
	count_file(file, 1);
	node_unlock(client, node);
}

bool file_detach_if_last(struct client *client, struct file *file)
{
	node_lock(client, file->node);

	bool is_last = atomic_fetch_sub(&file->references, 1) == 1;

	if (is_last) {
		held_drop_file(file->node->activity, file);
		list_remove(&file->node_link);
		count_file(file, -1);
		activity_put(file->node);
		list_remove(&file->link);
		ids_remove(&client->file_ids, file->fh);
		client->file_count--;
	}
	node_unlock(client, file->node);
	return is_last;
}

void file_free(struct client *client, struct file *file)
{
	node_put(client, file->node);
	free((void *)file->opener.groups);
	free(file);
}

bool file_stayed_open(const struct client *client, const struct file *file, unsigned opens)
{
	return file->epoch == client->epoch && file->opens == opens && !file->dead &&
	       !file->recovering;
}

bool file_is_open(struct client *client, struct file *file, unsigned *opens)
{
	node_lock(client, file->node);

	bool open = file_stayed_open(client, file, file->opens);

	*opens = file->opens;
	node_unlock(client, file->node);
	return open;
}

void file_was_forgotten(struct client *client, struct file *file, unsigned opens)
{
	if (!file)
		return;
	node_lock(client, file->node);
	if (file->opens == opens)
		file->epoch = 0;
	node_unlock(client, file->node);
}

void file_store_ticket(struct file *file, struct span ticket)
{
	file->ticket_length = (uint8_t)ticket.length;
	memcpy(file->ticket, ticket.at, ticket.length);
	file->opens++;
}

int file_write_error(struct file *file)
{
	/* Writes that a reboot took after their file was closed are the next writer's news. */
	if (file->node->lost_writes && !file->error)
		file->error = -EIO;
	file->node->lost_writes = false;
	return file->dead ? -EIO : file->error;
}

void file_note_unsynced(struct client_lane *lane, struct file *file)
{
	if (lane->boot_epoch == lane->client->boot_epoch)
		file->node->unsynced = true;
	else if (!file->error)
		file->error = -EIO;
}

struct file *client_file(struct client *client, uint64_t fh)
{
	client_lock(client);

	struct file *file = ids_find(&client->file_ids, fh, offsetof(struct file, fh));

	client_unlock(client);
	REQUIRE(file);
	return file;
}

bool file_serialize_pointer(struct archive *archive, struct client *client, struct file **file)
{
	if (archive->is_loading)
		*file = ids_find(&client->file_ids, archive_get(archive),
		                 offsetof(struct file, fh));
	else
		archive_put(archive, (*file)->fh);
	return archive_expect(archive, *file);
}

void caller_serialize(struct archive *archive, struct caller *caller)
{
	ARCHIVE(archive, caller->uid);
	ARCHIVE(archive, caller->gid);

	size_t count = archive_count(archive, caller->group_count);

	if (archive->is_loading) {
		caller->group_count =
			archive_expect(archive, count <= GROUPS_MAX) ? (uint32_t)count : 0;
		caller->groups = count ? xcalloc(count, sizeof(uint32_t)) : NULL;
	}
	archive_bytes(archive, (void *)caller->groups, caller->group_count * sizeof(uint32_t));
}
