#include "fuse/handover.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/handover.h"
#include "fuse/reader.h"
#include "fuse/request.h"

#define LOOK_EVERY_US 500

struct waiter {
	struct list link;
	struct fuse_in_header request[];
};

static void follow_pause(struct kernel_reader *reader)
{
	bool is_pausing = reader->mount->client->is_pausing;

	reader_set_paused(reader, is_pausing);
	rings_set_paused(reader->mount->rings, reader->lane, is_pausing);
}

static void stand_still(struct post *post)
{
	struct kernel_reader *reader = container_of(post, struct kernel_reader, pause);

	follow_pause(reader);
	sem_post(&reader->mount->paused);
	semaphore_wait(&reader->mount->released);
	follow_pause(reader);
	sem_post(&reader->mount->paused);
}

static void await_lanes(struct mount *mount)
{
	for (unsigned i = 0; i < mount->reader_count; i++)
		semaphore_wait(&mount->paused);
}

static void pause_lanes(struct mount *mount)
{
	for (unsigned i = 0; i < mount->reader_count; i++) {
		mount->readers[i].pause.run = stand_still;
		loop_post(mount->readers[i].loop, &mount->readers[i].pause);
	}
	await_lanes(mount);
}

static void release(struct mount *mount)
{

	for (unsigned i = 0; i < mount->reader_count; i++)
		sem_post(&mount->released);
	await_lanes(mount);
}

static bool is_at_rest(struct mount *mount)
{
	for (unsigned i = 0; i < mount->reader_count; i++) {
		if (!client_lane_is_at_rest(mount->readers[i].lane))
			return false;
		list_for_each(request, &mount->readers[i].requests, struct kernel_request, link)
			if (!request->copy)
				return false;
	}
	return rings_are_at_rest(mount->rings);
}

static bool awaits_server(struct mount *mount)
{
	for (unsigned i = 0; i < mount->reader_count; i++)
		if (client_lane_awaits_server(mount->readers[i].lane))
			return true;
	return false;
}

static void take_some(void *reader)
{
	reader_take_some(reader);
}

/* An invalidation can be waiting in the kernel for a request that has not been read, and no program
 * can be executed until it ends. So when nothing else is left to wait for, a few more are let in.
 */
bool mount_come_to_rest(struct mount *mount, uint64_t timeout_ns)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ns;

	client_set_pausing(mount->client, true);
	/* The first round stops the readers, and the next finds each interrupt delivered. */
	pause_lanes(mount);
	for (bool is_stuck = false; monotonic_ns() < deadline_ns && !mount->has_ended;) {
		release(mount);
		if (is_stuck)
			loop_call(mount->readers[0].loop, take_some, &mount->readers[0]);
		usleep(LOOK_EVERY_US);

		pause_lanes(mount);

		bool is_quiet =
			cache_is_at_rest(mount->client) && !mount->probes && !mount->follower;

		if (is_quiet && is_at_rest(mount))
			return true;
		is_stuck = !is_quiet && !awaits_server(mount);
	}
	mount_go_on(mount);
	return false;
}

void mount_go_on(struct mount *mount)
{
	client_set_pausing(mount->client, false);
	release(mount);
}

static void serialize_settings(struct archive *archive, struct mount *mount, int *fd)
{
	size_t length = archive_count(archive, sizeof(mount->first));

	if (archive_expect(archive, length <= sizeof(mount->first)))
		archive_bytes(archive, &mount->first, length);
	archive_descriptor(archive, fd);
	archive_string(archive, (const char **)&mount->directory);
	ARCHIVE(archive, mount->device);
	ARCHIVE(archive, mount->sync);
	ARCHIVE(archive, mount->io_max);
	ARCHIVE(archive, mount->ring_memory);

	ARCHIVE(archive, mount->read_only);
	ARCHIVE(archive, mount->shows_export_read_only);
	ARCHIVE(archive, mount->spares_atime);
	ARCHIVE(archive, mount->spares_directory_atime);
}

void mount_save(struct archive *archive, struct mount *mount)
{
	serialize_settings(archive, mount, &(int){fuse_session_fd(mount->session)});
	client_save(archive, mount->client);
	rings_serialize(archive, mount->rings);
	for (unsigned i = 0; i < mount->reader_count; i++) {
		list_for_each(request, &mount->readers[i].requests, struct kernel_request, link) {
			archive_count(archive, request->copy->len);
			archive_bytes(archive, request->copy, request->copy->len);
		}
	}
	archive_count(archive, 0);
}

int mount_load(struct archive *archive, struct mount **out, struct failure *failure)
{
	struct mount *mount = *out = mount_allocate();
	struct rings *rings;

	serialize_settings(archive, mount, &mount->inherited_fd);

	int error = client_load(archive, &mount->client, failure);

	if (error)
		return error;
	if ((error = rings_new(mount->client, mount->device, mount->ring_memory, &rings)))
		return fail(failure, error, "cannot start a thread: %s", error_text(error));
	mount->rings = rings;
	mount->cache = mount->client->cache_mode;
	rings_serialize(archive, rings);
	for (size_t length; (length = archive_count(archive, 0));) {
		struct waiter *waiter =
			xcalloc(1, sizeof(*waiter) + MAX(length, sizeof(*waiter->request)));

		archive_bytes(archive, waiter->request, length);
		archive_expect(archive, waiter->request->len == length);
		list_append(&mount->waiters, &waiter->link);
	}
	if (!archive_expect(archive, archive->at == archive->end &&
	                                     mount->io_max <= client_io_max(mount->client)))
		return fail(failure, archive->error, "the state is damaged");
	return 0;
}

/* Before any reader can meet an interrupt for one of them. */
static void ask_again(void *context)
{
	struct kernel_reader *reader = current_reader = context;

	for (struct waiter *waiter;
	     (waiter = list_pop(&reader->mount->waiters, struct waiter, link)); free(waiter))
		reader_dispatch(reader, waiter->request, waiter->request->len);
}

int mount_resume(struct mount *mount, struct failure *failure)
{
	char device[32];
	int error;

	snprintf(device, sizeof(device), "/dev/fd/%d", mount->inherited_fd);
	if ((error = mount_make_session(mount, "subtype=plaitfs", device, failure)) ||
	    (error = mount_prepare(mount, failure)) ||
	    (error = client_resume(mount->client, failure)))
		return error;
	rings_resume(mount->rings);
	loop_call(mount->readers[0].loop, ask_again, &mount->readers[0]);
	for (unsigned i = 0; !error && i < mount->reader_count; i++)
		error = reader_start(&mount->readers[i]);
	return error ? fail(failure, error, "cannot read the kernel's requests: %s",
	                    error_text(error))
	             : 0;
}
