#include "ring/ring.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/log.h"

static struct loop *loop_of(const struct ring *ring)
{
	return ring->jobs.lane->loop;
}

static void jobs_changed(struct jobs *jobs)
{
	loop_defer(jobs->lane->loop, &container_of(jobs, struct ring, jobs)->progress);
}

/* The program has at most `depth` calls outstanding, so there is room unless it has miscounted. */
static void give_result(struct jobs *jobs, struct plaitfs_done result)
{
	struct ring *ring = container_of(jobs, struct ring, jobs);
	struct plaitfs_done *results = (void *)(ring->shared.memory + ring->shared.layout.results);

	results[ring->given++ % ring->shared.layout.capacity] = result;
}

static void write_signal(struct work *work)
{
	if (write(container_of(work, struct ring, signal)->shared.signal, "", 1) < 0)
		log_debug("cannot signal a ring: %s", error_text(errno));
}

static void signal_is_written(struct post *post)
{
	struct ring *ring = container_of(post, struct ring, signal.done);

	ring->is_signalling = false;
	jobs_changed(&ring->jobs);
}

static void signal_if_wanted(struct ring *ring)
{
	struct ring_header *header = ring->header;

	if (ring->is_signalling || !header->wants_signal ||
	    header->results_given == header->results_taken ||
	    !atomic_exchange(&header->wants_signal, 0))
		return;
	ring->is_signalling = true;
	workers_submit(ring->workers, &ring->signal);
}

static void publish_results(struct ring *ring)
{
	struct ring_header *header = ring->header;

	header->results_given = ring->given;

	uint32_t wanted = header->wants_results, waiting = ring->given - header->results_taken;

	if (wanted && waiting >= wanted && atomic_exchange(&header->wants_results, 0))
		syscall(SYS_futex, &header->wants_results, FUTEX_WAKE, 1);
	signal_if_wanted(ring);
}

static void buffer_is_fenced(struct fence *fence)
{
	struct ring *ring = container_of(fence, struct ring, fence);

	ring->ended(ring);
}

static void make_progress(struct task *task)
{
	struct ring *ring = container_of(task, struct ring, progress);

	jobs_run(&ring->jobs);
	if (ring->is_open) {
		publish_results(ring);
		loop_expect_work(loop_of(ring));
	} else if (!ring->jobs.count && !ring->is_signalling) {
		task_cancel(&ring->progress);
		ring->fence.done = buffer_is_fenced;
		lane_forget_region(ring->jobs.lane->net, &ring->jobs.buffer, &ring->fence);
	}
}

static bool take_calls(struct ring *ring)
{
	const struct ring_layout *layout = &ring->shared.layout;
	const volatile struct ring_call *calls = (void *)(ring->shared.memory + layout->calls);
	uint32_t count = ring->header->calls_queued - ring->taken;

	if (count > ring->depth - ring->jobs.count) {
		ring_close(ring);
		return true;
	}
	for (uint32_t i = 0; i < count; i++) {
		size_t index = ring->taken++ % layout->capacity;
		struct ring_call call = calls[index];

		jobs_add(&ring->jobs, &call,
		         call.file >= 0 && call.file < RING_FILES_MAX ? ring->attachments[call.file]
		                                                      : NULL,
		         ring->shared.memory + layout->paths + index * RING_PATH_MAX);
	}
	return count;
}

static void detach(struct ring *ring, int file)
{
	if (ring->attachments[file])
		attachment_put(ring->jobs.lane, ring->attachments[file]);
	ring->attachments[file] = NULL;
}

static bool take_detaches(struct ring *ring)
{
	uint32_t detaches = ring->header->detaches;

	if (detaches == ring->detaches)
		return false;
	ring->detaches = detaches;
	for (int file = 0; file < RING_FILES_MAX && ring->is_open; file++) {
		if (!ring->attachments[file] || !ring->header->detached[file])
			continue;
		take_calls(ring); /* which were queued before it */
		detach(ring, file);
	}
	return true;
}

static bool poll_ring(struct poller *poller)
{
	struct ring *ring = container_of(poller, struct ring, poller);
	bool found = !ring->is_paused && take_calls(ring);

	found |= !ring->is_paused && take_detaches(ring);
	if (found) {
		jobs_changed(&ring->jobs);
		if (ring->is_armed)
			ring->header->wants_bell = 0;
	} else if (ring->is_armed) {
		poller_remove(loop_of(ring), poller);
	}
	/* The program may have asked for a signal just after the results were published. */
	if (ring->is_open)
		signal_if_wanted(ring);
	ring->is_armed = false;
	return found;
}

static void arm_ring(struct poller *poller)
{
	struct ring *ring = container_of(poller, struct ring, poller);

	ring->is_armed = true;
	ring->header->wants_bell = 1;
}

static void bell_rang(struct watch *watch, uint32_t events)
{
	struct ring *ring = container_of(watch, struct ring, bell);

	if (events & (EPOLLHUP | EPOLLERR)) {
		ring_close(ring);
		return;
	}
	if (!list_is_linked(&ring->poller.link))
		poller_add(loop_of(ring), &ring->poller);
	jobs_changed(&ring->jobs);
}

int ring_open(struct ring *ring)
{
	ring->header = (void *)ring->shared.memory;
	ring->jobs.changed = jobs_changed;
	ring->jobs.give = give_result;
	jobs_init(&ring->jobs);
	ring->bell = (struct watch){bell_rang, ring->shared.bell};
	ring->poller = (struct poller){.poll = poll_ring, .arm = arm_ring};
	ring->progress.run = make_progress;
	ring->signal = (struct work){.run = write_signal,
	                             .loop = loop_of(ring),
	                             .done.run = signal_is_written,
	                             .slow = true};

	int error = watch_add(loop_of(ring), &ring->bell, EPOLLIN | EPOLLET);

	ring->is_open = !error;
	if (!error)
		poller_add(loop_of(ring), &ring->poller);
	return error;
}

void ring_close(struct ring *ring)
{
	if (!ring->is_open)
		return;
	ring->is_open = false;
	watch_remove(loop_of(ring), &ring->bell);
	poller_remove(loop_of(ring), &ring->poller);
	for (int file = 0; file < RING_FILES_MAX; file++)
		detach(ring, file);
	jobs_cancel(&ring->jobs);
	jobs_changed(&ring->jobs);
}

int ring_attach(struct ring *ring, struct attachment *attachment)
{
	take_detaches(ring);
	jobs_changed(&ring->jobs);
	for (int file = 0; file < RING_FILES_MAX && ring->is_open; file++) {
		if (!ring->attachments[file]) {
			ring->header->detached[file] = 0;
			ring->attachments[file] = attachment;
			return file;
		}
	}
	return ring->is_open ? -EMFILE : -ENOTCONN;
}

void ring_set_paused(struct ring *ring, bool is_paused)
{
	ring->is_paused = is_paused;
	if (!is_paused)
		bell_rang(&ring->bell, 0);
}

bool ring_is_at_rest(const struct ring *ring)
{
	return !ring->jobs.count && !ring->is_signalling;
}

static void serialize_attachment(struct archive *archive, struct client *client,
                                 struct attachment **place)
{
	struct attachment copy = *place ? **place : (struct attachment){0};
	bool is_directory = copy.directory;

	ARCHIVE(archive, is_directory);
	if (is_directory)
		node_serialize_reference(archive, client, &copy.directory);
	else if (file_serialize_pointer(archive, client, &copy.file) && archive->is_loading)
		file_get(copy.file);
	ARCHIVE(archive, copy.flags);
	ARCHIVE(archive, copy.refusal);
	ARCHIVE(archive, copy.tid);
	caller_serialize(archive, &copy.caller);
	if (!archive->is_loading)
		return;
	*place = attachment_new(copy.file, copy.directory, copy.tid, &copy.caller);
	(*place)->flags = copy.flags;
	(*place)->refusal = copy.refusal;
	free((void *)copy.caller.groups);
}

void ring_serialize(struct archive *archive, struct client *client, struct ring *ring)
{
	size_t count = 0;

	archive_descriptor(archive, &ring->shared.memory_fd);
	archive_descriptor(archive, &ring->shared.bell);
	archive_descriptor(archive, &ring->shared.signal);
	ARCHIVE(archive, ring->taken);
	ARCHIVE(archive, ring->given);
	ARCHIVE(archive, ring->detaches);
	for (size_t file = 0; file < RING_FILES_MAX; file++)
		count = ring->attachments[file] ? file + 1 : count;
	count = archive_count(archive, count);
	for (size_t file = 0; file < count && archive_expect(archive, file < RING_FILES_MAX);
	     file++) {
		bool is_attached = ring->attachments[file];

		ARCHIVE(archive, is_attached);
		if (is_attached)
			serialize_attachment(archive, client, &ring->attachments[file]);
	}
}
